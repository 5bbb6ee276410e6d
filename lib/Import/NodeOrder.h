//===- NodeOrder.h - Sorting a model's nodes topologically ----------------===//
//
// ONNX requires each node to follow those whose outputs it reads. ONNX Runtime
// does not, and its fp16 converter puts the casts of the inputs last.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_NODEORDER_H
#define ATLAS_LIB_IMPORT_NODEORDER_H

namespace onnx {
class ModelProto;
} // namespace onnx

namespace atlas::importer {

/// Sorts the model's graph, its subgraphs and its functions, in linear time.
/// Nodes that are in order already keep their places. Refuses a cycle.
void sortNodes(onnx::ModelProto &model);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_NODEORDER_H
