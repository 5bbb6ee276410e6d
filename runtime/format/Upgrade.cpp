//===- Upgrade.cpp - Brings an older module to the present form -----------===//

#include "runtime/format/Upgrade.h"

#include "runtime/format/Validate.h"

#include <numeric>

namespace atlas::rt {
namespace {

void redirect(fb::BufferRefT *buffer) {
  if (buffer && buffer->kind == fb::BufferKind::Workspace) {
    buffer->kind = fb::BufferKind::Intermediate;
    buffer->index = 0;
  }
}

void redirect(fb::CopyT &copy) {
  redirect(copy.source.get());
  redirect(copy.destination.get());
}

void redirect(fb::LaunchT &launch) {
  for (const auto &arg : launch.args) {
    fb::TensorMapArgT *map = arg->value.AsTensorMapArg();
    redirect(map ? map->base.get() : arg->value.AsBufferRef());
  }
}

void upgrade(fb::RegionT &region, size_t dimensionCount) {
  for (const auto &step : region.steps) {
    fb::ActionUnion &action = step->action;
    if (fb::LaunchT *launch = action.AsLaunch()) {
      redirect(*launch);
    } else if (fb::CopyT *copy = action.AsCopy()) {
      redirect(*copy);
    } else if (fb::CollectiveT *collective = action.AsCollective()) {
      redirect(*collective->data);
    } else if (fb::ReadSizeT *size = action.AsReadSize()) {
      redirect(size->source.get());
    } else if (fb::CheckSizeT *check = action.AsCheckSize()) {
      redirect(check->source.get());
    } else if (fb::SegmentT *segment = action.AsSegment()) {
      segment->dimensions.resize(dimensionCount);
      std::iota(segment->dimensions.begin(), segment->dimensions.end(), 0);
      upgrade(*segment->region, dimensionCount);
    } else if (fb::BranchT *branch = action.AsBranch()) {
      redirect(branch->condition.get());
      upgrade(*branch->on_true, dimensionCount);
      upgrade(*branch->on_false, dimensionCount);
    } else if (fb::LoopT *loop = action.AsLoop()) {
      redirect(loop->condition.get());
      for (const auto &slice : loop->stacks)
        redirect(*slice);
      upgrade(*loop->body, dimensionCount);
    }
  }
}

} // namespace

void upgrade(fb::ModuleT &module) {
  for (const auto &variant : module.variants) {
    if (variant->intermediate_count >= 0 || !hasControlFlow(*variant->plan))
      continue;
    upgrade(*variant->plan, module.dimensions.size());
    variant->intermediate_count = 1;
    fb::ReserveT whole;
    whole.buffers.emplace_back(std::make_unique<fb::ReservationT>())->bytes =
        std::move(variant->workspace_bytes);
    auto &steps = variant->plan->steps;
    steps.insert(steps.begin(), std::make_unique<fb::StepT>());
    steps.front()->action.Set(std::move(whole));
  }
}

} // namespace atlas::rt
