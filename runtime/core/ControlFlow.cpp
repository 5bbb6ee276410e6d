//===- ControlFlow.cpp - Runs a plan that has branches and loops ----------===//

#include "runtime/core/ControlFlow.h"

#include "runtime/core/Guards.h"
#include "runtime/core/Slots.h"
#include "runtime/format/Size.h"
#include "runtime/format/Validate.h"
#include "runtime/support/Cancellation.h"

#include <algorithm>

namespace atlas::rt {

std::vector<const fb::RegionT *> segmentsOf(const fb::RegionT &plan) {
  if (!hasControlFlow(plan))
    return {&plan};
  std::vector<const fb::RegionT *> segments, pending{&plan};
  for (size_t next = 0; next < pending.size(); ++next)
    for (const auto &step : pending[next]->steps) {
      if (const fb::SegmentT *segment = step->action.AsSegment()) {
        segments.push_back(segment->region.get());
        for (const auto &sizeClass : segment->size_classes)
          segments.push_back(sizeClass->plan.get());
      } else if (const fb::BranchT *branch = step->action.AsBranch()) {
        pending.insert(pending.end(),
                       {branch->on_true.get(), branch->on_false.get()});
      } else if (const fb::LoopT *loop = step->action.AsLoop()) {
        pending.push_back(loop->body.get());
      }
    }
  return segments;
}

Result<Address> ControlFlow::locate(const fb::BufferRefT &buffer, int64_t bytes,
                                    int64_t position) const {
  const Arena &arena = run->buffers[buffer.index];
  auto capacity = static_cast<int64_t>(arena.capacity);
  ATLAS_ASSIGN(int64_t offset, evaluate(buffer.offset.get(), values));
  if (offset < 0 || offset > capacity || bytes <= 0 ||
      position >= (capacity - offset) / bytes)
    return failure(Code::InvalidArtifact,
                   "a control step reaches outside a buffer of ", capacity,
                   " bytes");
  return arena.address + offset + position * bytes;
}

template <typename T>
Result<T> ControlFlow::read(const fb::BufferRefT &buffer) {
  T value{};
  ATLAS_ASSIGN(Address address, locate(buffer, sizeof value));
  Status outcome = executor.download(&value, address, sizeof value)
                       .within("reading a condition or a size");
  outcome.update(executor.synchronize());
  ATLAS_TRY(outcome);
  ATLAS_TRY(errors.peek());
  return value;
}

Status ControlFlow::assign(uint32_t dimension, int64_t value) {
  ATLAS_TRY(checkBound(*model.module().dimensions[dimension], value));
  values[dimension] = value;
  return {};
}

Status ControlFlow::stack(const fb::CopyT &slice, int64_t iteration) {
  ATLAS_ASSIGN(int64_t bytes, evaluate(slice.bytes.get(), values));
  if (bytes == 0)
    return {};
  ATLAS_ASSIGN(Address from, locate(*slice.source, bytes));
  size_t used = iteration * static_cast<size_t>(bytes);
  ATLAS_TRY(run->buffers.reserve(slice.destination->index, used + bytes, used)
                .within("the results of ", iteration + 1, " iterations"));
  ATLAS_ASSIGN(Address to, locate(*slice.destination, bytes, iteration));
  return executor.copy(to, from, bytes);
}

Status ControlFlow::perform(const fb::ReserveT &reserve) {
  for (const auto &entry : reserve.buffers) {
    ATLAS_ASSIGN(int64_t bytes, evaluateRoom(entry->bytes.get(), values));
    ATLAS_TRY(
        run->buffers
            .reserve(entry->buffer, bytes, entry->keeps_contents ? SIZE_MAX : 0)
            .within("a tensor between segments"));
  }
  return {};
}

Status ControlFlow::findBuffers(const BoundPlan &plan) {
  Addresses &addresses = run->addresses;
  size_t workspace = addresses.intermediates.size();
  ATLAS_TRY(
      run->buffers.reserve(workspace, plan.workspaceBytes).within("workspace"));
  addresses.workspace = run->buffers[workspace].address;
  for (auto [kind, index, reach] : plan.buffers) {
    if (kind == fb::BufferKind::Output && !addresses.outputs[index])
      ATLAS_TRY(run->placeOutputs());
    if (kind != fb::BufferKind::Intermediate)
      continue;
    const Arena &arena = run->buffers[index];
    if (arena.capacity == 0 || std::cmp_greater(reach, arena.capacity))
      return failure(Code::InvalidArtifact,
                     "a segment reaches outside a buffer of ", arena.capacity,
                     " bytes");
    addresses.intermediates[index] = arena.address;
  }
  return {};
}

Status ControlFlow::perform(const fb::SegmentT &segment) {
  ATLAS_ASSIGN(const BoundPlan *plan, plans.bind(segment, values));
  ATLAS_TRY(findBuffers(*plan));
  return run->launch(*plan);
}

Status ControlFlow::perform(const fb::CheckSizeT &check) {
  ATLAS_ASSIGN(int64_t found, read<int64_t>(*check.source));
  ATLAS_ASSIGN(int64_t expected, evaluate(check.expected.get(), values));
  if (found != expected)
    return failure(Code::InvalidArgument, "node '", check.node,
                   "': the data makes a size ", found,
                   ", but the model was compiled for ", expected);
  return {};
}

Status ControlFlow::perform(const fb::SetSizesT &sizes) {
  std::vector<int64_t> before(values.begin(), values.end());
  for (const auto &assignment : sizes.assignments) {
    ATLAS_ASSIGN(int64_t value, evaluate(assignment->value.get(), before));
    ATLAS_TRY(assign(assignment->dimension, value));
  }
  return {};
}

Status ControlFlow::perform(const fb::LoopT &loop) {
  int64_t trips = std::numeric_limits<int64_t>::max();
  if (loop.trips) {
    ATLAS_ASSIGN(trips, evaluate(loop.trips.get(), values));
  }
  int64_t done = 0;
  for (; done < trips; ++done) {
    ATLAS_TRY(errors.peek());
    ATLAS_TRY(CancellableCall::poll());
    if (loop.condition) {
      ATLAS_ASSIGN(uint8_t goesOn, read<uint8_t>(*loop.condition));
      if (!goesOn)
        break;
    }
    if (loop.count >= 0 && done >= model.module().dimensions[loop.count]->max)
      return assign(loop.count, done + 1);
    ATLAS_TRY(perform(*loop.body));
    for (const auto &slice : loop.stacks)
      ATLAS_TRY(stack(*slice, done));
  }
  return loop.count >= 0 ? assign(loop.count, done) : Status();
}

Status ControlFlow::perform(const fb::CollectiveT &collective) {
  if (!peers)
    return failure(
        Code::InvalidArgument,
        "the model has a collective, and this is not one of its ranks");
  const fb::CopyT &data = *collective.data;
  ATLAS_ASSIGN(int64_t bytes, evaluate(data.bytes.get(), values));
  if (bytes == 0)
    return {};
  bool adds = collective.kind == fb::CollectiveKind::AllReduce;
  int64_t last = adds ? 0 : static_cast<int64_t>(peers->ranks()) - 1;
  ATLAS_ASSIGN(Address from, locate(*data.source, bytes));
  ATLAS_TRY(locate(*data.destination, bytes, last).status());
  ATLAS_ASSIGN(Address to, locate(*data.destination, bytes));
  return adds ? peers->allReduce(executor, to, from, bytes)
              : peers->allGather(executor, to, from, bytes);
}

Status ControlFlow::perform(const fb::StepT &step) {
  const fb::ActionUnion &action = step.action;
  if (const fb::ReserveT *reserve = action.AsReserve())
    return perform(*reserve);
  if (const fb::ReadSizeT *size = action.AsReadSize()) {
    ATLAS_ASSIGN(int64_t value, read<int64_t>(*size->source));
    return assign(size->dimension, value);
  }
  if (const fb::BranchT *branch = action.AsBranch()) {
    ATLAS_ASSIGN(uint8_t holds, read<uint8_t>(*branch->condition));
    return perform(holds ? *branch->on_true : *branch->on_false);
  }
  if (const fb::CheckSizeT *check = action.AsCheckSize())
    return perform(*check);
  if (const fb::CheckGuardsT *check = action.AsCheckGuards())
    return checkGuards(model.module(), check->guards, values);
  if (const fb::SetSizesT *sizes = action.AsSetSizes())
    return perform(*sizes);
  if (const fb::LoopT *loop = action.AsLoop())
    return perform(*loop);
  if (const fb::CollectiveT *collective = action.AsCollective())
    return perform(*collective);
  return perform(*action.AsSegment());
}

Status ControlFlow::perform(const fb::RegionT &region) {
  for (const auto &step : region.steps)
    ATLAS_TRY(perform(*step));
  return {};
}

Status ControlFlow::perform(const Run &next) {
  run = &next;
  values = next.dimensions;
  next.addresses.intermediates.resize(model.variant().intermediate_count);
  for (size_t i = 0; i < values.size(); ++i)
    if (model.module().dimensions[i]->from_data)
      values[i] = -1;
  ATLAS_TRY(perform(*model.variant().plan));
  // No launch writes an empty output.
  return next.placeOutputs();
}

Result<std::span<const int64_t>>
ControlFlow::forecast(Dimensions dimensions, SegmentPlans::Branches branches) {
  forecastKey.assign(dimensions.begin(), dimensions.end());
  forecastKey.push_back(static_cast<int64_t>(branches));
  auto make = [&]() -> Result<std::vector<int64_t>> {
    return plans.forecast(dimensions, branches);
  };
  ATLAS_ASSIGN(const auto *bytes, forecasts.get(forecastKey, make));
  return std::span(*bytes);
}

} // namespace atlas::rt
