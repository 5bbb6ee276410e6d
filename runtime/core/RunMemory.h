//===- RunMemory.h - What runs work in --------------------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_RUNMEMORY_H
#define ATLAS_RUNTIME_CORE_RUNMEMORY_H

#include "runtime/core/Intermediates.h"
#include "runtime/core/Placement.h"

namespace atlas::rt {

/// The buffers that runs use one after another. They keep their sizes, so that
/// a run like a recent one allocates nothing.
class RunMemory {
public:
  RunMemory(const Program &program, Executor &executor,
            Allocator::Return policy)
      : allocator(program, executor, policy), placement(executor, allocator),
        intermediates(executor, allocator), executor(executor) {}

  Result<Address> reserveWorkspace(size_t bytes);
  /// Unlike the workspace, this arena keeps its contents, and grows by zeros.
  Result<Address> reservePersistent(size_t bytes);
  /// And the intermediate buffers.
  Status releaseWorkspace();
  /// Call this before each run. Every few runs, it releases the buffers that
  /// were far too large for all of them.
  Status trim();

  Allocator allocator;
  Placement placement;
  Intermediates intermediates;

private:
  Executor &executor;
  Arena workspace;
  Arena persistent;
  unsigned runsBetweenTrims = 8;
  unsigned runsSinceTrim = 0;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_RUNMEMORY_H
