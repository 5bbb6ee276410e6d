//===- Probes.h - Makes every kernel's results visible --------------------===//
//
// Fused and packed, a model's tensors no longer match ONNX's one for one. So a
// kernel is compared with its shadow: the same ops, taken out of their fusions.
// Both functions return the model's outputs, and then every other tensor that a
// kernel stores. A kernel may also round a tensor that it never stores, as a
// chain of layers does between them. Only the shadow returns those.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_COMPARISON_PROBES_H
#define ATLAS_LIB_COMPILER_COMPARISON_PROBES_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// A tensor that a kernel stores, or rounds.
struct Probe {
  size_t launch;
  mlir::Value tensor;
  bool isStored;
  /// Which result of the shadow it is, and if it is stored, of the function.
  size_t output;
  /// The node that computes it, and those that read it.
  llvm::StringRef node;
  llvm::SmallVector<llvm::StringRef> readers;
};

/// Adds results to a fused function, which must then be planned again. Returns
/// the probes in the order that they are computed in.
std::vector<Probe> addProbes(mlir::func::FuncOp function);

/// An unfused copy of a fused function, which approximates nothing, and returns
/// f32 in place of the 16-bit floats.
mlir::OwningOpRef<mlir::func::FuncOp> shadowOf(mlir::func::FuncOp function,
                                               llvm::ArrayRef<Probe> probes);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_COMPARISON_PROBES_H
