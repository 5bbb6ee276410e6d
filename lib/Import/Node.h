//===- Node.h - An ONNX node, as a converter sees it ----------------------===//
//
// By the time a converter runs, the node has been checked against ONNX's schema
// for its opset: the inputs that must be there are, their types are allowed,
// and so are the attributes. Shapes and values are the converter's to check.
//
// This header keeps protobuf out of the converters.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_NODE_H
#define ATLAS_LIB_IMPORT_NODE_H

#include "lib/Frontend/Tensor.h"

namespace onnx {
class AttributeProto;
class NodeProto;
class OpSchema;
} // namespace onnx

namespace atlas::importer {

class TensorReader;

/// Optional inputs that a node leaves out are empty.
using Inputs = llvm::SmallVector<std::optional<Tensor>, 4>;

class Node {
public:
  Node(Graph &graph, TensorReader &reader, const onnx::NodeProto &proto,
       const onnx::OpSchema &schema, Inputs inputs)
      : graph(graph), reader(reader), proto(proto), schema(schema),
        operands(std::move(inputs)) {}

  /// Refuses a node that doesn't fit its schema.
  void verify() const;

  /// The same attributes and outputs with other inputs, for the converter of
  /// another operator.
  Node withInputs(Inputs inputs) const {
    return {graph, reader, proto, schema, std::move(inputs)};
  }

  /// The opset that last changed the operator, as far as the model's reaches.
  int version() const;

  Tensor input(size_t index) const;
  std::optional<Tensor> optionalInput(size_t index) const;
  /// The inputs from `first` on.
  Tensors inputs(size_t first = 0) const;
  int64_t outputCount() const;
  /// Whether the model names this output.
  bool wantsOutput(int index) const;

  /// Whether the model gives this attribute.
  bool has(llvm::StringRef name) const;
  /// An attribute that is left out has the schema's default, if there is one,
  /// and is otherwise zero or empty.
  int64_t integer(llvm::StringRef name) const;
  double real(llvm::StringRef name) const;
  llvm::StringRef text(llvm::StringRef name) const;
  Integers integers(llvm::StringRef name) const;
  Reals reals(llvm::StringRef name) const;
  llvm::SmallVector<llvm::StringRef> texts(llvm::StringRef name) const;
  Tensor tensor(llvm::StringRef name) const;
  /// An attribute that holds a TensorProto.DataType.
  mlir::Type elementType(llvm::StringRef name) const;
  /// An attribute that holds the type of a tensor or of a sequence: its element
  /// type, and whether it is the latter.
  std::pair<mlir::Type, bool> valueType(llvm::StringRef name) const;
  /// A string attribute that must be one of `allowed`; if empty, the first.
  llvm::StringRef choice(llvm::StringRef name,
                         llvm::ArrayRef<llvm::StringRef> allowed) const;

  /// A list that is an attribute in early opsets, and input `index` in later
  /// ones. It is empty if there is neither.
  Shape sizeList(llvm::StringRef name, size_t index) const;
  Integers integerList(llvm::StringRef name, size_t index) const;

  Graph &graph;

private:
  const onnx::AttributeProto *find(llvm::StringRef name) const;
  const onnx::AttributeProto &attribute(llvm::StringRef name) const;
  void verifyInputs() const;
  void verifyAttributes() const;

  TensorReader &reader;
  const onnx::NodeProto &proto;
  const onnx::OpSchema &schema;
  Inputs operands;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_NODE_H
