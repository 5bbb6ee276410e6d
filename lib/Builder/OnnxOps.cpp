//===- OnnxOps.cpp - ONNX's operators, called by name ---------------------===//
//
// A call becomes a model of one node, which is imported into the graph. An
// option sets the attribute of its name, or else becomes a constant for the
// input of its name, as Reshape's `shape` does.
//
//===----------------------------------------------------------------------===//

#include "lib/Builder/Builder.h"
#include "lib/Frontend/Text.h"
#include "lib/Import/GraphImporter.h"

#include <onnx/defs/schema.h>

using namespace mlir;
using onnx::AttributeProto;
using onnx::OpSchema;

namespace atlas::builder {

constexpr int opset = 27;
/// The option that asks for more results than an operator must have.
constexpr llvm::StringLiteral outputsOption = "outputs";

static void setAttribute(AttributeProto &attribute, Builder &builder,
                         const Call &call) {
  const std::string &name = attribute.name();
  switch (attribute.type()) {
  case AttributeProto::INT:
    if (Type type =
            importer::findNumpyType(builder.graph.builder, call.text(name)))
      return attribute.set_i(importer::exportType(type));
    return attribute.set_i(call.integer(name, INT64_MIN, INT64_MAX));
  case AttributeProto::FLOAT:
    return attribute.set_f(static_cast<float>(call.real(name)));
  case AttributeProto::STRING:
    return attribute.set_s(call.text(name));
  case AttributeProto::INTS:
    for (int64_t value : call.integers(name))
      attribute.add_ints(value);
    return;
  case AttributeProto::FLOATS:
    for (double value : call.reals(name))
      attribute.add_floats(static_cast<float>(value));
    return;
  case AttributeProto::STRINGS:
    for (const std::string &value : call.items(name))
      attribute.add_strings(value);
    return;
  default:
    refuse("its attribute '{0}' is a tensor or a graph, which no option can be",
           name);
  }
}

/// The type of an input of the same kind if there is one, else int64 if that is
/// allowed, else float32.
static Type typeOfInput(Builder &builder, const OpSchema &schema,
                        const OpSchema::FormalParameter &formal,
                        const OptionalValues &inputs) {
  for (auto [other, input] : llvm::zip(schema.inputs(), inputs))
    if (input && other.GetTypeStr() == formal.GetTypeStr())
      return input->element();
  if (llvm::any_of(formal.GetTypes(), [](onnx::DataType type) {
        return *type == "tensor(int64)";
      }))
    return builder.graph.builder.getI64Type();
  return builder.graph.builder.getF32Type();
}

static Value constantInput(Builder &builder, const Call &call, StringRef name,
                           Type element) {
  if (!call.isList(name))
    return parseScalar(builder, element, call.text(name));
  if (!element.isInteger())
    return builder.graph.vector(element, call.reals(name));
  Shape sizes = call.sizes(name);
  builder.checkDimensions(sizes);
  return builder.graph.sizes(sizes).cast(element);
}

static void applyOption(Builder &builder, const Call &call,
                        const std::string &name, const OpSchema &schema,
                        onnx::NodeProto &node, OptionalValues &inputs) {
  if (auto declared = schema.attributes().find(name);
      declared != schema.attributes().end()) {
    AttributeProto &attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(declared->second.type);
    return setAttribute(attribute, builder, call);
  }
  auto known = llvm::to_vector(llvm::make_first_range(schema.attributes()));
  for (auto [position, formal] : llvm::enumerate(schema.inputs())) {
    known.push_back(formal.GetName());
    if (formal.GetName() != name)
      continue;
    inputs.resize(std::max(inputs.size(), position + 1));
    require(!inputs[position], "its input '{0}' is given twice", name);
    inputs[position] = constantInput(
        builder, call, name, typeOfInput(builder, schema, formal, inputs));
    return;
  }
  llvm::sort(known);
  refuse("it has no option '{0}'; it has {1}", name, llvm::join(known, ", "));
}

Values applyOnnx(Builder &builder, const Call &call, OptionalValues inputs) {
  constexpr int64_t maxOutputs = 4096;
  const OpSchema *schema = onnx::OpSchemaRegistry::Schema(call.op, opset);
  require(schema != nullptr,
          "this is no ONNX operator, custom op or op of the builder's");
  auto model = std::make_shared<onnx::ModelProto>();
  model->add_opset_import()->set_version(opset);
  onnx::NodeProto &node = *model->mutable_graph()->add_node();
  node.set_op_type(call.op);
  node.set_name(builder.site);
  for (const std::string &name : llvm::make_first_range(call.options))
    if (name != outputsOption)
      applyOption(builder, call, name, *schema, node, inputs);
  for (auto [position, input] : llvm::enumerate(inputs))
    node.add_input(input ? "input" + std::to_string(position) : "");
  for (int64_t position : llvm::seq(call.integer(
           outputsOption, 1, maxOutputs, std::max(schema->min_output(), 1)))) {
    node.add_output("output" + std::to_string(position));
    model->mutable_graph()->add_output()->set_name(*node.output().rbegin());
  }

  importer::TensorReader reader(builder.graph, builder.files, {});
  importer::GraphImporter importer(builder.graph, reader, model);
  for (auto [name, input] : llvm::zip_equal(node.input(), inputs))
    if (input)
      importer.define(name, input);
  std::vector<importer::Port> results = importer.run();
  require(std::ssize(results) == node.output_size(),
          "its results must be tensors, each of one rank");
  return llvm::map_to_vector(results, std::mem_fn(&importer::Port::tensor));
}

} // namespace atlas::builder
