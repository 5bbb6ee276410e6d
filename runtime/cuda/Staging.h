//===- Staging.h - Host buffers, copied beside the kernels ------*- C++ -*-===//
//
// The GPU's copy (DMA) engines reach only pinned memory, so other host buffers
// pass through a pinned one. Runs alternate between two sets of buffers, the
// lanes, and pipelined runs copy on streams of their own:
//
//   uploads     [in 1][in 2]           [in 3]
//   kernels           [ run 1  ][ run 2  ][ run 3  ]
//   downloads                   [out 1]   [out 2]   [out 3]
//
// A run's outputs reach the caller's memory when its lane is finished: when a
// later run needs the lane or reads those outputs, or at finish(). The context
// must be current in every call.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CUDA_STAGING_H
#define ATLAS_RUNTIME_CUDA_STAGING_H

#include "runtime/cuda/CudaProgram.h"

namespace atlas::rt {

class Staging {
public:
  explicit Staging(const CudaProgram &program) : program(program) {}
  /// Waits for the copies, but delivers nothing.
  ~Staging();

  // As Executor's functions of the same names. `kernels` is its stream.
  Result<size_t> takeLane(CUstream kernels);
  Status stageIn(const Transfers &transfers, CUstream kernels);
  Status stageOut(const Transfers &transfers, CUstream kernels);

  /// Waits for every lane, and delivers its outputs. Even after a failure,
  /// nothing is left to be written later.
  Status finish(CUstream kernels);

  /// Gives up the pinned memory of the lanes that are idle.
  void release();

private:
  struct Delivery {
    Address host;
    /// The same as `host` if the copy engine writes there itself.
    Address landing;
    size_t bytes;
  };

  struct Lane {
    enum class State : uint8_t { Idle, Open, Closed };

    State state = State::Idle;
    MemoryPool::Block pinned;
    size_t pinnedUsed = 0;
    /// Orders the streams; once the lane is closed, it marks the run's end.
    Event event;
    std::vector<Delivery> deliveries;
  };

  Lane &previous() { return lanes[1 - current]; }
  Status finish(Lane &lane, CUstream kernels);
  Status wait(const Lane &lane, CUstream kernels) const;

  Status reservePinned(const Transfers &transfers);
  Result<Address> landingFor(const Transfers::Copy &copy);
  Status upload(const Transfers::Copy &copy, CUstream stream);
  Status order(CUstream first, CUstream second);

  const CudaProgram &program;
  Stream uploads;
  Stream downloads;
  std::array<Lane, Executor::laneCount> lanes;
  size_t current = 0;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_STAGING_H
