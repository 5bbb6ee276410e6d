//===- Agreement.h - Extents that a node needs to be equal ----------------===//
//
// Two extents may be equal in every run that makes sense, yet not as
// expressions. Where one comes from data, as the counts of two masks do, the
// run checks them. Otherwise the node is refused with the pair, from which
// Assumptions.h guesses what the model left unsaid.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_AGREEMENT_H
#define ATLAS_LIB_FRONTEND_AGREEMENT_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

bool comesFromData(const Expr &size);

/// The pairs that differ and aren't both numbers, if the ranks are equal.
Mismatches findMismatches(Sizes a, Sizes b);
/// The pairs that could give two shapes the same number of elements.
Mismatches findReshapeMismatches(Sizes a, Sizes b);

template <typename... Arguments>
void requireEqual(Sizes a, Sizes b, const char *format,
                  const Arguments &...arguments) {
  if (a != b)
    throw Refusal{
        llvm::formatv(format, arguments...).str(), {}, findMismatches(a, b)};
}

template <typename... Arguments>
void requireMultiple(const Expr &size, int64_t factor, const char *format,
                     const Arguments &...arguments) {
  if (factor < 1 || !size.isMultipleOf(factor))
    throw Refusal{.message = llvm::formatv(format, arguments...).str(),
                  .needs = needsFixed(size)};
}

/// Whether every run reaches the node being imported, and knows `size` from its
/// inputs' shapes.
bool isKnownAtStart(Graph &graph, const Expr &size);
/// Makes a run that reaches this node fail unless the two are equal.
void checkEqual(Graph &graph, const Expr &found, const Expr &wanted);

/// `x` with those extents of `shape` that only data can tell from its own. The
/// run checks them.
Tensor conform(const Tensor &x, Sizes shape);
/// What two shapes broadcast to, supposing that they do.
Shape commonShape(Sizes a, Sizes b);
/// `x`, conformed so that it broadcasts to `shape`. Refuses it if a dimension
/// is in the way.
Tensor conformToBroadcast(const Tensor &x, Sizes shape);

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_AGREEMENT_H
