//===- Ranks.h - This process as one rank of several ------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_PARALLEL_RANKS_H
#define ATLAS_RUNTIME_PARALLEL_RANKS_H

#include "atlas/parallel.h"
#include "runtime/core/Communicator.h"
#include "runtime/core/Device.h"
#include "runtime/parallel/Deadline.h"

namespace atlas::rt {

/// ATLAS_RANK_TIMEOUT, or a minute.
Result<Seconds> defaultRankTimeout();

struct Ranks {
  /// Meets the other ranks, and becomes `current()`.
  static Result<std::shared_ptr<Ranks>> join(const atlas_rank_options &options);
  /// Null if the process has joined none.
  static std::shared_ptr<Ranks> current();
  /// Models that use the ranks keep them.
  static void leave();

  DeviceName device;
  std::unique_ptr<Communicator> communicator;
  /// Held through a run.
  std::mutex turn;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_PARALLEL_RANKS_H
