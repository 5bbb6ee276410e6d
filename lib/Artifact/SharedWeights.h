//===- SharedWeights.h - Stores each weight in one layout -----------------===//

#ifndef ATLAS_LIB_ARTIFACT_SHAREDWEIGHTS_H
#define ATLAS_LIB_ARTIFACT_SHAREDWEIGHTS_H

#include "runtime/format/Writer.h"

namespace mlir {
class MLIRContext;
} // namespace mlir

namespace atlas {

/// Where several of `constants` are layouts of one weight, has `module` make
/// them from that. It joins `constants` if no variant uses it as it is.
void shareWeights(mlir::MLIRContext &context, fb::ModuleT &module,
                  std::vector<rt::ConstantData> &constants);

} // namespace atlas

#endif // ATLAS_LIB_ARTIFACT_SHAREDWEIGHTS_H
