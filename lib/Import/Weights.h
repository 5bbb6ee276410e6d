//===- Weights.h - Bringing a model's weights into one form ---------------===//
//
// ONNX Runtime is lenient about weights, and tools that edit models rely on it:
//
//  - Where initializers or Constant nodes share a name, the last one counts.
//  - A weight that nothing reads may be of any type, or lack its data.
//  - A sparse weight stands for the dense one.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_WEIGHTS_H
#define ATLAS_LIB_IMPORT_WEIGHTS_H

namespace onnx {
class ModelProto;
} // namespace onnx

namespace atlas::importer {

/// Leaves the model's graph and its subgraphs with dense weights, each of which
/// is read and has a name of its own.
void normalizeWeights(onnx::ModelProto &model);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_WEIGHTS_H
