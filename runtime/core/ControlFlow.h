//===- ControlFlow.h - Runs a plan that has branches and loops --*- C++ -*-===//
//
// Such a plan is a tree whose leaves are segments: graphs of launches, each run
// as a whole plan would be. The host walks the tree. It waits for the device
// only to read a condition or a size, so a loop with a known trip count is
// enqueued in one go.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_CONTROLFLOW_H
#define ATLAS_RUNTIME_CORE_CONTROLFLOW_H

#include "runtime/core/Communicator.h"
#include "runtime/core/ErrorWord.h"
#include "runtime/support/LruCache.h"

#include <functional>
#include <unordered_map>

namespace atlas::rt {

/// The regions of launches and copies in a plan, at any depth; or if it has no
/// control flow, the plan itself.
std::vector<const fb::RegionT *> segmentsOf(const fb::RegionT &plan);

class ControlFlow {
public:
  using Launch = std::function<Status(const BoundPlan &)>;

  ControlFlow(const Model &model, Executor &executor, const ErrorWord &errors)
      : model(model), executor(executor), errors(errors) {}

  /// Calls `launch` on each segment that is reached. `plan` has the sizes of
  /// the buffers at `addresses`. The dimensions that come from data get their
  /// values.
  Status run(const BoundPlan &plan, const Addresses &addresses,
             std::span<int64_t> dimensions, const Launch &launch);

  /// The other ranks, for a plan that has collectives.
  Communicator *peers = nullptr;

private:
  Status perform(const fb::RegionT &region);
  Status perform(const fb::CollectiveT &collective);
  Status perform(const fb::StepT &step);
  Status perform(const fb::SegmentT &segment);
  Status perform(const fb::CheckSizeT &check);
  Status perform(const fb::SetSizesT &sizes);
  Status perform(const fb::LoopT &loop);

  Status assign(uint32_t dimension, int64_t value);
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
  std::unordered_map<const fb::SegmentT *,
                     LruCache<std::vector<int64_t>, BoundPlan>>
      plans;

  // Of the current run.
  const BoundPlan *whole = nullptr;
  const Addresses *buffers = nullptr;
  const Launch *launcher = nullptr;
  std::vector<int64_t> values;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_CONTROLFLOW_H
