//===- PackedSequence.h - A list of tensors whose shapes are data ---------===//
//
// Two tensors hold any number of members, of any shapes:
//
//   [a: [2, 3], b: [1, 3], c: [4]]    is    elements: [a..., b..., c...]
//                                           shapes:   [[2, 3], [1, 3], [4, -1]]
//
// So such a list can be a loop's variable, a branch's result, or an input or an
// output of the model. The price is that reading a member waits for its shape,
// and that each edit copies all the elements.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_PACKEDSEQUENCE_H
#define ATLAS_LIB_IMPORT_PACKEDSEQUENCE_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// For each axis, the extent that all members are known to have, if any.
using SharedExtents = llvm::SmallVector<std::optional<Expr>, 4>;

/// What is known of the members of both lists. None stands for a list that
/// never has a member.
std::optional<SharedExtents> meet(const std::optional<SharedExtents> &a,
                                  const std::optional<SharedExtents> &b);

/// Positions are scalars of i64. They count from the end if they are negative,
/// and fail the run if they are out of range.
struct PackedSequence {
  /// The slices along the first axis of each of `runs`.
  static PackedSequence of(Graph &graph, mlir::Type element,
                           llvm::ArrayRef<Tensor> runs);
  /// `x`, cut along `axis` into parts of these `lengths`.
  static PackedSequence split(const Tensor &x, int64_t axis,
                              const Tensor &lengths);

  Expr length() const { return shapes.extent(0); }
  /// The number of elements of each member.
  Tensor sizes() const;

  /// The same list, with room for `width` axes, and with less known of it.
  PackedSequence widened(const Expr &width,
                         const std::optional<SharedExtents> &known) const;

  Tensor at(const Tensor &position) const;
  PackedSequence inserted(const Tensor &position,
                          const PackedSequence &more) const;
  PackedSequence erased(const Tensor &position) const;
  /// These fail the run unless the members' shapes agree as they need.
  Tensor stacked() const;
  Tensor joined(int64_t axis) const;

  Tensor elements;
  /// A row for each member, filled up with -1.
  Tensor shapes;
  std::optional<SharedExtents> shared;

private:
  int64_t rank() const;
  Tensor fromStart(const Tensor &position, const Expr &last) const;
  Tensor offsetOf(const Tensor &position) const;
  Shape commonShape(std::optional<int64_t> except) const;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_PACKEDSEQUENCE_H
