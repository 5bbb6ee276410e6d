//===- UsedConstants.cpp - The constants that a variant needs -------------===//

#include "runtime/core/UsedConstants.h"

#include "runtime/core/ControlFlow.h"

namespace atlas::rt {

std::vector<uint32_t> usedConstants(const fb::VariantT &variant) {
  std::vector<uint32_t> used;
  auto note = [&](const fb::BufferRefT *buffer) {
    if (buffer && buffer->kind == fb::BufferKind::Constant)
      used.push_back(buffer->index);
  };
  std::vector<const fb::RegionT *> regions = segmentsOf(*variant.plan);
  for (const auto &sizeClass : variant.size_classes)
    regions.push_back(sizeClass->plan.get());
  std::vector<const fb::StepT *> steps;
  for (const fb::RegionT *region : regions)
    for (const auto &step : region->steps)
      steps.push_back(step.get());
  for (const fb::StepT *step : steps) {
    if (const fb::CopyT *copy = step->action.AsCopy()) {
      note(copy->source.get());
      continue;
    }
    for (const auto &arg : step->action.AsLaunch()->args) {
      const fb::TensorMapArgT *map = arg->value.AsTensorMapArg();
      note(map ? map->base.get() : arg->value.AsBufferRef());
    }
  }
  return used;
}

std::vector<uint32_t> initialConstants(const fb::VariantT &variant) {
  std::vector<uint32_t> initial;
  for (const auto &state : variant.states)
    if (state->initial >= 0)
      initial.push_back(state->initial);
  return initial;
}

} // namespace atlas::rt
