//===- Forecast.cpp - An artifact's memory, before it is loaded -----------===//

#include "runtime/core/Forecast.h"

#include "runtime/core/BoundPlan.h"
#include "runtime/core/UsedConstants.h"
#include "runtime/cpu/CpuProgram.h"
#include "runtime/cuda/VariantChoice.h"
#include "runtime/format/Size.h"
#include "runtime/format/Validate.h"

#include <algorithm>
#include <map>

namespace atlas::rt {
namespace {

Result<const fb::VariantT *> preferredVariant(const fb::ModuleT &module,
                                              DeviceName device) {
  if (!device.gpu)
    return CpuProgram::chooseVariant(module);
  Gpu card;
  ATLAS_TRY(card.open(*device.gpu));
  ATLAS_ASSIGN(auto choices, rankVariants(module, card.properties()));
  return choices.front().variant;
}

/// Adds the room that a weight takes among the others.
void addWeight(size_t &total, uint64_t bytes) {
  uint64_t room = std::max(alignUp(bytes, blobAlignment), blobAlignment);
  if (__builtin_add_overflow(total, room, &total))
    total = SIZE_MAX;
}

/// Leaves out what its `prepare` function needs.
Result<atlas_memory_forecast> forecastVariant(const Artifact &artifact,
                                              const fb::VariantT &variant,
                                              Dimensions dimensions) {
  const fb::ModuleT &module = artifact.module();
  atlas_memory_forecast forecast{sizeof forecast};
  std::vector<uint32_t> used = usedConstants(variant);
  ATLAS_ASSIGN(Artifact weights, artifact.withConstants(used));
  std::map<uint32_t, size_t> blobs;
  for (uint32_t index : used)
    blobs[module.constants[index]->blob] = weights.constant(index).size();
  for (auto [blob, bytes] : blobs)
    addWeight(forecast.weight_bytes, bytes);
  for (const auto &parameter : module.parameters)
    addWeight(forecast.weight_bytes, *fixedBytes(*parameter->tensor));
  for (int64_t bytes : variant.prepared_bytes)
    addWeight(forecast.weight_bytes, bytes);

  ATLAS_ASSIGN(BoundPlan plan, BoundPlan::bind(module, variant, dimensions));
  forecast.workspace_bytes = plan.workspaceBytes;
  forecast.persistent_bytes = plan.persistentBytes;
  return forecast;
}

} // namespace

Result<atlas_memory_forecast>
forecastMemory(const Artifact &artifact, DeviceName device,
               std::span<const atlas_tensor> inputs) {
  const fb::ModuleT &module = artifact.module();
  if (module.partition)
    return failure(Code::InvalidArgument,
                   "a model that is split between devices has no forecast");
  ATLAS_ASSIGN(const fb::VariantT *variant, preferredVariant(module, device));
  if (hasControlFlow(*variant->plan) || !variant->states.empty())
    return failure(Code::InvalidArgument,
                   "a model with state, branches, loops or sizes from data has "
                   "no forecast, as its memory depends on its runs");
  std::vector<int64_t> dimensions(module.dimensions.size());
  ATLAS_TRY(bindDimensions(module, inputs, dimensions));
  ATLAS_ASSIGN(atlas_memory_forecast forecast,
               forecastVariant(artifact, *variant, dimensions));
  if (variant->prepare.empty())
    return forecast;

  ATLAS_ASSIGN(Artifact inner,
               Artifact::copyOf(std::as_bytes(std::span(variant->prepare))));
  if (!inner.module().dimensions.empty())
    return failure(Code::InvalidArtifact, "prepare has dimensions of its own");
  ATLAS_ASSIGN(variant, preferredVariant(inner.module(), device));
  ATLAS_ASSIGN(atlas_memory_forecast prepare,
               forecastVariant(inner, *variant, {}));
  if (prepare.weight_bytes != 0)
    addWeight(forecast.weight_bytes, prepare.weight_bytes);
  addWeight(forecast.swap_bytes, prepare.workspace_bytes);
  addWeight(forecast.swap_bytes, prepare.persistent_bytes);
  return forecast;
}

} // namespace atlas::rt
