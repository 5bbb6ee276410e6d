//===- GraphReader.cpp - Copies ONNX Runtime's graphs ---------------------===//

#include "plugins/onnxruntime/GraphReader.h"

#include <algorithm>
#include <ranges>

namespace atlas::ort {

/// Ends the reading of a node, with the reason for leaving it.
template <typename... Parts>
[[noreturn]] static void leave(const Parts &...reason) {
  fail(ORT_NOT_IMPLEMENTED, reason...);
}

static bool readsOuterScope(Ort::ConstNode node) {
  auto isOuter = [](Ort::ConstValueInfo value) {
    return value && value.IsFromOuterScope();
  };
  return std::ranges::any_of(node.GetInputs(), isOuter) ||
         std::ranges::any_of(node.GetImplicitInputs(), isOuter);
}

bool isMainGraph(Ort::ConstGraph graph) {
  // ONNX Runtime 1.23 gives no graph a parent, so other signs count too.
  Ort::AllocatorWithDefaultOptions allocator;
  return !graph.GetParentNode() &&
         graph.GetName() ==
             graph.GetModelMetadata().GetGraphNameAllocated(allocator).get() &&
         std::ranges::none_of(graph.GetNodes(), readsOuterScope);
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

static void checkElementType(ElementType type, const std::string &what) {
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
    leave(what, " holds strings");
  if (!isRuntimeType(type) && type != ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4 &&
      type != ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4)
    leave(what, " has ONNX's element type ", type, ", which ATLAS lacks");
}

static std::vector<Dimension>
readDimensions(Ort::ConstTensorTypeAndShapeInfo info) {
  std::vector<const char *> names = info.GetSymbolicDimensions();
  std::vector<Dimension> dimensions;
  for (int64_t extent : info.GetShape())
    dimensions.push_back({extent, extent < 0 ? names[dimensions.size()] : ""});
  return dimensions;
}

static void readType(Ort::ConstTypeInfo type, Value &value) {
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE && !value.isSequence) {
    value.isSequence = true;
    Ort::TypeInfo member = type.GetSequenceTypeInfo().GetSequenceElementType();
    return readType(member.GetConst(), value);
  }
  if (type.GetONNXType() != ONNX_TYPE_TENSOR)
    leave("'", value.name, "' is neither a tensor nor a sequence of them");
  Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
  value.type = tensor.GetElementType();
  checkElementType(value.type, concat("'", value.name, "'"));
  if (Host::marksUnknownRanks() ? tensor.HasShape()
                                : tensor.GetDimensionsCount() != 0)
    value.shape = readDimensions(tensor);
}

TensorRef GraphReader::readTensor(Ort::ConstValue value) {
  Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  ElementType type = info.GetElementType();
  checkElementType(type, "a constant");
  std::string_view bytes(static_cast<const char *>(value.GetTensorRawData()),
                         value.GetTensorSizeInBytes());
  std::string digest = Tensor::digestOf(type, info.GetShape(), bytes);
  TensorRef tensor = tensors[digest].lock();
  if (!tensor)
    tensors[digest] = tensor = std::make_shared<Tensor>(
        Tensor{type, info.GetShape(), std::string(bytes), digest});
  return tensor;
}

TensorRef GraphReader::readConstant(Ort::ConstValueInfo info) {
  TensorRef &tensor = constants[info];
  if (!tensor) {
    Ort::ConstValue value;
    Ort::ThrowOnError(info.GetInitializer(value));
    tensor = readTensor(value);
  }
  return tensor;
}

std::vector<Value>
GraphReader::readValues(const std::vector<Ort::ConstValueInfo> &infos) {
  std::vector<Value> values;
  for (Ort::ConstValueInfo info : infos) {
    Value &value = values.emplace_back();
    if (!info)
      continue;
    value.name = info.GetName();
    readType(info.TypeInfo(), value);
    if (info.IsConstantInitializer())
      value.constant = readConstant(info);
  }
  return values;
}

static std::vector<Value>
readNames(const std::vector<Ort::ConstValueInfo> &infos) {
  std::vector<Value> values;
  for (Ort::ConstValueInfo info : infos)
    values.push_back({info ? info.GetName() : ""});
  return values;
}

//===----------------------------------------------------------------------===//
// Nodes
//===----------------------------------------------------------------------===//

template <typename T>
static T readScalar(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <typename T>
static std::vector<T> readList(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

void GraphReader::readAttributes(Ort::ConstNode source, Node &node) {
  for (const Ort::AttrNameSubgraph &subgraph : source.GetSubgraphs())
    node.attributes[subgraph.attr_name] =
        readSubgraph(subgraph.sub_graph, node);
  for (Ort::ConstOpAttr attribute : source.GetAttributes()) {
    Attribute &value = node.attributes[attribute.GetName()];
    switch (attribute.GetType()) {
    case ORT_OP_ATTR_FLOAT:
      value = readScalar<float>(attribute);
      break;
    case ORT_OP_ATTR_INT:
      value = readScalar<int64_t>(attribute);
      break;
    case ORT_OP_ATTR_STRING:
      value = readScalar<std::string>(attribute);
      break;
    case ORT_OP_ATTR_FLOATS:
      value = readList<float>(attribute);
      break;
    case ORT_OP_ATTR_INTS:
      value = readList<int64_t>(attribute);
      break;
    case ORT_OP_ATTR_STRINGS:
      value = readList<std::string>(attribute);
      break;
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      value = readTensor(tensor.GetConst());
      break;
    }
    case ORT_OP_ATTR_GRAPH:
      break;
    default:
      leave("ONNX Runtime can't show its attribute '", attribute.GetName(),
            "'");
    }
  }
}

void GraphReader::readOperands(Ort::ConstNode source, Node &node) {
  node.outputs = readValues(source.GetOutputs());
  node.inputs = readValues(source.GetInputs());
  node.captures = readValues(source.GetImplicitInputs());
}

Node GraphReader::readNode(Ort::ConstNode source) {
  Node node{source.GetName(),
            source.GetDomain(),
            source.GetOperatorType(),
            readNames(source.GetInputs()),
            readNames(source.GetOutputs()),
            readNames(source.GetImplicitInputs())};
  try {
    std::string owner = source.GetEpName();
    node.isAssigned = !owner.empty();
    if (node.isAssigned)
      leave(owner, " has it");
    if (!operators.contains(node.operatorName()))
      leave("ATLAS lacks this operator");
    readOperands(source, node);
    readAttributes(source, node);
  } catch (const Ort::Exception &error) {
    node.obstacle = error.what();
    node.attributes.clear();
  }
  return node;
}

//===----------------------------------------------------------------------===//
// Graphs
//===----------------------------------------------------------------------===//

GraphRef GraphReader::readSubgraph(Ort::ConstGraph source, const Node &parent) {
  auto graph = std::make_shared<Graph>();
  graph->inputs = readValues(source.GetInputs());
  // Old models list a subgraph's constants among its inputs.
  std::erase_if(graph->inputs, std::mem_fn(&Value::constant));
  graph->outputs = readValues(source.GetOutputs());
  // ONNX Runtime needs ranks for a loop's counter and its condition.
  for (Value &input : graph->inputs | std::views::take(2))
    if (parent.type == "Loop" && !input.shape)
      input.shape.emplace();

  for (Ort::ConstNode node : source.GetNodes()) {
    if (auto fused = fusions.find(node.GetOperatorType());
        fused != fusions.end()) {
      std::ranges::copy(fused->second->nodes, std::back_inserter(graph->nodes));
      continue;
    }
    const Node &inner = graph->nodes.emplace_back(readNode(node));
    if (!inner.obstacle.empty())
      leave("it holds the node '", inner.label(), "' (", inner.operatorName(),
            "): ", inner.obstacle);
  }
  return graph;
}

Graph GraphReader::read(Ort::ConstGraph source) {
  Graph graph;
  graph.outputs = readNames(source.GetOutputs());
  for (Ort::ConstNode node : source.GetNodes())
    graph.nodes.push_back(readNode(node));
  graph.irVersion = source.GetOnnxIRVersion();
  for (const Ort::OperatorSet &opset : source.GetOperatorSets())
    graph.opsets[opset.domain] = opset.version;
  constants.clear();
  return graph;
}

void GraphReader::noteFusion(const std::string &type, GraphRef partition) {
  fusions[type] = std::move(partition);
}

} // namespace atlas::ort
