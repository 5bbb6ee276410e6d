//===- IndexEmitter.h - Exprs as code -------------------------------------===//
//
// Code generation keeps indices symbolic for as long as it can, so that
// reshapes cancel and alignment can be proved. A run-time index (a thread's
// number, a loop counter, a gathered value) enters as a fresh variable with a
// range, and an Expr leaves as `index` arithmetic only where an address or a
// test needs it.
//
// Vectors are one more variable: the lane. An Expr that depends on it stands
// for all its values at once.
//
//   Expr column = indices.variable(threadColumn, 768, /*step=*/8);
//   Expr offset = row * 768 + column + indices.lane(8);
//   indices.isContiguous(offset);          // true: one aligned vector access
//   indices.emit(indices.atLane(offset, 0));
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_INDEXEMITTER_H
#define ATLAS_LIB_CODEGEN_INDEXEMITTER_H

#include "lib/Codegen/Arithmetic.h"

#include <map>

namespace atlas {

/// Whether `value` may be used where `builder` is inserting. Emitters only add
/// code at the end of a block, or before its terminator.
bool isVisible(mlir::Value value, mlir::OpBuilder &builder);

class IndexEmitter {
public:
  explicit IndexEmitter(CodeBuilder &builder) : b(builder) {}

  /// Says that the `index` value `value` holds the named dimension.
  void bindDimension(const Expr &dimension, mlir::Value value);
  /// An Expr for the `index` value `value`, which the caller promises is in
  /// [0, extent) and a multiple of `step` wherever the Expr is used.
  Expr variable(mlir::Value value, const Expr &extent, int64_t step = 1);

  /// The lane of a vector of `count`, a power of two; 0 if that is 1. An index
  /// may use one lane variable at most.
  static Expr lane(int64_t count);
  /// The width of the lane variable that `index` uses; 1 if it uses none.
  static int64_t lanesOf(llvm::ArrayRef<Expr> index);
  static Expr atLane(const Expr &expr, int64_t lane);
  static Index atLane(llvm::ArrayRef<Expr> index, int64_t lane);
  /// Whether the lanes of `offset` are neighbours, in order. With `aligned`,
  /// the first must also be a multiple of their number.
  static bool isContiguous(const Expr &offset, bool aligned = true);

  /// `expr`, which uses no lane, as an `index` value.
  mlir::Value emit(const Expr &expr);
  /// Those emitted so far whose bounds let a partial sum overflow an i32.
  llvm::ArrayRef<Expr> mayExceedInt32() const { return large; }

  /// `a < b` as an i1, for Exprs that use no lane. It is null if that is
  /// certain.
  mlir::Value emitLess(const Expr &lhs, const Expr &rhs);
  /// The conjunction of such conditions.
  mlir::Value emitBoth(mlir::Value first, mlir::Value second);

private:
  /// The variable is `value / step`.
  struct Binding {
    mlir::Value value;
    int64_t step;
  };

  mlir::Value emitTerm(const Term &term);
  mlir::Value emitAtom(const Atom &atom);
  mlir::Value emitSum(const Expr &expr);

  CodeBuilder &b;
  std::vector<Binding> variables;
  std::map<Expr, mlir::Value, Expr::Order> emitted;
  std::vector<Expr> large;
};

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_INDEXEMITTER_H
