//===- Jit.h - Compiles a variant's source for a card -----------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CUDA_JIT_H
#define ATLAS_RUNTIME_CUDA_JIT_H

#include "runtime/format/artifact_generated.h"
#include "runtime/support/Status.h"

namespace atlas::rt {

struct JitCode {
  /// What it was compiled for: the card's capability, or an earlier one if the
  /// card is newer than NVRTC.
  int capability = 0;
  /// For each kernel, a cubin, or PTX that the driver finishes.
  std::vector<std::vector<uint8_t>> images;
};

/// Takes what it can from the disk cache, and compiles the rest in parallel.
Result<JitCode> compileVariant(const fb::VariantT &variant, int capability);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_JIT_H
