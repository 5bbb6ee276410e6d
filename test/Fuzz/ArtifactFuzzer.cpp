//===- ArtifactFuzzer.cpp - Feeds the loader of .atlas files --------------===//
//
// An artifact's code is trusted, so none is run. All before that is: the
// reader, the validation, and the binding of each plan.
//
//===----------------------------------------------------------------------===//

#include "runtime/core/BoundPlan.h"
#include "runtime/format/Artifact.h"
#include "runtime/format/Container.h"
#include "runtime/format/Size.h"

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
      (void)BoundPlan::bind(module, variant, dimensions, segment->region.get());
    if (const fb::LoopT *loop = step->action.AsLoop())
      bindSegments(module, variant, *loop->body, dimensions);
    if (const fb::BranchT *branch = step->action.AsBranch()) {
      bindSegments(module, variant, *branch->on_true, dimensions);
      bindSegments(module, variant, *branch->on_false, dimensions);
    }
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's spelling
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
  return 0;
}
