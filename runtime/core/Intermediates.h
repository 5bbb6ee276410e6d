//===- Intermediates.h - The memory of a plan with control flow -*- C++ -*-===//
//
// Each intermediate buffer is an allocation of its own, as is the workspace
// that the segments take turns at. One can therefore grow in the middle of a
// run, when data has decided a size, without moving any other. A run like an
// earlier one finds every buffer where it was, so its CUDA graphs are replayed.
//
// A caller's workspace is divided between the buffers by their forecast sizes.
// One that outgrows its part moves to the context's own memory.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_INTERMEDIATES_H
#define ATLAS_RUNTIME_CORE_INTERMEDIATES_H

#include "runtime/core/Allocator.h"

namespace atlas::rt {

class Intermediates {
public:
  Intermediates(Executor &executor, Allocator &allocator)
      : executor(executor), allocator(allocator) {}

  /// Starts a run, with a buffer of each size in `forecast`. They are parts of
  /// `callers`, unless that is 0.
  Status begin(std::span<const int64_t> forecast, Address callers);

  /// Makes room for `bytes`, and keeps the first `used`.
  Status reserve(size_t index, size_t bytes, size_t used = 0);

  const Arena &operator[](size_t index) const { return current[index]; }

  /// Those that are not the caller's. They may be released between runs.
  std::span<Arena> arenas() { return own; }

private:
  Executor &executor;
  Allocator &allocator;
  std::vector<Arena> own;
  /// Where each buffer is now: in `own`, or in the caller's workspace.
  std::vector<Arena> current;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_INTERMEDIATES_H
