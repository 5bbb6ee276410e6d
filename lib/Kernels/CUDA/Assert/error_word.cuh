// How a kernel fails a run: see BufferKind.ErrorWord in artifact.fbs.
#pragma once

#include "math.cuh"

namespace atlas {

struct ErrorWord {
  /// In host memory, so a sound run never touches it.
  i32 *word;
  /// The number of the kernel's first assertion.
  u32 first;

  /// The word keeps the lowest number, whatever order the threads run in. That
  /// is the cause, where bad data has led to more.
  ATLAS_DEVICE void reportUnless(bool holds, u32 assertion) const {
    if (holds)
      return;
    auto *bits = reinterpret_cast<u32 *>(word);
    u32 number = first + assertion;
    u32 seen = *static_cast<volatile u32 *>(bits);
    while (seen == 0 || seen > number) {
      u32 before = atomicCAS(bits, seen, number);
      seen = before == seen ? number : before;
    }
  }
};

} // namespace atlas
