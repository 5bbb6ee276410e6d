//===- Builder.h - A matched chain as an atlas.attention ------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_BUILDER_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_BUILDER_H

#include "lib/Analysis/Masks.h"
#include "lib/Transforms/Graph/Attention/Matcher.h"

namespace atlas {

/// Builds the value of the chain's second product just before it, and changes
/// nothing else. Scalar factors become the scale and masks the diagonal, where
/// they can; what is left of the elementwise ops becomes the score region.
mlir::Value buildAttention(const Chain &chain, MaskAnalysis &masks);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_BUILDER_H
