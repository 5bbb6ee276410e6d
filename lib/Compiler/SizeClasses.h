//===- SizeClasses.h - The sizes that get plans of their own --------------===//
//
// Fusion and tiling go by a dimension's upper bound, and what suits 16,384 rows
// is slow for 128. So the model is also planned with lower bounds, a few times.
// For batch in 1:32 and seq in 1:512, on a GPU:
//
//   batch <= 1, seq <= 128    batch <= 4, seq <= 128    seq <= 128
//   batch <= 1                batch <= 4
//
// A run takes the first plan that holds its dimensions, and whose guards it
// passes. Plans share the weights, and every kernel whose schedule came out the
// same. SizeLadder.h has the classes for dimensions with no upper bound.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_SIZECLASSES_H
#define ATLAS_LIB_COMPILER_SIZECLASSES_H

#include "lib/Artifact/Variant.h"

namespace atlas {

/// Whether all sizes within `inner` are within `outer`.
bool isWithin(const Limits &inner, const Limits &outer);
/// `batch <= 1, seq about 128`, and for a segment, `... in segment 2`.
std::string describeSizeClass(const SizeClass &small, const Variant &variant);

/// The classes that are worth having for an unfused function with no control
/// flow, smallest first.
std::vector<SizeRange> chooseSizeClasses(mlir::func::FuncOp function,
                                         const Device &target, bool isSegment);

/// Checks the classes that the user gave for a model.
mlir::LogicalResult checkSizeClasses(mlir::func::FuncOp model,
                                     llvm::ArrayRef<Limits> classes);
/// Those of them that limit `function`, which is the model or a segment of it.
std::vector<SizeRange> selectSizeClasses(mlir::func::FuncOp function,
                                         std::vector<Limits> classes);

/// Gives an unfused function the bounds and the hints of `range`.
mlir::LogicalResult limitTo(mlir::func::FuncOp function,
                            const SizeRange &range);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_SIZECLASSES_H
