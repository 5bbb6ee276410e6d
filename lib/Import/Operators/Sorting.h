//===- Sorting.h - Sorts, selections and scatters -------------------------===//

#ifndef ATLAS_LIB_IMPORT_OPERATORS_SORTING_H
#define ATLAS_LIB_IMPORT_OPERATORS_SORTING_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// Signed integers that are ordered as the elements of `x`, with NaN last.
Tensor orderKeys(const Tensor &x);

/// `x[..., positions[..., i]]`, where the two share their other axes.
Tensor takeAlongRows(const Tensor &x, const Tensor &positions);

/// The positions of the `keep` least keys of each row of a matrix, in order.
/// Equal keys keep theirs.
Tensor sortedPositions(const Tensor &keys, const Expr &keep);

/// The positions of the true elements of a vector. Their number is a dimension.
Tensor truePositions(const Tensor &mask);

/// `data`, which is [B, N, S], with `updates[b, u]` put in or combined with its
/// slice `[b, indices[b, u]]`. See `atlas.scatter`.
Tensor scatterSlices(const Tensor &data, const Tensor &indices,
                     const Tensor &updates,
                     std::optional<ReduceKind> kind = {});

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_OPERATORS_SORTING_H
