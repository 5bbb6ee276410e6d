//===- Tensor.h - The notation that converters are written in -------------===//
//
// A Tensor is a value of the function being built. Its methods build ops, and
// guard or refuse operands that may not fit, so a converter reads as its
// formula and checks only what is particular to it:
//
//   Tensor e = (x - x.reduce(ReduceKind::Max, axes)).apply(UnaryKind::Exp);
//   return e / e.reduce(ReduceKind::Sum, axes);
//
// Operands broadcast as in NumPy, and a number or a size takes the element type
// of the tensor that it meets.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_TENSOR_H
#define ATLAS_LIB_FRONTEND_TENSOR_H

#include "lib/Dialect/Builders.h"
#include "lib/Frontend/Broadcasting.h"
#include "lib/Frontend/DimensionRange.h"
#include "lib/Frontend/Refusal.h"
#include "lib/Frontend/ShapeFolder.h"
#include "lib/Frontend/Text.h"

#include <any>
#include <map>

namespace atlas::importer {

using Integers = llvm::SmallVector<int64_t, 4>;
using Reals = llvm::SmallVector<double, 4>;
using Axes = llvm::ArrayRef<int64_t>;
using Sizes = llvm::ArrayRef<Expr>;

/// first, first + 1... last - 1.
Integers range(int64_t first, int64_t last);
/// Refuses a size that depends on a dimension. `what` names it in the message.
int64_t fixed(const Expr &size, llvm::StringRef what);
/// Refuses a shape of the model's choosing that no tensor could have.
void checkShape(Sizes shape);
/// Refuses an axis that is out of range. A negative one counts from the end.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Likewise for distinct axes.
Integers normalizeAxes(Axes axes, int64_t rank);

class Tensor;

/// Starts the name of each dimension that comes from data.
constexpr llvm::StringLiteral dataDimensionPrefix = "data.";
/// The values from 0 to `most`, which are open if that is.
DimensionRange rangeUpTo(const Expr &most);

/// The function being built.
class Graph {
public:
  explicit Graph(mlir::MLIRContext &context)
      : builder(mlir::OpBuilder(&context), mlir::UnknownLoc::get(&context)) {}

  /// These are of i64.
  Tensor size(const Expr &value);
  Tensor sizes(Sizes values);
  Tensor iota(const Expr &extent);

  Tensor scalar(mlir::Type element, double value);
  Tensor vector(mlir::Type element, llvm::ArrayRef<double> values);

  /// A dimension for a control op to define, named after the node and `what`.
  Expr newDimension(llvm::StringRef what, DimensionRange range);
  /// The value of an integer scalar, from 0 to any `most`, as a size. Unless it
  /// is known, the run waits for it here.
  Expr readSize(const Tensor &value, llvm::StringRef what,
                const std::optional<Expr> &most = std::nullopt);
  /// Gives a new dimension the value of an integer scalar, and returns it.
  Expr read(const Tensor &value, const Expr &dimension);
  /// Makes the run fail unless an integer scalar equals `size`.
  void checkSize(const Tensor &value, const Expr &size);
  /// Whether `size` depends on a dimension that an op inside `op` defines.
  static bool isDefinedIn(const Expr &size, mlir::Operation *op);
  /// What `build` returned for this `key` before, if that is still in scope.
  Tensor once(mlir::Value key, llvm::StringRef purpose,
              llvm::function_ref<Tensor()> build);

  TensorBuilder builder;
  ShapeFolder folder;
  Broadcasting broadcasting;
  /// The bounds that --dim gives to dimensions that have yet to be made.
  std::map<std::string, DimensionRange> givenBounds;
  /// Whatever the front end remembers between ops.
  std::any frontEndState;

private:
  std::string nameDimension(llvm::StringRef what);

  llvm::StringMap<int64_t> dataDimensions;
  llvm::DenseMap<std::pair<mlir::Value, llvm::StringRef>, mlir::Value> built;
};

class Tensor {
public:
  class Operand;

  /// Refuses the model if `value` is null, as TensorBuilder's failures are.
  Tensor(Graph &graph, mlir::Value value);

  Graph &graph() const { return *owner; }
  mlir::Value value() const { return handle; }
  Shape shape() const { return shapeOf(handle); }
  int64_t rank() const { return rankOf(handle); }
  mlir::Type element() const { return elementTypeOf(handle); }
  bool isFloat() const { return !element().isInteger(); }

  int64_t axis(int64_t axis) const { return normalizeAxis(axis, rank()); }
  Integers axes(Axes axes) const { return normalizeAxes(axes, rank()); }
  Expr extent(int64_t axis) const { return shape()[this->axis(axis)]; }

  /// The elements, where they are known at compile time.
  std::optional<Shape> knownSizes() const;
  std::optional<Reals> knownReals() const;
  /// Likewise where they must be. `what` names the operand in the message. A
  /// size that is computed from data becomes a dimension.
  Shape asSizes(llvm::StringRef what) const;
  Integers asIntegers(llvm::StringRef what) const;
  Reals asReals(llvm::StringRef what) const;
  /// The elements as the extents of another tensor.
  Shape asShape() const;
  /// The element at a row-major offset, as a scalar. It is taken from the
  /// tensor that was reshaped or concatenated, which may be known where this
  /// one isn't.
  Tensor at(int64_t offset) const;
  /// That element, if it is a number that is known, though others may not be.
  std::optional<double> knownReal(int64_t offset) const;
  /// The same tensor, as a constant or a list of sizes if it is small and
  /// known.
  Tensor folded() const;

  /// `operand` as a tensor of this one's element type.
  Tensor like(const Operand &operand) const;

  Tensor apply(UnaryKind kind) const;
  Tensor apply(BinaryKind kind, const Operand &other) const;
  Tensor compare(CompareKind kind, const Operand &other) const;
  /// This tensor where `condition` holds, and `otherwise` elsewhere.
  Tensor where(const Tensor &condition, const Operand &otherwise) const;
  Tensor atLeast(const Operand &other) const;
  Tensor atMost(const Operand &other) const;
  Tensor operator-() const { return apply(UnaryKind::Neg); }
  Tensor operator+(const Operand &other) const;
  Tensor operator-(const Operand &other) const;
  Tensor operator*(const Operand &other) const;
  Tensor operator/(const Operand &other) const;
  Tensor operator%(const Operand &other) const;
  Tensor operator&(const Operand &other) const;
  Tensor operator|(const Operand &other) const;
  Tensor operator<(const Operand &other) const;
  Tensor operator<=(const Operand &other) const;
  Tensor operator>(const Operand &other) const;
  Tensor operator>=(const Operand &other) const;
  Tensor equals(const Operand &other) const;
  /// For a converter's own `a * b + c`: lets it be a fused multiply-add.
  Tensor contracted() const;

  /// A cast of the model's, which rounds.
  Tensor cast(mlir::Type element) const;
  /// A change of type that need not round: the way into and out of the type
  /// that a formula is computed in.
  Tensor convert(mlir::Type element) const;
  /// In f32 if 16-bit, so that constants and stored statistics keep precision.
  Tensor upcast() const;
  /// Rounded to its own type. Use this to test a tensor for equality with a
  /// copy of itself that may have been stored.
  Tensor rounded() const { return upcast().cast(element()); }

  Tensor bitcast(mlir::Type element) const;
  /// The same elements, computed once and kept in memory.
  Tensor stored() const;

  /// The run checks that the element counts agree.
  Tensor reshape(Sizes shape) const;
  /// With a new axis of extent 1.
  Tensor unsqueeze(int64_t axis) const;
  /// A tensor of one element, without its axes.
  Tensor asScalar() const;
  /// A vector, shaped to broadcast along `axis` of a tensor of `rank` axes.
  Tensor along(int64_t axis, int64_t rank) const;
  Tensor transpose(Axes permutation) const;
  /// The other axes keep their order.
  Tensor moveAxis(int64_t from, int64_t to) const;
  Tensor broadcastTo(Sizes shape) const;
  /// The elements `start + i * step` of an axis, for i below `extent`.
  Tensor slice(int64_t axis, const Expr &start, const Expr &extent,
               int64_t step = 1) const;
  Tensor reverse(int64_t axis) const;
  /// See `atlas.pad`.
  Tensor pad(const Operand &fill, Sizes low, Sizes shape,
             Axes steps = {}) const;
  /// For indices that a converter has computed or checked; others are clamped.
  Tensor gather(const Tensor &indices, int64_t axis) const;
  /// For the model's own indices: one that is out of range fails the run.
  Tensor gatherOrFail(const Tensor &indices, int64_t axis) const;
  /// See `atlas.search`. The values broadcast to the rows of this tensor.
  Tensor search(const Tensor &values, bool inclusive = false) const;

  /// These leave `axes` in place, with extent 1.
  Tensor reduce(ReduceKind kind, Axes axes) const;
  Tensor mean(Axes axes) const;
  /// See `atlas.pool`.
  Tensor pool(ReduceKind kind, Axes extents, const Window &window,
              Sizes shape) const;
  /// See `atlas.scan`. 16-bit floats are combined in f32.
  Tensor scan(ReduceKind kind, int64_t axis) const;
  /// Removes `axes`, which have extent 1.
  Tensor squeeze(Axes axes) const;

  /// Fails the run, for this `cause`, unless every element is true.
  void assertTrue(const llvm::Twine &cause) const;
  /// Fails the run unless every element is from `first` to `last`. `what` names
  /// one of them in the message. Returns them as i64.
  Tensor assertBetween(const Expr &first, const Expr &last,
                       llvm::StringRef what) const;

private:
  TensorBuilder &builder() const { return owner->builder; }
  Tensor wrap(mlir::Value value) const { return {*owner, value}; }
  Expr readOnce() const;
  [[noreturn]] void refuseUnknown(llvm::StringRef what) const;

  Graph *owner;
  mlir::Value handle;
};

/// A tensor, a number or a size.
class Tensor::Operand {
public:
  Operand(const Tensor &tensor) : value(tensor.value()) {}
  Operand(double real) : number(Number::ofReal(real)) {}
  Operand(const Expr &size) : number{size} {}
  Operand(std::integral auto integer) : Operand(Expr(integer)) {}

private:
  friend class Tensor;
  mlir::Value value;
  Number number;
};

using Tensors = llvm::SmallVector<Tensor>;

inline Tensor operator-(double a, const Tensor &b) { return b.like(a) - b; }
inline Tensor operator/(double a, const Tensor &b) { return b.like(a) / b; }

Tensor concat(llvm::ArrayRef<Tensor> tensors, int64_t axis);
/// The product as NumPy defines it: batch axes broadcast, and either side may
/// be a vector. The result has the operands' element type unless one is given.
Tensor matmul(const Tensor &lhs, const Tensor &rhs, mlir::Type element = {});

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_TENSOR_H
