//===- Phases.h - Transposed convolutions without their zeros -------------===//
//
// A transposed convolution of stride s arrives as a plain one, of an input with
// s - 1 zeros after each element. Each result then meets only every s-th tap,
// and which ones depends on its position modulo s: its phase. For s = 2:
//
//   input    0 a 0 b 0        y0 = a f1 + b f3     filter (f1, f3)
//   filter   f0 f1 f2 f3      y1 = a f0 + b f2     filter (f0, f2)
//
// So the phases are further channels of a convolution of the bare input.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_PHASES_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_PHASES_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Sends the users of `conv` to that form, if it is such a convolution and its
/// strides divide its window; any other such goes to an overlap-add.
void splitIntoPhases(ConvOp conv);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_PHASES_H
