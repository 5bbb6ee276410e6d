//===- Parameters.h - The initializers that the caller can replace --------===//
//
// A pattern with no `*` makes a parameter of whatever it names. One with a `*`
// takes only what may be weights. It passes over scalars, and tensors of int64,
// Booleans or 4 bits; and if a node turns out to need a tensor's elements, as
// Resize does its scales, that tensor becomes a constant again at the end.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_PARAMETERS_H
#define ATLAS_LIB_IMPORT_PARAMETERS_H

#include "lib/Import/Onnx.h"
#include "lib/Import/TensorReader.h"
#include "llvm/ADT/MapVector.h"

namespace onnx {
class GraphProto;
} // namespace onnx

namespace atlas::importer {

class Parameters {
public:
  /// `owner` keeps the initializers alive.
  Parameters(Graph &graph, TensorReader &reader, const ImportOptions &options,
             std::shared_ptr<const void> owner);
  Parameters(const Parameters &) = delete;
  ~Parameters() { graph.folder.constantFor = nullptr; }

  /// None unless an initializer of the main graph is to be a parameter.
  std::optional<Tensor> define(const onnx::TensorProto &weight);
  /// Call it after the last node. Refuses a pattern that has taken nothing.
  void finish(const onnx::GraphProto &body);

private:
  struct Entry {
    const onnx::TensorProto *weight;
    /// Whether a pattern has its very name.
    bool isNamed;
    /// Its first value, once that has been read.
    mlir::Value constant = {};
  };

  mlir::Value constantOf(ParameterOp parameter);

  Graph &graph;
  TensorReader &reader;
  const ImportOptions &options;
  std::shared_ptr<const void> owner;
  llvm::MapVector<ParameterOp, Entry> entries;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_PARAMETERS_H
