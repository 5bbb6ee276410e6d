//===- Rows.h - Proves that a batch's rows are independent ------*- C++ -*-===//
//
// The runtime splits a batch that doesn't fit, and merges concurrent requests.
// Both are right only if row r of every output is a function of row r of the
// inputs alone: not of other rows, nor of r, nor of how many rows there are.
//
// The analysis follows the rows from the inputs forward. A tensor holds them
// along one axis, perhaps merged with others, in runs of some length:
//
//   %x = ...                     [batch, seq, 768]       axis 0, runs of 1
//   %h = reshape, transpose %x   [batch * 12, seq, 64]   axis 0, runs of 12
//   %t = transpose %h [1, 0, 2]  [seq, batch * 12, 64]   axis 1, runs of 12
//   %s = reduce sum %t [1]       [seq, 64]               mixed
//
// It is conservative: an op that it doesn't know mixes.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_ROWS_H
#define ATLAS_LIB_ANALYSIS_ROWS_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// The axis of the result whose position i reads only position i of `axis` of
/// the operand, and treats every i alike.
std::optional<int64_t> passesThrough(mlir::OpOperand &operand, int64_t axis);

struct BatchProof {
  /// The dimension that leads every result, if its rows are independent.
  std::optional<Expr> dimension;
  /// Otherwise why there is none: a clause about `culprit`, if that is set.
  std::string refusal;
  mlir::Operation *culprit = nullptr;
};

/// For a function that has not been fused yet.
BatchProof proveRowsIndependent(mlir::func::FuncOp function);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_ROWS_H
