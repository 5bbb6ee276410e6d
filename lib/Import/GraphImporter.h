//===- GraphImporter.h - The walk over a model's nodes --------------------===//
//
// A node is converted by the table in Operators/, or else stands for a body: a
// function of the model's, ONNX's own definition of the operator, or a subgraph
// of an If, a Loop or a Scan. Functions are imported in place. Each body has a
// frame, and a limit on their nesting keeps the recursion shallow.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_GRAPHIMPORTER_H
#define ATLAS_LIB_IMPORT_GRAPHIMPORTER_H

#include "lib/Frontend/CustomOps.h"
#include "lib/Import/Forks.h"
#include "lib/Import/Node.h"
#include "lib/Import/Ports.h"
#include "lib/Import/TensorReader.h"

#include <onnx/onnx_pb.h>

#include <deque>
#include <map>
#include <set>

namespace atlas::importer {

class Parameters;

/// The version of each domain. The default domain is "".
using Opsets = llvm::StringMap<int64_t>;

class GraphImporter {
public:
  /// Refuses a model of an opset that is out of range, and lists every operator
  /// that is unsupported.
  GraphImporter(Graph &graph, TensorReader &reader,
                std::shared_ptr<const onnx::ModelProto> model,
                CustomOps customOps = {}, Parameters *parameters = nullptr);

  /// The names of the operators that it has in some opset.
  static std::set<std::string> operators();

  /// Gives a value to an input of the model.
  void define(llvm::StringRef name, std::optional<Tensor> value);
  /// Imports the model's nodes, and returns its outputs.
  std::vector<Port> run();

  /// After a refusal: the node that the import got to, in each body that it was
  /// in.
  std::vector<int> progress() const { return refusedAt; }

private:
  struct Frame {
    Opsets opsets;
    /// What the nodes' attribute references stand for.
    llvm::StringMap<const onnx::AttributeProto *> attributes;
    /// Starts the name of each node, in a function of the model's.
    std::string prefix;
    /// Whether the nodes are ONNX's own, and so take their caller's name.
    bool isBuiltIn = false;
    /// Whether the frame below is in scope, as it is for a subgraph.
    bool captures = false;
    /// Of the model's node that is being imported.
    std::string nodeName, operatorName;

    Values values;
    /// How many nodes have been started.
    int started = 0;
  };
  using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

  void checkOperators() const;
  const onnx::FunctionProto *findFunction(const onnx::NodeProto &node) const;

  std::optional<Tensor> lookUp(llvm::StringRef name) const;
  Tensors lookUpOutputs(llvm::ArrayRef<llvm::StringRef> names) const;
  void defineWeights(const onnx::GraphProto &body);

  NodeRef bindAttributes(const onnx::NodeProto &node) const;
  void enterNode(const onnx::NodeProto &node);
  Cases importNode(const onnx::NodeProto &proto);
  Cases importOperator(const onnx::NodeProto &proto, const Node &node,
                       const onnx::OpSchema &schema, const Inputs &inputs);
  Cases importIf(const onnx::NodeProto &proto, const Node &node);
  Cases importLoop(const onnx::NodeProto &proto, const Node &node);
  Cases importScan(const onnx::NodeProto &proto, const Node &node);
  Cases importSequenceMap(const onnx::NodeProto &proto, const Node &node);

  /// Makes a NodeRefusal of any other Refusal from `action`. Only one about
  /// operands can be a misfit.
  enum class Subject : uint8_t { Model, Operands };
  Cases blaming(Subject subject, llvm::function_ref<Cases()> action);

  Cases inFrame(Frame frame, llvm::function_ref<Cases()> action);
  /// Imports `nodes` into the top frame, and lets `finish` gather the outputs.
  Cases importNodes(const Nodes &nodes, llvm::ArrayRef<llvm::StringRef> outputs,
                    llvm::function_ref<Cases(Forks &)> finish);
  Cases importBody(const Nodes &nodes, llvm::ArrayRef<llvm::StringRef> outputs);
  /// The graph in an attribute of `node`, which must have that many `outputs`.
  Cases importSubgraph(const onnx::NodeProto &node, llvm::StringRef attribute,
                       const Tensors &inputs, int64_t outputs);
  Cases importFunction(const onnx::NodeProto &node, const Inputs &inputs,
                       const onnx::FunctionProto &function,
                       const onnx::OpSchema *schema);

  Graph &graph;
  TensorReader &reader;
  std::shared_ptr<const onnx::ModelProto> model;
  CustomOps customOps;
  Parameters *parameters;
  std::map<std::array<std::string, 3>, const onnx::FunctionProto *> functions;
  std::deque<Frame> stack;
  int64_t nodesImported = 0;
  /// What the builder last reported. It lacks the context of a Refusal.
  std::string builderError;
  std::vector<int> refusedAt;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_GRAPHIMPORTER_H
