//===- GraphReader.h - Copies ONNX Runtime's graphs -------------*- C++ -*-===//
//
// ONNX Runtime offers a model's graphs from the inside out, and fuses what is
// claimed in each before it offers the next. So by the time that an If is
// offered, its branches hold fused nodes. The reader puts back the nodes that
// each of those stands for, and the If can be taken whole. If it is not taken,
// its branches still run in ATLAS.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_GRAPHREADER_H
#define ATLAS_PLUGINS_ONNXRUNTIME_GRAPHREADER_H

#include "plugins/onnxruntime/Graph.h"
#include "plugins/onnxruntime/Host.h"

#include <set>

namespace atlas::ort {

/// Whether `graph` is the model's own, and no node's subgraph.
bool isMainGraph(Ort::ConstGraph graph);

/// Serves all the graphs of one model, which share their constants.
class GraphReader {
public:
  /// `operators` are those that the compiler has.
  explicit GraphReader(std::set<std::string> operators)
      : operators(std::move(operators)) {}

  /// A node for each of the graph's, in the same order. Those with an operator,
  /// a type or an attribute that ATLAS lacks have an obstacle.
  Graph read(Ort::ConstGraph graph);

  /// Remembers what the fused nodes of the operator `type` stand for.
  void noteFusion(const std::string &type, GraphRef partition);

private:
  Node readNode(Ort::ConstNode source);
  void readOperands(Ort::ConstNode source, Node &node);
  void readAttributes(Ort::ConstNode source, Node &node);
  GraphRef readSubgraph(Ort::ConstGraph source, const Node &parent);
  std::vector<Value> readValues(const std::vector<Ort::ConstValueInfo> &infos);
  TensorRef readConstant(Ort::ConstValueInfo info);
  TensorRef readTensor(Ort::ConstValue value);

  std::set<std::string> operators;
  std::map<std::string, GraphRef> fusions;
  /// By their digests.
  std::map<std::string, std::weak_ptr<const Tensor>> tensors;
  /// Of the call of read() that is under way.
  std::map<const OrtValueInfo *, TensorRef> constants;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_GRAPHREADER_H
