//===- Probes.h - Makes every kernel's results visible --------------------===//
//
// Fused and packed, a model's tensors no longer match ONNX's one for one. So a
// kernel is compared with its shadow: the same ops, taken out of their fusions.
// Both functions return the model's outputs, and then every other tensor that a
// kernel stores.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DRIVER_COMPARISON_PROBES_H
#define ATLAS_LIB_DRIVER_COMPARISON_PROBES_H

#include "atlas/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// A tensor that a kernel stores.
struct Probe {
  size_t launch;
  /// Which result of the functions it is.
  size_t output;
  /// The node that computes it, and those that read it in later kernels.
  llvm::StringRef node;
  llvm::SmallVector<llvm::StringRef> readers;
};

/// Adds results to a fused function, which must then be planned again. Returns
/// the probes in the order of the launches.
std::vector<Probe> addProbes(mlir::func::FuncOp function);

/// An unfused copy of a fused function, which approximates nothing, and returns
/// f32 in place of the narrow types.
mlir::OwningOpRef<mlir::func::FuncOp> shadowOf(mlir::func::FuncOp function);

} // namespace atlas

#endif // ATLAS_LIB_DRIVER_COMPARISON_PROBES_H
