//===- Model.cpp - An artifact loaded for one device ----------------------===//

#include "runtime/core/Model.h"

#include "runtime/cpu/CpuProgram.h"
#include "runtime/cuda/CudaProgram.h"

#include <charconv>

namespace atlas::rt {
namespace {

/// The N of "cuda:N".
std::optional<int> parseCudaOrdinal(std::string_view device) {
  constexpr std::string_view Prefix = "cuda:";
  if (device == "cuda")
    return 0;
  if (!device.starts_with(Prefix))
    return std::nullopt;
  int ordinal = 0;
  const char *last = device.data() + device.size();
  auto [end, error] =
      std::from_chars(device.data() + Prefix.size(), last, ordinal);
  if (error != std::errc() || end != last || ordinal < 0)
    return std::nullopt;
  return ordinal;
}

} // namespace

Result<std::unique_ptr<Program>> Model::loadOnBestDevice() {
  auto gpu = CudaProgram::load(artifact, 0);
  // A GPU that is absent, unsuitable or full is a reason to fall back. Any
  // other failure is a fault, which the CPU would only hide.
  if (gpu.status().code() != Code::Unavailable &&
      gpu.status().code() != Code::OutOfMemory)
    return gpu;
  reason = gpu.status().message();
  auto cpu = CpuProgram::load(artifact);
  ATLAS_TRY(
      cpu.status().within("cannot use a GPU (", reason, "), nor the CPU"));
  return cpu;
}

Result<std::unique_ptr<Program>> Model::loadProgram(std::string_view device) {
  if (device == "auto")
    return loadOnBestDevice();
  if (device == "cpu")
    return CpuProgram::load(artifact);
  if (std::optional<int> ordinal = parseCudaOrdinal(device))
    return CudaProgram::load(artifact, *ordinal);
  return failure(Code::InvalidArgument, "unknown device '", device,
                 "'; use auto, cpu, cuda or cuda:N");
}

Result<std::shared_ptr<const Model>> Model::load(Artifact artifact,
                                                 std::string_view device) {
  auto model = std::make_shared<Model>(std::move(artifact));
  ATLAS_ASSIGN(model->loaded, model->loadProgram(device));
  return model;
}

} // namespace atlas::rt
