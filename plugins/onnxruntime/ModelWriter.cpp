//===- ModelWriter.cpp - Writes a partition as an ONNX model --------------===//

#include "plugins/onnxruntime/ModelWriter.h"

#include "runtime/support/Hash.h"

#include <algorithm>

namespace atlas::ort {
namespace {

/// The numbers of the fields in onnx.proto, by message.
// clang-format off
namespace model { enum { IrVersion = 1, Body = 7, Opset = 8 }; }
namespace opset { enum { Domain = 1, Version = 2 }; }
namespace graph { enum { Nodes = 1, Name = 2, Initializer = 5, Input = 11, Output = 12 }; }
namespace node { enum { Input = 1, Output = 2, Name = 3, Type = 4, Attributes = 5, Domain = 7 }; }
namespace attribute { enum { Name = 1, FirstValue = 2, Type = 20 }; }
namespace tensor { enum { Extent = 1, Type = 2, Name = 8, RawData = 9, ExternalData = 13, Location = 14 }; }
namespace entry { enum { Key = 1, Text = 2 }; }
namespace value { enum { Name = 1, Type = 2 }; }
namespace type { enum { OfTensor = 1, OfSequence = 4, Element = 1, Extents = 2 }; }
namespace shape { enum { Axis = 1, Extent = 1, Name = 2 }; }
// clang-format on

/// Smaller constants stay in the model, where shape inference can read them.
constexpr size_t minExternalBytes = 1024;
/// The first in which an initializer need not be an input too.
constexpr int64_t minIrVersion = 4;

/// A message in protobuf's wire format.
class Message {
public:
  Message &add(int field, std::integral auto number) {
    varint(field << 3 | Varint);
    varint(static_cast<int64_t>(number));
    return *this;
  }
  Message &add(int field, float number) {
    varint(field << 3 | Fixed32);
    bytes += rt::asText(rt::bytesOf(number));
    return *this;
  }
  Message &add(int field, std::string_view text) {
    varint(field << 3 | Delimited);
    varint(text.size());
    bytes += text;
    return *this;
  }
  Message &add(int field, const Message &inner) {
    return add(field, inner.bytes);
  }
  template <typename T>
  Message &add(int field, const std::vector<T> &elements) {
    for (const T &element : elements)
      add(field, element);
    return *this;
  }

  std::string bytes;

private:
  enum WireType { Varint = 0, Delimited = 2, Fixed32 = 5 };

  void varint(uint64_t number) {
    for (; number >= 0x80; number >>= 7)
      bytes += static_cast<char>(number | 0x80);
    bytes += static_cast<char>(number);
  }
};

/// Every constant goes into the main graph, once, under a name of its own.
class Writer {
public:
  OnnxModel write(const Graph &partition, std::span<const Value> inputs);

private:
  void addInitializer(const std::string &name, const TensorRef &constant);
  const std::string &nameOf(const Value &operand);
  Message writeAttribute(const std::string &name, const Attribute &contents);
  Message writeNode(const Node &source);
  Message writeSubgraph(const Graph &source);

  OnnxModel result;
  std::vector<Message> initializers;
  std::map<const Tensor *, std::string> constantNames;
  uint64_t externalBytes = 0;
};

} // namespace

static Message describeTensor(const Tensor &source) {
  return Message()
      .add(tensor::Extent, source.shape)
      .add(tensor::Type, source.type);
}

static Message declare(const Value &source) {
  Message tensorType = Message().add(type::Element, source.type);
  if (source.shape) {
    Message axes;
    for (const Dimension &axis : *source.shape) {
      Message dimension;
      if (axis.extent >= 0)
        dimension.add(shape::Extent, axis.extent);
      else if (!axis.name.empty())
        dimension.add(shape::Name, axis.name);
      axes.add(shape::Axis, dimension);
    }
    tensorType.add(type::Extents, axes);
  }
  Message whole = Message().add(type::OfTensor, tensorType);
  if (source.isSequence)
    whole =
        Message().add(type::OfSequence, Message().add(type::Element, whole));
  return Message().add(value::Name, source.name).add(value::Type, whole);
}

void Writer::addInitializer(const std::string &name,
                            const TensorRef &constant) {
  Message &proto = initializers.emplace_back(describeTensor(*constant));
  proto.add(tensor::Name, name);
  size_t size = constant->bytes.size();
  if (size < minExternalBytes) {
    proto.add(tensor::RawData, constant->bytes);
    return;
  }
  auto describe = [&](const char *key, const std::string &text) {
    proto.add(tensor::ExternalData,
              Message().add(entry::Key, key).add(entry::Text, text));
  };
  describe("location", "weights");
  describe("offset", std::to_string(externalBytes));
  describe("length", std::to_string(size));
  proto.add(tensor::Location, /*EXTERNAL*/ 1);
  externalBytes += size;
  result.weights.emplace_back(name, constant);
}

const std::string &Writer::nameOf(const Value &operand) {
  if (!operand.constant)
    return operand.name;
  auto [known, isNew] = constantNames.try_emplace(operand.constant.get());
  if (isNew) {
    known->second = rt::concat(operand.name, "@", constantNames.size());
    addInitializer(known->second, operand.constant);
  }
  return known->second;
}

Message Writer::writeAttribute(const std::string &name,
                               const Attribute &contents) {
  // Attribute's alternatives are in the order of ONNX's types and fields.
  int kind = static_cast<int>(contents.index());
  int field = attribute::FirstValue + kind;
  Message proto =
      Message().add(attribute::Name, name).add(attribute::Type, kind + 1);
  std::visit(
      [&]<typename T>(const T &held) {
        if constexpr (std::same_as<T, TensorRef>)
          proto.add(field,
                    describeTensor(*held).add(tensor::RawData, held->bytes));
        else if constexpr (std::same_as<T, GraphRef>)
          proto.add(field, writeSubgraph(*held));
        else
          proto.add(field, held);
      },
      contents);
  return proto;
}

Message Writer::writeNode(const Node &source) {
  Message proto;
  for (const Value &input : source.inputs)
    proto.add(node::Input, nameOf(input));
  for (const Value &output : source.outputs)
    proto.add(node::Output, output.name);
  proto.add(node::Name, source.name)
      .add(node::Type, source.type)
      .add(node::Domain, source.domain);
  for (const auto &[name, contents] : source.attributes)
    proto.add(node::Attributes, writeAttribute(name, contents));
  return proto;
}

Message Writer::writeSubgraph(const Graph &source) {
  Message proto = Message().add(graph::Name, "subgraph");
  for (const Value &input : source.inputs)
    proto.add(graph::Input, declare(input));
  for (const Node &inner : source.nodes)
    proto.add(graph::Nodes, writeNode(inner));
  for (Value output : source.outputs) {
    // A subgraph may not return a value of an outer graph's.
    if (output.constant) {
      Node copy{.type = "Identity", .inputs = {output}};
      output.name = rt::concat(output.name, "@output", proto.bytes.size());
      copy.outputs = {output};
      proto.add(graph::Nodes, writeNode(copy));
    }
    proto.add(graph::Output, declare(output));
  }
  return proto;
}

OnnxModel Writer::write(const Graph &partition, std::span<const Value> inputs) {
  Message body = Message().add(graph::Name, "partition");
  for (const Value &input : inputs) {
    if (input.constant)
      addInitializer(input.name, input.constant);
    else
      body.add(graph::Input, declare(input));
  }
  std::map<std::string, int64_t> opsets{{"", partition.opsets.at("")}};
  for (const Node &outer : partition.nodes) {
    body.add(graph::Nodes, writeNode(outer));
    outer.walk([&](const Node &used) {
      opsets[used.domain] = partition.opsets.at(used.domain);
    });
  }
  for (const Value &output : partition.outputs)
    body.add(graph::Output, declare({output.name, output.type}));
  body.add(graph::Initializer, initializers);

  Message proto;
  proto.add(model::IrVersion, std::max(partition.irVersion, minIrVersion))
      .add(model::Body, body);
  for (const auto &[domain, version] : opsets)
    proto.add(
        model::Opset,
        Message().add(opset::Domain, domain).add(opset::Version, version));
  result.proto = std::move(proto.bytes);
  return std::move(result);
}

OnnxModel writeModel(const Graph &partition, std::span<const Value> inputs) {
  return Writer().write(partition, inputs);
}

std::string OnnxModel::digest() const {
  std::vector<std::string_view> fields{proto};
  for (const auto &weight : weights)
    fields.push_back(weight.second->digest);
  return rt::digest(fields);
}

} // namespace atlas::ort
