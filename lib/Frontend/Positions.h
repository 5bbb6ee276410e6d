//===- Positions.h - Indices that are computed from sizes -----------------===//

#ifndef ATLAS_LIB_FRONTEND_POSITIONS_H
#define ATLAS_LIB_FRONTEND_POSITIONS_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// Where `indices` are arithmetic on ranges, as positions are, keeps them
/// within an axis of `extent`: it refuses the model if they never are, and
/// otherwise guards the runs where they are not. It looks only
/// at the tensor's corners, which is where a range has its extremes.
void checkPositions(const Tensor &indices, const Expr &extent);

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_POSITIONS_H
