//===- ModelWriter.h - Writes a partition as an ONNX model ------*- C++ -*-===//
//
// Only protobuf's wire format is needed. Its libraries would bring a second
// copy of ONNX's descriptors into the host's process.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_MODELWRITER_H
#define ATLAS_PLUGINS_ONNXRUNTIME_MODELWRITER_H

#include "plugins/onnxruntime/Graph.h"

namespace atlas::ort {

struct OnnxModel {
  /// A ModelProto.
  std::string proto;
  /// The large constants, with their names. They are the model's external data,
  /// end to end in this order, which frees it from protobuf's limit of 2 GB.
  std::vector<std::pair<std::string, TensorRef>> weights;

  /// Identifies all of the above.
  std::string digest() const;
};

/// Declares `inputs` in place of the partition's own. One that is constant
/// becomes an initializer.
OnnxModel writeModel(const Graph &partition, std::span<const Value> inputs);

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_MODELWRITER_H
