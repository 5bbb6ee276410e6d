//===- Nvtx.h - Named ranges for NVIDIA's profilers -------------*- C++ -*-===//
//
// NVTX is a header. A profiler hands it a library through the environment, and
// without one a range costs a test of a flag.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_NVTX_H
#define ATLAS_RUNTIME_CORE_NVTX_H

#include "runtime/format/artifact_generated.h"

namespace atlas::rt {

/// The model's nodes that a launch computes, or else its kernel's name. Here
/// and below, null stands for a copy.
std::string labelOf(const fb::LaunchT *launch, const fb::VariantT &variant);

/// A range on this thread, in the domain "ATLAS", until the end of the scope.
class NvtxRange {
public:
  explicit NvtxRange(const std::string &label) {
    if (profilerAttached)
      push(label);
  }

  NvtxRange(const fb::LaunchT *launch, const fb::VariantT &variant) {
    if (profilerAttached)
      push(labelOf(launch, variant));
  }

  NvtxRange(const NvtxRange &) = delete;

  ~NvtxRange() {
    if (profilerAttached)
      pop();
  }

private:
  static void push(const std::string &label);
  static void pop();

  static const bool profilerAttached;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_NVTX_H
