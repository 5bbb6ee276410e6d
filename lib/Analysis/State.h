//===- State.h - Tensors that are kept between runs -----------------------===//
//
// A result with `atlas.replaces = N` is what argument N will be in the next
// run. Neither is seen by the caller.
//
//   func.func @main(%past: [2, past, 8], %x: [2, seq, 8])
//       -> ([2, past + seq, 8] {atlas.replaces = 0})
//
// Where that result only adds to the argument, as a key-value cache's does, the
// passes store the tensor with its growing axis first, and append to it:
//
//   func.func @main(%past: [past, 2, 8], %x: [2, seq, 8])
//       -> ([past + seq, 2, 8] {atlas.replaces = 0, atlas.growing_axis = 1})
//     %present = atlas.append %past, %rows
//
// That result is tied to the argument, so a run writes only the new rows.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_STATE_H
#define ATLAS_LIB_ANALYSIS_STATE_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

namespace atlas {

struct StateTensor {
  unsigned argument, result;
  /// The axis, as the model declared it, if the tensor grows in place.
  std::optional<int64_t> growingAxis;
  /// The argument's shape in this run, and in the next.
  Shape shape, nextShape;
};

/// In the order of the arguments.
llvm::SmallVector<StateTensor> stateTensors(mlir::func::FuncOp function);

/// What each dimension of the state is in the next run: `batch`, `past + seq`.
using CarriedDimensions = std::map<std::string, Expr>;
CarriedDimensions carriedDimensions(llvm::ArrayRef<StateTensor> states);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_STATE_H
