//===- ControlOps.h - Branches, loops and sizes that are data -------------===//
//
// The ops are defined and documented in dialects/ControlOps.td.
//
// Few passes know of them. `outline-segments` moves all that lies between them
// into functions of its own, and the rest of the compiler sees only those:
//
//   %a = atlas.segment %x { func.func ... }       one graph of launches
//   atlas.read_size <"n[0:100]"> = %a             the host waits here
//   %y = atlas.segment %x { func.func ... }       another, sized by n
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_CONTROLOPS_H
#define ATLAS_LIB_DIALECT_CONTROLOPS_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/SymbolTable.h"

#define GET_OP_CLASSES
#include "lib/Dialect/ControlOps.h.inc"

namespace atlas {

/// How deep branches and loops may be nested.
constexpr size_t maxControlDepth = 64;

inline bool isControl(mlir::Operation *op) {
  return llvm::isa<ReadSizeOp, CheckSizeOp, IfOp, LoopOp, AllReduceOp,
                   AllGatherOp, SegmentOp>(op);
}

/// The functions of the segments in `function`, in order; or if it has none,
/// `function` itself.
llvm::SmallVector<mlir::func::FuncOp>
straightFunctions(mlir::func::FuncOp function);

/// The fusions of all of those.
llvm::SmallVector<FusionOp> launchesOf(mlir::func::FuncOp function);

/// The dimensions that a control op gives values to, less those of the ops in
/// it.
Shape dimensionsDefinedBy(mlir::Operation *op);

struct Assignment {
  Expr dimension, value;
};

/// What each of the dimensions `defined` becomes when `values` take the places
/// of the first of `variables`. None if the types don't fit so.
std::optional<llvm::SmallVector<Assignment>>
matchDimensions(SizesAttr defined, mlir::TypeRange variables,
                mlir::TypeRange values);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_CONTROLOPS_H
