//===- NewestPiece.h - A concatenation that needn't wait for its end ------===//
//
// In a DenseNet, each layer joins a few new channels to all the earlier ones,
// and activates them for a matmul. Only the new ones have to wait:
//
//   relu([a b c] * s) w   ->   [relu([a b] * s1)  relu(c * s2)] w
//
// The first piece is then computed beside the layer that makes c, the second in
// that layer's epilogue, and the matmul reads both where they are.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_NEWESTPIECE_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_NEWESTPIECE_H

#include "lib/Transforms/Passes.h"

namespace atlas {

/// Sends the users of `matmul` to that form, if it has one that `target` reads
/// in place. It may leave unused ops behind.
void splitOffNewestPiece(MatmulOp matmul, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_NEWESTPIECE_H
