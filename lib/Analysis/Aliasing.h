//===- Aliasing.h - Tensors that share a buffer ---------------------------===//
//
// A tied result takes the buffer of an operand. A fusion's overwrites the
// operand, and that of an `atlas.append` leaves it as it is and continues it:
//
//   %a = atlas.fusion %x                                 16 bytes at offset 0
//   %b = atlas.fusion %a {tied_operands = array<i64: 0>} the same bytes, later
//   %c = atlas.fusion %x                                  8 bytes at offset 16
//   %d = atlas.append %b, %c                             all 24, with no launch
//
// All four are one buffer, which %d owns. If %a were still needed after %b has
// been written, `copy-tied-operands` would give %b a copy of %a to overwrite.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_ALIASING_H
#define ATLAS_LIB_ANALYSIS_ALIASING_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// The fusions that write `tensor`: its producer, or those of an
/// `atlas.append`'s operands. None for an argument or a constant.
llvm::SmallVector<FusionOp, 2> writersOf(mlir::Value tensor);

/// Whether `consumer` reads a result of `producer` through an `atlas.append`,
/// or overwrites it with a tied result. It must then be a later launch.
bool areLinkedByTiedResult(FusionOp producer, FusionOp consumer);

/// The operands that will lie in the buffer of one of `op`'s results.
llvm::SmallVector<mlir::OpOperand *, 2> tiedOperandsOf(mlir::Operation *op);

/// Why one of those can't give up its buffer, and has to be copied first. Empty
/// if it can.
llvm::StringRef reasonToCopy(mlir::OpOperand &tied);

/// Reports the first tied operand that has such a reason.
mlir::LogicalResult verifyNoCopiesNeeded(mlir::func::FuncOp function);

/// Where each tensor of a fused function lies. No copies may be needed.
class Aliases {
public:
  explicit Aliases(mlir::func::FuncOp function);

  /// The last tensor in the buffer of `tensor`. It fills that buffer.
  mlir::Value ownerOf(mlir::Value tensor) const;
  /// The bytes from the start of that buffer to `tensor`.
  Expr offsetOf(mlir::Value tensor) const;
  /// The fusions that read or write the buffer of `owner`, with repeats.
  llvm::SmallVector<mlir::Operation *> launchesUsing(mlir::Value owner) const;

private:
  struct Place {
    mlir::Value owner;
    Expr offset;
  };
  /// Of the tensors that don't own their buffers.
  llvm::DenseMap<mlir::Value, Place> places;
  /// Those tensors, by owner.
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 2>> aliases;
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_ALIASING_H
