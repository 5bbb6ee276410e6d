//===- CostModel.h - What the estimates of all families share -------------===//

#ifndef ATLAS_LIB_KERNELS_COSTMODEL_H
#define ATLAS_LIB_KERNELS_COSTMODEL_H

#include "lib/Analysis/Contraction.h"
#include "lib/Device/Device.h"

namespace atlas {

/// The time that a launch adds to a run, and the quantities behind it, which
/// the tuner logs beside each measurement.
struct Estimate {
  double seconds = 0;
  llvm::SmallVector<std::pair<llvm::StringLiteral, double>, 4> features;
};

/// The size that a cost is estimated at.
inline double hintOf(const Expr &size) {
  return static_cast<double>(size.hint());
}

/// What a kernel with little work adds to a run: its launch, and about as long
/// again to fill and drain.
inline double smallKernelSeconds(const Device &device) {
  return 2 * device.launchSeconds();
}

/// For a kernel that takes as long as moving its tensors does, at the fraction
/// `efficiency` of the device's bandwidth.
Estimate estimateStreaming(FusionOp fusion, const Device &device,
                           double efficiency = 1);

/// The roofline time of a fusion, or of an op once it is fused, with no regard
/// to its family. It is good enough to weigh one part of a model against
/// another.
double rooflineSeconds(mlir::Operation *op, const Device &device);

/// Whether the device's tensor cores may compute a contraction of floats.
bool suitsTensorCores(const Contraction &contraction, const Device &device);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_COSTMODEL_H
