//===- ControlFlow.h - Runs a plan that has branches and loops --*- C++ -*-===//
//
// Such a plan is a tree whose leaves are segments: graphs of launches, each run
// as a whole plan would be. The host walks the tree. It waits for the device
// only to read a condition or a size, so a loop with a known trip count is
// enqueued in one go. Buffers get their sizes as the walk reaches them; see
// Intermediates.h.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_CONTROLFLOW_H
#define ATLAS_RUNTIME_CORE_CONTROLFLOW_H

#include "runtime/core/Communicator.h"
#include "runtime/core/ErrorWord.h"
#include "runtime/core/Intermediates.h"
#include "runtime/core/SegmentPlans.h"

#include <functional>

namespace atlas::rt {

/// The regions of launches and copies in a plan, at any depth; or if it has no
/// control flow, the plan itself.
std::vector<const fb::RegionT *> segmentsOf(const fb::RegionT &plan);

class ControlFlow {
public:
  using Launch = std::function<Status(const BoundPlan &)>;

  /// What a run works with.
  struct Run {
    Addresses &addresses;
    /// Those that come from data get their values.
    std::span<int64_t> dimensions;
    Intermediates &buffers;
    /// Is called on each segment that is reached.
    const Launch &launch;
    /// Gives an address to each output that has none, if its size is known.
    std::function<Status()> placeOutputs;
  };

  ControlFlow(const Model &model, Executor &executor, const ErrorWord &errors)
      : model(model), executor(executor), errors(errors),
        plans(model.module(), model.variant()),
        forecasts(model.profile().cached_plans) {}

  /// As SegmentPlans::forecast. The result lasts until the next call.
  Result<std::span<const int64_t>> forecast(Dimensions dimensions,
                                            SegmentPlans::Branches branches);

  Status perform(const Run &next);

  /// The other ranks, for a plan that has collectives.
  Communicator *peers = nullptr;

private:
  Status perform(const fb::RegionT &region);
  Status perform(const fb::CollectiveT &collective);
  Status perform(const fb::StepT &step);
  Status perform(const fb::SegmentT &segment);
  Status perform(const fb::ReserveT &reserve);
  Status perform(const fb::CheckSizeT &check);
  Status perform(const fb::SetSizesT &sizes);
  Status perform(const fb::LoopT &loop);

  Status assign(uint32_t dimension, int64_t value);
  /// Points the run's addresses at the buffers that a segment uses.
  Status findBuffers(const BoundPlan &plan);
  Status stack(const fb::CopyT &slice, int64_t iteration);
  /// The address of the element `position` of an array of elements of `bytes`.
  Result<Address> locate(const fb::BufferRefT &buffer, int64_t bytes,
                         int64_t position = 0) const;
  /// Waits for the device. After a kernel's error, the value would be garbage,
  /// so this gives that error.
  template <typename T>
  Result<T> read(const fb::BufferRefT &buffer);

  const Model &model;
  Executor &executor;
  const ErrorWord &errors;
  SegmentPlans plans;
  /// By the dimensions, and then whether branches are included.
  LruCache<std::vector<int64_t>, std::vector<int64_t>> forecasts;
  std::vector<int64_t> forecastKey;

  // Of the current run.
  const Run *run = nullptr;
  std::span<int64_t> values;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_CONTROLFLOW_H
