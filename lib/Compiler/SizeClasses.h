//===- SizeClasses.h - The sizes that get plans of their own --------------===//
//
// Fusion and tiling go by a dimension's upper bound, and what suits 16,384 rows
// is slow for 128. So the model is also planned with lower bounds, a few times.
// For batch in 1:32 and seq in 1:512, on a GPU:
//
//   batch <= 1, seq <= 128    batch <= 4, seq <= 128    seq <= 128
//   batch <= 1                batch <= 4
//
// A run takes the smallest plan that holds its dimensions. Plans share the
// weights, and every kernel whose schedule came out the same.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_SIZECLASSES_H
#define ATLAS_LIB_COMPILER_SIZECLASSES_H

#include "lib/Artifact/Variant.h"

namespace atlas {

/// Whether all sizes within `inner` are within `outer`.
bool isWithin(const Limits &inner, const Limits &outer);
/// `batch <= 4, seq <= 128`
std::string toString(const Limits &limits);

/// The classes that are worth having for an unfused function, smallest first.
std::vector<Limits> chooseSizeClasses(mlir::func::FuncOp function,
                                      const Device &target);

/// Checks the classes that the user gave, and orders them likewise.
mlir::FailureOr<std::vector<Limits>>
checkSizeClasses(mlir::func::FuncOp function, std::vector<Limits> classes);

/// A copy of an unfused function, for sizes within `limits`; null on failure.
mlir::OwningOpRef<mlir::func::FuncOp> limitTo(mlir::func::FuncOp function,
                                              const Limits &limits);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_SIZECLASSES_H
