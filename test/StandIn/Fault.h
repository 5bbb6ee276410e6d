//===- Fault.h - What ends a launch -----------------------------*- C++ -*-===//

#ifndef ATLAS_TEST_STANDIN_FAULT_H
#define ATLAS_TEST_STANDIN_FAULT_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "runtime/support/Status.h"

#include <stdexcept>

namespace standin {

/// Thrown where a kernel breaks a rule of the hardware. The scheduler catches
/// it, and names the kernel, the block and the thread.
struct Fault : std::runtime_error {
  template <typename... Parts>
  explicit Fault(CUresult error, const Parts &...why)
      : runtime_error(atlas::rt::concat(why...)), error(error) {}

  CUresult error;
};

template <typename... Parts>
void require(bool condition, const Parts &...why) {
  if (!condition)
    throw Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, why...);
}

} // namespace standin

#endif // ATLAS_TEST_STANDIN_FAULT_H
