//===- GraphImporter.h - The walk over a model's nodes --------------------===//
//
// A node is converted by the table in Operators/, or else stands for a body: a
// function of the model's, ONNX's own definition of the operator, or a subgraph
// of an If, a Loop or a Scan. Functions are imported in place. Each has a frame
// on a stack that is kept on the heap, so that no model can overflow the real
// one.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_GRAPHIMPORTER_H
#define ATLAS_LIB_IMPORT_GRAPHIMPORTER_H

#include "lib/Frontend/CustomOps.h"
#include "lib/Import/Node.h"
#include "lib/Import/TensorReader.h"

#include <onnx/onnx_pb.h>

#include <deque>
#include <map>
#include <set>

namespace atlas::importer {

/// The version of each domain. The default domain is "".
using Opsets = llvm::StringMap<int64_t>;

class GraphImporter {
public:
  /// Refuses a model of an opset that is out of range, and lists every operator
  /// that is unsupported.
  GraphImporter(Graph &graph, TensorReader &reader,
                std::shared_ptr<const onnx::ModelProto> model,
                CustomOps customOps = {});

  /// The names of the operators that it has in some opset.
  static std::set<std::string> operators();

  /// Gives a value to an input of the model.
  void define(llvm::StringRef name, std::optional<Tensor> value);
  /// Imports the model's nodes, and returns its outputs.
  llvm::SmallVector<Tensor> run();

  /// After a refusal: the node that the import got to, in each body that it was
  /// in.
  std::vector<int> progress() const;

private:
  /// Takes a body's outputs, back in the frame that started it.
  using Continuation = std::function<void(const Tensors &)>;
  using NodeRef = std::shared_ptr<const onnx::NodeProto>;

  /// The graph in an attribute of a node, and the outputs that it must have.
  struct Subgraph {
    NodeRef node;
    llvm::StringRef attribute;
    int64_t outputs;
  };
  /// What the kinds of loop do differently: the inputs that they give the body,
  /// and their step from its outputs to LoopBuilder::finish's.
  struct LoopForm {
    std::function<Tensors()> arguments;
    std::function<std::optional<Tensors>(const Tensors &)> finish;
  };

  struct Frame {
    const google::protobuf::RepeatedPtrField<onnx::NodeProto> *nodes;
    std::vector<std::string> outputs;
    Continuation finish;
    Opsets opsets;
    /// What the nodes' attribute references stand for.
    llvm::StringMap<const onnx::AttributeProto *> attributes;
    /// Starts the name of each node, in a function of the model's.
    std::string prefix;
    /// Whether the nodes are ONNX's own, and so take their caller's name.
    bool isBuiltIn = false;
    /// Whether the frame below is in scope, as it is for a subgraph.
    bool captures = false;
    /// Keeps `nodes` and `attributes` alive.
    std::vector<std::shared_ptr<const void>> owners;

    llvm::StringMap<std::optional<Tensor>> values;
    int next = 0;
  };

  void checkOperators() const;
  const onnx::FunctionProto *findFunction(const onnx::NodeProto &node) const;

  std::optional<Tensor> lookUp(llvm::StringRef name) const;
  void defineWeights(const onnx::GraphProto &body);
  void defineOutputs(const onnx::NodeProto &node, const Tensors &outputs);

  NodeRef bindAttributes(const onnx::NodeProto &node) const;
  void importNode(const NodeRef &node);
  void importIf(const NodeRef &proto, const Node &node);
  void importLoop(const NodeRef &proto, const Node &node);
  void unrollLoop(const Subgraph &body, int64_t trips, const Tensors &initial);
  void importScan(const NodeRef &proto, const Node &node);
  void importSequenceMap(const NodeRef &proto, const Node &node);

  Frame &push(Frame frame);
  void pop();
  void enterSubgraph(const Subgraph &subgraph, const Tensors &inputs,
                     Continuation finish);
  void enterLoop(const Subgraph &body, const LoopForm &form);
  void enterFunction(const NodeRef &node, const Inputs &inputs,
                     std::shared_ptr<const onnx::FunctionProto> function,
                     const onnx::OpSchema *schema);

  Graph &graph;
  TensorReader &reader;
  std::shared_ptr<const onnx::ModelProto> model;
  CustomOps customOps;
  std::map<std::array<std::string, 3>, const onnx::FunctionProto *> functions;
  std::deque<Frame> stack;
  /// Of the model's node that is being imported.
  std::string nodeName, operatorName;
  int64_t nodesImported = 0;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_GRAPHIMPORTER_H
