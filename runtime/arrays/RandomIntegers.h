//===- RandomIntegers.h - Random inputs that a model accepts --------------===//

#ifndef ATLAS_RUNTIME_ARRAYS_RANDOMINTEGERS_H
#define ATLAS_RUNTIME_ARRAYS_RANDOMINTEGERS_H

#include "runtime/arrays/Array.h"
#include "runtime/support/Status.h"

namespace atlas::run {

/// Returns `run()`, which runs a model on `inputs`. The arrays at `positions`
/// hold random 0s and 1s, but a 1 is a bad index into a table of one row, and a
/// 0 is a bad divisor. So if the model refuses its data, they become all 0, and
/// then all 1, and stay so. `note` is told of each change.
template <typename Run, typename Note>
auto retryWithPlainIntegers(std::span<Array> inputs,
                            std::span<const size_t> positions, Run run,
                            Note note) {
  for (uint8_t next : {0, 1}) {
    try {
      return run();
    } catch (const runtime::Error &error) {
      if (error.code() != ATLAS_INVALID_ARGUMENT || positions.empty())
        throw;
      note(rt::concat(error.what(), "; making the random integers ", +next));
      for (size_t position : positions)
        inputs[position].fillIntegers(next);
    }
  }
  return run();
}

} // namespace atlas::run

#endif // ATLAS_RUNTIME_ARRAYS_RANDOMINTEGERS_H
