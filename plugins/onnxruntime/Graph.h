//===- Graph.h - The plugin's own copy of a graph ---------------*- C++ -*-===//
//
// ONNX Runtime lends a graph for the length of one call, but a partition may be
// compiled again in any later run. Hence this copy. It follows ONNX's format,
// except that a constant belongs to the values that name it, and to no graph,
// so that nodes can be moved between graphs.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_GRAPH_H
#define ATLAS_PLUGINS_ONNXRUNTIME_GRAPH_H

#include "atlas/runtime.hpp"
#include "runtime/support/Memory.h"

#include <functional>
#include <map>
#include <variant>

namespace atlas::ort {

using runtime::Shape;

/// ONNX's number for it, which ATLAS and ONNX Runtime both use.
using ElementType = int;

/// Whether the runtime takes and returns tensors of `type`.
inline bool isRuntimeType(ElementType type) {
  return type <= ATLAS_BFLOAT16 && atlas_type_size(atlas_type(type)) != 0;
}

/// The elements of a tensor in host memory.
rt::Bytes bytesOf(const atlas_tensor &tensor);

struct Tensor {
  ElementType type;
  Shape shape;
  std::string bytes;
  /// Identifies all of the above.
  std::string digest;

  static std::string digestOf(ElementType type, const Shape &shape,
                              std::string_view bytes);
};
using TensorRef = std::shared_ptr<const Tensor>;

struct Dimension {
  /// Negative if it is open.
  int64_t extent = -1;
  /// Of an open one, and may be empty.
  std::string name;
};

struct Value {
  /// Empty for an input or an output that a node leaves out.
  std::string name;
  ElementType type = ATLAS_UNDEFINED;
  bool isSequence = false;
  /// Absent if the rank is unknown.
  std::optional<std::vector<Dimension>> shape;
  TensorRef constant;
};

struct Graph;
using GraphRef = std::shared_ptr<const Graph>;

/// The alternatives are in the order of ONNX's AttributeType.
using Attribute = std::variant<float, int64_t, std::string, TensorRef, GraphRef,
                               std::vector<float>, std::vector<int64_t>,
                               std::vector<std::string>>;

struct Node {
  std::string name, domain, type;
  std::vector<Value> inputs, outputs;
  /// What its subgraphs read from outside.
  std::vector<Value> captures;
  std::map<std::string, Attribute> attributes;
  /// Why it is left to ONNX Runtime; empty if ATLAS may take it. Of a node that
  /// was left as it was read, only the names are certain to be filled in.
  std::string obstacle;
  /// Whether a provider has taken it already.
  bool isAssigned = false;

  /// As the compiler calls it: by its name, or else by its first output's.
  const std::string &label() const;
  /// With its domain, as in "com.microsoft.Attention".
  std::string operatorName() const;
  /// Visits this node, and those of its subgraphs at any depth.
  void walk(const std::function<void(const Node &)> &visit) const;
};

struct Graph {
  std::vector<Value> inputs, outputs;
  /// In topological order.
  std::vector<Node> nodes;
  int64_t irVersion = 0;
  /// The version of each domain.
  std::map<std::string, int64_t> opsets;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_GRAPH_H
