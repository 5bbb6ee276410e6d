//===- Signature.h - A model's inputs, and the flags that refine them -----===//
//
// Each extent of an input becomes an Expr: a number, a named dimension with its
// bounds, or the formula that --dim gives. A name such as `past + 1` is only a
// name: exporters write that for masks of any length.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_SIGNATURE_H
#define ATLAS_LIB_IMPORT_SIGNATURE_H

#include "lib/Import/Onnx.h"
#include "lib/Import/TensorReader.h"

namespace onnx {
class GraphProto;
} // namespace onnx

namespace atlas::importer {

struct Input {
  std::string name;
  mlir::RankedTensorType type;
  /// The constant that takes its place, if it is frozen.
  std::optional<Tensor> binding;
  bool isState = false;
};

/// The inputs in order, less those with an initializer that no flag names.
/// A dimension that no flag bounds is open.
std::vector<Input> readInputs(Graph &graph, TensorReader &reader,
                              const onnx::GraphProto &proto,
                              const ImportOptions &options);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_SIGNATURE_H
