//===- Groups.h - Narrow groups of a convolution, joined ------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_GROUPS_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_GROUPS_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Makes one group of every `factor`, with a block-diagonal filter.
void joinGroups(ConvOp conv, int64_t factor);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_GROUPS_H
