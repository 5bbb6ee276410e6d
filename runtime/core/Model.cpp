//===- Model.cpp - An artifact loaded for one device ----------------------===//

#include "runtime/core/Model.h"

#include "runtime/core/Parameters.h"
#include "runtime/core/UsedConstants.h"
#include "runtime/cpu/CpuProgram.h"
#include "runtime/cuda/CudaProgram.h"

namespace atlas::rt {

Model::Model(Artifact artifact, std::unique_ptr<Program> program)
    : artifact(std::move(artifact)), loaded(std::move(program)) {}

Model::~Model() = default;

RunGate *Model::gate() const {
  return replaceable ? &replaceable->gate() : nullptr;
}

Status Model::adopt(Result<std::unique_ptr<Program>> made) {
  ATLAS_ASSIGN(loaded, std::move(made));
  if (module().parameters.empty() && variant().prepare.empty())
    return {};
  ATLAS_ASSIGN(replaceable, Parameters::load(artifact, *loaded));
  return {};
}

Status Model::loadOnBestDevice() {
  Status gpu = adopt(CudaProgram::load(artifact, 0));
  // A GPU that is absent, unsuitable or full is a reason to fall back. Any
  // other failure is a fault, which the CPU would only hide.
  if (gpu.code() != Code::Unavailable && gpu.code() != Code::OutOfMemory)
    return gpu;
  reason = gpu.message();
  auto cpu = CpuProgram::load(artifact);
  ATLAS_TRY(
      cpu.status().within("cannot use a GPU (", reason, "), nor the CPU"));
  return adopt(std::move(cpu));
}

Status Model::loadProgram(std::string_view device) {
  if (device == "auto")
    return loadOnBestDevice();
  Result<DeviceName> name = DeviceName::parse(device);
  if (!name.ok())
    return failure(Code::InvalidArgument, name.status().message(), ", or auto");
  return adopt(name->gpu ? CudaProgram::load(artifact, *name->gpu)
                         : CpuProgram::load(artifact));
}

Result<std::shared_ptr<const Model>> Model::load(Artifact artifact,
                                                 std::string_view device) {
  auto model = std::make_shared<Model>(std::move(artifact));
  ATLAS_TRY(model->loadProgram(device));
  // The program has its weights, so the copy of the file can go.
  ATLAS_ASSIGN(model->artifact, model->artifact.withConstants(
                                    initialConstants(model->variant())));
  return model;
}

Status Model::checkProcess() const {
  if (!isOrphaned())
    return {};
  return failure(Code::Unavailable, "the model was loaded on ",
                 loaded->describe().device,
                 " before a fork, and only the parent can use that; start this "
                 "process by spawn or exec, or load the model on the CPU");
}

} // namespace atlas::rt
