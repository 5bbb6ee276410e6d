//===- ArtifactFuzzer.cpp - Feeds the loader of .atlas files --------------===//
//
// An artifact's code is trusted, so none is run. All before that is: the
// reader, the validation, the binding of each plan, and loading for the CPU
// with all that the C API then tells of a model.
//
//===----------------------------------------------------------------------===//

#include "atlas/runtime.h"
#include "runtime/core/BoundPlan.h"
#include "runtime/format/Artifact.h"
#include "runtime/format/Container.h"
#include "runtime/format/Size.h"
#include "runtime/format/Writer.h"

#include <algorithm>
#include <cstring>

using namespace atlas;
using namespace atlas::rt;

/// Without this, no change would get past the checksums.
static void mendChecksums(std::span<std::byte> file) {
  Header header;
  if (file.size() < sizeof header)
    return;
  std::memcpy(&header, file.data(), sizeof header);
  if (header.dataOffset >= sizeof header && header.dataOffset <= file.size()) {
    header.metadataChecksum =
        checksum(file.first(header.dataOffset).subspan(sizeof header));
    header.dataChecksum = checksum(file.subspan(header.dataOffset));
  }
  header.headerChecksum = header.computeChecksum();
  std::memcpy(file.data(), &header, sizeof header);
}

static void bindSegments(const fb::ModuleT &module, const fb::VariantT &variant,
                         const fb::RegionT &region, Dimensions dimensions) {
  for (const auto &step : region.steps) {
    if (const fb::SegmentT *segment = step->action.AsSegment())
      (void)BoundPlan::bind(module, variant, dimensions, segment);
    if (const fb::LoopT *loop = step->action.AsLoop())
      bindSegments(module, variant, *loop->body, dimensions);
    if (const fb::BranchT *branch = step->action.AsBranch()) {
      bindSegments(module, variant, *branch->on_true, dimensions);
      bindSegments(module, variant, *branch->on_false, dimensions);
    }
  }
}

static bool succeeds(atlas_status *status) {
  bool isOk = status == nullptr;
  atlas_status_free(status);
  return isOk;
}

static void loadAndQuery(Bytes file, const char *device) {
  atlas_model *model = nullptr;
  if (!succeeds(
          atlas_model_load_memory(file.data(), file.size(), device, &model)))
    return;
  const atlas_model_info &info = *atlas_model_get_info(model);
  std::vector<int64_t> dimensions(info.dimension_count);
  for (size_t i = 0; i < dimensions.size(); ++i)
    dimensions[i] = atlas_model_get_dimension(model, i)->hint;

  std::vector<std::vector<int64_t>> shapes(info.input_count);
  std::vector<atlas_tensor> inputs;
  for (size_t i = 0; i < info.input_count; ++i) {
    const atlas_tensor_info &input = *atlas_model_get_input(model, i);
    shapes[i].resize(input.rank);
    succeeds(atlas_model_get_input_shape(model, i, dimensions.data(),
                                         shapes[i].data()));
    inputs.push_back(
        {nullptr, ATLAS_HOST_MEMORY, input.type, input.rank, shapes[i].data()});
  }
  succeeds(atlas_model_bind_dimensions(model, inputs.data(), inputs.size(),
                                       dimensions.data()));
  for (size_t i = 0; i < info.output_count; ++i) {
    std::vector<int64_t> shape(atlas_model_get_output(model, i)->rank);
    succeeds(atlas_model_get_output_shape(model, i, dimensions.data(),
                                          shape.data()));
  }
  size_t bytes = 0;
  succeeds(atlas_model_get_workspace_bytes(model, dimensions.data(), &bytes));
  atlas_model_free(model);
}

/// The same artifact without its CUDA code, which is most of its bytes and none
/// of which the loader reads. Empty if it has no such code.
static std::vector<std::byte> withoutCudaCode(const Artifact &artifact) {
  fb::ModuleT module = artifact.module();
  bool hadCode = false;
  for (const auto &variant : module.variants) {
    fb::CudaCodeT *code = variant->code.AsCudaCode();
    if (!code || code->headers.empty())
      continue;
    hadCode = true;
    code->headers.clear();
    for (const auto &kernel : variant->kernels) {
      kernel->code.AsCudaKernel()->source = "//";
      kernel->code.AsCudaKernel()->cubin.clear();
    }
  }
  if (!hadCode)
    return {};
  std::vector<ConstantData> constants(module.constants.size());
  for (size_t i = 0; i < constants.size(); ++i)
    constants[i] = {module.constants[i]->name, artifact.constant(i)};
  Result<std::vector<std::byte>> file = writeArtifact(module, constants);
  return file.ok() ? std::move(*file) : std::vector<std::byte>();
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's spellings
extern "C" size_t LLVMFuzzerMutate(std::byte *data, size_t size,
                                   size_t capacity);

/// A change of length would seldom get past the header, so most mutations keep
/// to a few bytes of the metadata.
extern "C" size_t LLVMFuzzerCustomMutator(std::byte *data, size_t size,
                                          size_t capacity, unsigned seed) {
  constexpr size_t window = 16;
  Header header;
  if (seed % 8 == 0 || size < sizeof header + window)
    return LLVMFuzzerMutate(data, size, capacity);
  // Only a seed has its checksums right.
  if (Result<Artifact> artifact = Artifact::copyOf({data, size}); artifact.ok())
    if (auto file = withoutCudaCode(*artifact);
        !file.empty() && file.size() < size)
      return std::ranges::copy(file, data).out - data;
  std::memcpy(&header, data, sizeof header);
  size_t starts = std::min(header.metadataBytes, size - sizeof header - window);
  LLVMFuzzerMutate(data + sizeof header + seed / 8 % (starts + 1), window,
                   window);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte *data, size_t size) {
  std::vector<std::byte> file(data, data + size);
  mendChecksums(file);
  Result<Artifact> artifact = Artifact::copyOf(file);
  if (!artifact.ok())
    return 0;

  const fb::ModuleT &module = artifact->module();
  for (size_t i = 0; i < module.constants.size(); ++i)
    (void)checksum(artifact->constant(i));
  for (const auto &output : module.outputs)
    for (const auto &extent : output->shape)
      (void)toString(extent.get(), module);
  for (auto bound : {&fb::DimensionT::min, &fb::DimensionT::max}) {
    std::vector<int64_t> dimensions;
    for (const auto &dimension : module.dimensions)
      dimensions.push_back(*dimension.*bound);
    for (const auto &variant : module.variants) {
      (void)BoundPlan::bind(module, *variant, dimensions);
      bindSegments(module, *variant, *variant->plan, dimensions);
    }
  }
  loadAndQuery(file, "cpu");
  loadAndQuery(file, "cpu,cpu");
  return 0;
}
// NOLINTEND(readability-identifier-naming)
