//===- Placement.h - Where kernels find the caller's tensors ----*- C++ -*-===//
//
// A buffer that is on the device, and aligned, is used in place. Any other gets
// a bounce buffer on the device, and a copy before or after the run. There is a
// set of bounce buffers for each of the executor's lanes, so that one run's
// copies can overlap another's kernels.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_PLACEMENT_H
#define ATLAS_RUNTIME_CORE_PLACEMENT_H

#include "runtime/core/Allocator.h"
#include "runtime/core/Request.h"

namespace atlas::rt {

class Placement {
public:
  Placement(Executor &executor, Allocator &allocator)
      : executor(executor), allocator(allocator) {}

  /// Fills in the addresses of a checked request's inputs and outputs, and
  /// enqueues the copies that come before the run. An output whose size is
  /// unknown gets the address 0.
  Status place(const Request &request, const BoundPlan &plan, bool pipelined,
               Addresses &addresses);

  /// Fills in the addresses of those outputs, where `outputBytes` now has
  /// sizes.
  Status placeLate(const Request &request, std::span<const int64_t> outputBytes,
                   Addresses &addresses);

  /// Enqueues the copies that come after the run.
  Status collect();

  /// Frees the bounce buffers.
  Status release();
  /// Allocator::trim on each of them.
  Status trim();

  /// The copies of the last request placed.
  const Transfers &transfers() const { return hostCopies; }

private:
  /// Between a misaligned device buffer and its bounce buffer.
  struct DeviceCopy {
    Address to;
    Address from;
    size_t bytes;
  };

  Status placeOutputs(const Request &request,
                      std::span<const int64_t> outputBytes,
                      Addresses &addresses);
  Result<Address> locate(Address data, atlas_memory memory, size_t bytes,
                         size_t tensor, bool isOutput);

  Executor &executor;
  Allocator &allocator;
  /// An arena for each input and then each output: a set for each lane, and a
  /// last set for misaligned device buffers.
  std::array<std::vector<Arena>, Executor::laneCount + 1> bounceBuffers;

  // Of the current run.
  std::optional<size_t> lane;
  Transfers hostCopies;
  std::vector<DeviceCopy> copiesAfter;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_PLACEMENT_H
