//===- Builders.h - Building ATLAS ops without spelling types -------------===//
//
//   TensorBuilder b(block->getTerminator());
//   Value mean = b.div(b.reduce(ReduceKind::Sum, x, {1}, /*keepAxes=*/true),
//                      b.scalar(f32, 768));
//   Value centred = b.sub(x, mean);   // broadcasts as NumPy does
//
// A method that is given operands which don't fit reports a diagnostic at the
// current location and returns a null Value. A method that is given a null
// Value returns one, so a caller need only check its last result, and any value
// whose shape it asks for.
//
// Ops that would do nothing, such as a reshape to the same shape, aren't built.
// Axes are never negative.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_BUILDERS_H
#define ATLAS_LIB_DIALECT_BUILDERS_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// A sliding window's geometry; see `atlas.conv` and `atlas.pool`.
struct Window {
  llvm::SmallVector<int64_t, 4> strides, dilations, padding;
};

class TensorBuilder : public mlir::OpBuilder {
public:
  using Value = mlir::Value;
  using Axes = llvm::ArrayRef<int64_t>;
  using Sizes = llvm::ArrayRef<Expr>;

  TensorBuilder(const mlir::OpBuilder &builder, mlir::Location location)
      : OpBuilder(builder), location(location) {}
  /// Inserts before `op`, with its location.
  explicit TensorBuilder(mlir::Operation *op)
      : OpBuilder(op), location(op->getLoc()) {}

  mlir::Location getLocation() const { return location; }
  void setLocation(mlir::Location to) { location = to; }

  /// See makeElements. A uniform tensor becomes a broadcast scalar.
  Value constant(mlir::ElementsAttr elements);
  /// Rank-0 constants, of any element type.
  Value scalar(mlir::Type element, double value);
  Value integer(mlir::Type element, int64_t value);
  /// Rank-0 and rank-1 tensors of i64.
  Value size(const Expr &value);
  Value iota(const Expr &extent);

  /// The operands share an element type, and broadcast as in NumPy.
  Value unary(UnaryKind kind, Value x);
  Value binary(BinaryKind kind, Value lhs, Value rhs);
  Value compare(CompareKind kind, Value lhs, Value rhs);
  Value select(Value condition, Value onTrue, Value onFalse);
  Value add(Value a, Value b) { return binary(BinaryKind::Add, a, b); }
  Value sub(Value a, Value b) { return binary(BinaryKind::Sub, a, b); }
  Value mul(Value a, Value b) { return binary(BinaryKind::Mul, a, b); }
  Value div(Value a, Value b) { return binary(BinaryKind::Div, a, b); }
  /// One step of a reduction.
  Value combine(ReduceKind kind, Value lhs, Value rhs);
  Value cast(Value x, mlir::Type element, bool relaxed = false);
  Value bitcast(Value x, mlir::Type element);

  Value reshape(Value x, Sizes shape);
  Value transpose(Value x, Axes permutation);
  /// Axis i of `x` becomes axis `axes[i]` of `shape`.
  Value broadcast(Value x, Sizes shape, Axes axes);
  /// Broadcasts as NumPy does: aligned at the last axis, stretching extents
  /// of 1.
  Value broadcastTo(Value x, Sizes shape);
  Value slice(Value x, Sizes starts, Sizes extents, Axes steps);
  /// The elements [start, start + extent) along one axis.
  Value sliceAxis(Value x, int64_t axis, const Expr &start, const Expr &extent);

  Value materialize(Value x);
  /// `steps` may be empty, for all 1.
  Value pad(Value x, Value fill, Sizes low, Sizes shape, Axes steps = {});
  Value concat(mlir::ValueRange inputs, int64_t axis);
  /// Without `clamp`, an index that is out of range fails the run.
  Value gather(Value x, Value indices, int64_t axis, bool clamp);
  Value search(Value sorted, Value values, bool inclusive = false);
  /// The result has the scales' element type.
  Value dequantize(Value codes, Value scales, Value zeros, int64_t bits);

  /// `axes` may come in any order. `keepAxes` leaves them with extent 1.
  Value reduce(ReduceKind kind, Value x, Axes axes, bool keepAxes = false);
  Value pool(ReduceKind kind, Value x, Axes extents, const Window &window,
             Sizes shape);
  /// The result has the operands' element type unless `element` is given.
  Value matmul(Value lhs, Value rhs, mlir::Type element = {});
  /// `spatial` is the result's spatial extents.
  Value conv(Value input, Value filter, const Window &window, int64_t groups,
             Sizes spatial, mlir::Type element = {});

  Value scan(ReduceKind kind, Value x, int64_t axis);
  /// The positions of the `keep` least keys of each row.
  Value sort(Value keys, const Expr &keep, std::optional<int64_t> bits = {});
  Value scatter(std::optional<ReduceKind> kind, Value data, Value indices,
                Value updates, const Expr &slices);
  Value radixPass(Value words, Value totals, int64_t shift, int64_t tile);
  Value segmentReduce(ReduceKind kind, Value x, Value begins, Value ends,
                      int64_t lengthHint);
  /// `x[r, positions[r, i]]`, for a matrix and positions that are in range.
  Value gatherInRows(Value x, Value positions);

  /// These fail the run unless a condition holds everywhere: the given one, or
  /// `first <= x <= last`. The message says that `what` is out of that range.
  Value assertion(Value condition, const llvm::Twine &cause);
  Value assertBetween(Value x, const Expr &first, const Expr &last,
                      llvm::StringRef what);

  /// A copy of `op` on other operands, with another result type.
  Value rebuild(mlir::Operation *op, mlir::ValueRange operands, Sizes shape,
                mlir::Type element);

private:
  /// Builds and verifies an op.
  template <typename Op, typename... Arguments>
  Value build(Sizes shape, mlir::Type element, Arguments &&...arguments);
  Value fail(const llvm::Twine &message);
  mlir::LogicalResult broadcastTogether(llvm::MutableArrayRef<Value> values);

  mlir::Location location;
};

/// The shape that NumPy's broadcasting gives, if the two are compatible.
std::optional<Shape> broadcastShapes(llvm::ArrayRef<Expr> a,
                                     llvm::ArrayRef<Expr> b);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_BUILDERS_H
