//===- Parts.h - Computing only parts of tensors --------------------------===//
//
// Where all the users of an op take slices of it, the op can run on slices of
// its operands instead, and so can the ops before it:
//
//   %h = matmul %x, %w                 %v = slice %w [:, 0:64]
//   %g = unary gelu %h          =>     %h = matmul %x, %v
//   %y = slice %g [:, 0:64]            %y = unary gelu %h
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_PARTS_H
#define ATLAS_LIB_TRANSFORMS_PARTS_H

#include "lib/Transforms/Rewriting.h"

namespace atlas {

/// What a slice takes along one axis.
struct AxisRange {
  Expr start, extent;
  int64_t step = 1;

  bool operator==(const AxisRange &other) const = default;
};

using Part = llvm::SmallVector<AxisRange, 4>;
using Parts = llvm::SmallVector<Part, 2>;

Part wholeOf(mlir::Value value);
Part partOf(SliceOp slice);
Shape extentsOf(const Part &part);

/// The part of each operand that `part` of the result needs. Empty where `op`
/// can't compute that part on its own.
Parts partsBehind(mlir::Operation *op, const Part &part);

class SliceHoister {
public:
  /// Finds which of `ops`, a list in the order of their block, need compute
  /// half their elements at most. A matmul keeps all its columns unless
  /// `cutsColumns`, as some of them could be out of the reach of vectors.
  SliceHoister(llvm::ArrayRef<mlir::Operation *> ops, bool cutsColumns);

  bool cuts(mlir::Operation *op) const { return pieces.contains(op); }
  bool cutsNothing() const { return pieces.empty(); }
  /// Rebuilds those ops, and erases what is left unused of the list.
  void apply();

private:
  struct Piece {
    Part part;
    Parts operands;
    mlir::Value result = {};
  };

  std::optional<Parts> wantedOf(mlir::Value value) const;
  void tryCut(mlir::Operation *op, bool cutsColumns);
  mlir::Value take(TensorBuilder &b, mlir::Value value, const Part &part) const;
  void rebuild(mlir::Operation *op, Piece &piece) const;

  llvm::SmallVector<mlir::Operation *> ops;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Piece, 1>> pieces;
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_PARTS_H
