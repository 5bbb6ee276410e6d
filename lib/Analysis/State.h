//===- State.h - Tensors that are kept between runs -----------------------===//
//
// A result with `atlas.replaces = N` is what argument N will be in the next
// run. Neither is seen by the caller.
//
//   func.func @main(%past: [2, past, 8], %x: [2, seq, 8])
//       -> ([2, past + seq, 8] {atlas.replaces = 0})
//
// Where that result only adds to the argument, as a key-value cache's does, the
// passes store the tensor with its growing axis first, and end with this:
//
//   func.func @main(%past: [past, 2, 8], %x: [2, seq, 8],
//                   %present: [past + seq, 2, 8] {atlas.grown = 0})
//       -> ([seq, 2, 8] {atlas.extends = 0})
//
// All three are one buffer: %present starts with %past, and the result is its
// last rows. So a run writes only what is new, and copies nothing.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_STATE_H
#define ATLAS_LIB_ANALYSIS_STATE_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

namespace atlas {

constexpr llvm::StringLiteral replacesAttribute = "atlas.replaces";
constexpr llvm::StringLiteral extendsAttribute = "atlas.extends";
/// On a result until the function is fused, and then on an argument.
constexpr llvm::StringLiteral grownAttribute = "atlas.grown";
/// On a result that extends: the axis that grows, as the model declared it.
constexpr llvm::StringLiteral growingAxisAttribute = "atlas.growing_axis";
/// On an argument: its first value, if that isn't zero.
constexpr llvm::StringLiteral initialAttribute = "atlas.initial";

struct StateTensor {
  unsigned argument, result;
  /// Whether the result extends the argument, rather than replacing it.
  bool grows;
  /// The argument's shape in this run, and in the next.
  Shape shape, nextShape;
};

/// In the order of the arguments.
llvm::SmallVector<StateTensor> stateTensors(mlir::func::FuncOp function);

/// What each dimension of the state is in the next run: `batch`, `past + seq`.
using CarriedDimensions = std::map<std::string, Expr>;
CarriedDimensions carriedDimensions(llvm::ArrayRef<StateTensor> states);

/// The argument number that `attributes` has under `name`, if any.
std::optional<unsigned> tiedArgument(mlir::DictionaryAttr attributes,
                                     llvm::StringRef name);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_STATE_H
