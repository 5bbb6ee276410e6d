//===- Roofline.h - What the estimates of GPU kernels share ---------------===//
//
// A kernel takes its launch, and then the longer of its arithmetic and its
// memory traffic. These turn counts of each into seconds.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_ROOFLINE_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_ROOFLINE_H

#include "lib/Kernels/CostModel.h"

namespace atlas {

constexpr int64_t warpSize = 32;
/// The 32-bit registers of an SM.
constexpr int64_t registersPerSm = 1 << 16;

/// The time to move a kernel's tensors. Small ones are still in L2, where their
/// producers left them.
double memorySeconds(double bytes, const Device &device);

/// The time of two things that overlap, but imperfectly if they are about
/// equal. It grows with each of them.
double overlapped(double a, double b);

/// What one SM achieves with `mma.sync` on 16-bit operands, on the cards that
/// the families' counts of cycles are fitted to.
constexpr double mmaFlopsPerCycle = 2031;

/// What slower tensor cores than those add to the time of `flops`.
double slowTensorCoreSeconds(double flops, int64_t elementBytes,
                             const Device &device);

/// The scalar instructions that one SM issues, counted for each thread.
double instructionsPerCycle(const Device &device);

/// For a kernel whose many threads hide each other's latency. Its time is that
/// of the busiest resource: memory, issue slots, or the block scheduler.
struct StreamingWork {
  /// Over all threads.
  double bytes = 0, instructions = 0;
  /// 0 for as many as it takes to fill the device.
  double blocks = 0;
  /// What nothing hides: barriers, and loads that wait for earlier ones.
  double serialCycles = 0;

  /// The stage's traffic, and the instructions of all its ops but the anchor.
  static StreamingWork of(Stage stage);
  Estimate estimate(const Device &device) const;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_ROOFLINE_H
