//===- Node.cpp - An ONNX node, as a converter sees it --------------------===//

#include "lib/Import/Node.h"

#include "lib/Import/ContribSchemas.h"
#include "lib/Import/Sequence.h"
#include "lib/Import/TensorReader.h"

#include <onnx/defs/schema.h>

using llvm::StringRef;
using onnx::AttributeProto;
using onnx::OpSchema;

namespace atlas::importer {

void Node::verify() const {
  require(std::ssize(operands) <= schema.max_input(),
          "it has {0} inputs, but takes at most {1}", operands.size(),
          schema.max_input());
  auto isNamed = [&](int64_t index) {
    return wantsOutput(static_cast<int>(index));
  };
  require(outputCount() >= schema.min_output() &&
              llvm::none_of(range(schema.max_output(), outputCount()), isNamed),
          "it cannot have {0} outputs", outputCount());
  verifyInputs();
  verifyAttributes();
}

void Node::verifyInputs() const {
  const std::vector<OpSchema::FormalParameter> &formals = schema.inputs();
  llvm::StringMap<std::string> boundTypes;
  for (size_t i = 0; i < std::max(formals.size(), operands.size()); ++i) {
    const auto &formal = formals[std::min(i, formals.size() - 1)];
    std::optional<Tensor> operand = optionalInput(i);
    if (!operand) {
      require(formal.GetOption() == OpSchema::Optional ||
                  (i >= operands.size() &&
                   formal.GetOption() == OpSchema::Variadic &&
                   formal.GetMinArity() == 0),
              "its input '{0}' is missing", formal.GetName());
      continue;
    }
    std::string type = typeName(operand->element());
    std::string spelling = "tensor(" + type + ")";
    if (std::optional<Sequence> sequence = Sequence::of(*operand))
      type = spelling = sequence->typeSpelling();
    // A Loop's optional variable is a plain value once the body has set it.
    std::string optional = "optional(" + spelling + ")";
    auto isType = [&](onnx::DataType allowed) {
      return *allowed == spelling || *allowed == optional;
    };
    require(llvm::any_of(formal.GetTypes(), isType),
            "its input '{0}' cannot be of {1}", formal.GetName(), type);
    auto bound = boundTypes.try_emplace(formal.GetTypeStr(), type).first;
    require(bound->second == type || !formal.GetIsHomogeneous(),
            "its inputs must share a type, but are of {0} and {1}",
            bound->second, type);
  }
}

void Node::verifyAttributes() const {
  for (const AttributeProto &given : proto.attribute()) {
    // ONNX sets such names aside for tools' own notes.
    if (given.name().starts_with("__"))
      continue;
    auto declared = schema.attributes().find(given.name());
    require(declared != schema.attributes().end(),
            "it has no attribute '{0}' in this opset", given.name());
    require(given.type() == declared->second.type,
            "its attribute '{0}' must be of type {1}", given.name(),
            StringRef(AttributeProto::AttributeType_Name(declared->second.type))
                .lower());
    require(allowsValue(schema, given),
            "only the default of its attribute '{0}' is supported",
            given.name());
  }
  for (const auto &[name, declared] : schema.attributes())
    require(!declared.required || has(name), "its attribute '{0}' is missing",
            name);
}

int Node::version() const { return schema.since_version(); }

Tensor Node::input(size_t index) const {
  std::optional<Tensor> operand = optionalInput(index);
  require(operand.has_value(), "its input {0} is missing", index);
  return *operand;
}

std::optional<Tensor> Node::optionalInput(size_t index) const {
  return index < operands.size() ? operands[index] : std::nullopt;
}

Tensors Node::inputs(size_t first) const {
  return llvm::map_to_vector(llvm::seq(first, std::max(first, operands.size())),
                             [&](size_t index) { return input(index); });
}

int64_t Node::outputCount() const { return proto.output_size(); }

bool Node::wantsOutput(int index) const {
  return index < outputCount() && !proto.output(index).empty();
}

const AttributeProto *Node::find(StringRef name) const {
  for (const AttributeProto &given : proto.attribute())
    if (given.name() == name)
      return &given;
  return nullptr;
}

const AttributeProto &Node::attribute(StringRef name) const {
  if (const AttributeProto *given = find(name))
    return *given;
  auto declared = schema.attributes().find(name.str());
  return declared == schema.attributes().end()
             ? AttributeProto::default_instance()
             : declared->second.default_value;
}

bool Node::has(StringRef name) const { return find(name) != nullptr; }
int64_t Node::integer(StringRef name) const { return attribute(name).i(); }

double Node::real(StringRef name) const {
  const onnx::AttributeProto &number = attribute(name);
  return number.type() == AttributeProto::INT ? static_cast<double>(number.i())
                                              : number.f();
}

StringRef Node::text(StringRef name) const { return attribute(name).s(); }

Integers Node::integers(StringRef name) const {
  return llvm::to_vector<4>(attribute(name).ints());
}

Reals Node::reals(StringRef name) const {
  return llvm::to_vector_of<double, 4>(attribute(name).floats());
}

llvm::SmallVector<StringRef> Node::texts(StringRef name) const {
  return llvm::to_vector_of<StringRef>(attribute(name).strings());
}

Tensor Node::tensor(StringRef name) const {
  // The node may be a short-lived copy, so its bytes can't be borrowed.
  return reader.copy(attribute(name).t(), outputCount() ? proto.output(0) : "");
}

mlir::Type Node::elementType(StringRef name) const {
  return importType(graph.builder, integer(name), "its result");
}

std::pair<mlir::Type, bool> Node::valueType(StringRef name) const {
  const onnx::TypeProto &type = attribute(name).tp();
  const onnx::TypeProto &tensor =
      type.has_sequence_type() ? type.sequence_type().elem_type() : type;
  return {
      importType(graph.builder, tensor.tensor_type().elem_type(), "its result"),
      type.has_sequence_type()};
}

StringRef Node::choice(StringRef name,
                       llvm::ArrayRef<StringRef> allowed) const {
  StringRef value = text(name);
  if (value.empty())
    return allowed.front();
  require(llvm::is_contained(allowed, value),
          "its {0} is '{1}', which is not one of: {2}", name, value,
          llvm::join(allowed, ", "));
  return value;
}

Shape Node::sizeList(StringRef name, size_t index) const {
  if (std::optional<Tensor> operand = optionalInput(index))
    return operand->asSizes(("the input '" + name + "'").str());
  return llvm::to_vector_of<Expr, 4>(integers(name));
}

Integers Node::integerList(StringRef name, size_t index) const {
  if (std::optional<Tensor> operand = optionalInput(index))
    return operand->asIntegers(("the input '" + name + "'").str());
  return integers(name);
}

} // namespace atlas::importer
