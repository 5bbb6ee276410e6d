//===- Ports.cpp - Inputs and outputs that are not plain tensors ----------===//

#include "lib/Import/Ports.h"

#include "lib/Frontend/Agreement.h"
#include "lib/Import/Sequence.h"
#include "lib/Import/TensorReader.h"

#include <onnx/onnx_pb.h>

using onnx::TypeProto;
using onnx::ValueInfoProto;

namespace atlas::importer {

using Form = Sequence::Form;

constexpr const char *shapesSuffix = "#shapes", *shapeSuffix = "#shape",
                     *presentSuffix = "#present", *rankSuffix = "#rank";

namespace {
/// What the model says of an input or an output.
struct Declared {
  explicit Declared(const ValueInfoProto &value);

  /// None for a plain tensor.
  std::optional<Form> form;
  /// That of the tensor, or of the members.
  const TypeProto *type;
};
} // namespace

Declared::Declared(const ValueInfoProto &value) : type(&value.type()) {
  if (type->has_optional_type()) {
    form = Form::OptionalTensor;
    type = &type->optional_type().elem_type();
  }
  if (type->has_sequence_type()) {
    form = form ? Form::OptionalList : Form::List;
    type = &type->sequence_type().elem_type();
  }
}

static std::string shapesName(const std::string &name, Form form) {
  return name + (form == Form::OptionalTensor ? shapeSuffix : shapesSuffix);
}

static void requireNoCompanionNames(
    const google::protobuf::RepeatedPtrField<ValueInfoProto> &values) {
  llvm::StringSet<> names;
  for (const ValueInfoProto &value : values)
    names.insert(value.name());
  for (const ValueInfoProto &value : values)
    for (const char *suffix :
         {shapesSuffix, shapeSuffix, presentSuffix, rankSuffix})
      require(!names.contains(value.name() + suffix),
              "the name '{0}{1}' is reserved for a part of '{0}'; rename it",
              value.name(), suffix);
}

//===----------------------------------------------------------------------===//
// Inputs
//===----------------------------------------------------------------------===//

/// Each extent is a number or a name.
static void addInput(onnx::GraphProto &graph, const std::string &name,
                     int element, llvm::ArrayRef<std::string> extents) {
  ValueInfoProto &input = *graph.add_input();
  input.set_name(name);
  TypeProto::Tensor &type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(element);
  onnx::TensorShapeProto &shape = *type.mutable_shape();
  for (const std::string &extent : extents)
    if (int64_t number = 0; llvm::to_integer(extent, number))
      shape.add_dim()->set_dim_value(number);
    else
      shape.add_dim()->set_dim_param(extent);
}

onnx::GraphProto declarePorts(const onnx::GraphProto &graph,
                              ImportOptions &options) {
  requireNoCompanionNames(graph.input());
  auto dimension = [&](const std::string &name, DimensionRange range) {
    return options.dimensions.try_emplace(name, range).first->first;
  };
  onnx::GraphProto ports, companions;
  for (const onnx::TensorProto &weight : graph.initializer())
    ports.add_initializer()->set_name(weight.name());
  for (const ValueInfoProto &input : graph.input()) {
    auto [form, type] = Declared(input);
    if (!form || !type->has_tensor_type()) {
      *ports.add_input() = input;
      continue;
    }
    const std::string &name = input.name();
    addInput(ports, name, type->tensor_type().elem_type(),
             {dimension("elements." + name, {0, unbounded})});
    // Models often declare scalars where they mean to say nothing.
    int rank = type->tensor_type().shape().dim_size();
    constexpr int64_t usualLength = 8;
    addInput(companions, shapesName(name, *form), onnx::TensorProto::INT64,
             {dimension("length." + name,
                        form == Form::OptionalTensor
                            ? DimensionRange{0, 1}
                            : DimensionRange{0, unbounded, usualLength}),
              rank ? std::to_string(rank)
                   : dimension("rank." + name, {0, maxRank})});
    if (form == Form::OptionalList)
      addInput(companions, name + presentSuffix, onnx::TensorProto::BOOL, {});
  }
  ports.MergeFrom(companions);
  return ports;
}

/// Fails the runs in which the two tensors of an input don't fit one another,
/// or the extents that the model fixes.
static void checkMembers(const PackedSequence &members) {
  const auto &[elements, shapes, shared] = members;
  (shapes >= -1).assertTrue("a shape has a negative extent");
  members.sizes()
      .reduce(ReduceKind::Sum, {0})
      .equals(elements.extent(0))
      .assertTrue("its shapes do not add up to its elements");
  for (auto [axis, extent] : llvm::enumerate(*shared))
    if (extent)
      shapes.slice(1, axis, 1)
          .equals(*extent)
          .assertTrue(llvm::formatv("it must have the extent {0} on axis {1}",
                                    *extent, axis));
}

void unpackInputs(const onnx::GraphProto &graph, Values &values) {
  for (const ValueInfoProto &input : graph.input()) {
    auto [form, type] = Declared(input);
    if (!form)
      continue;
    const std::string &name = input.name();
    auto take = [&](const std::string &port) {
      std::optional<Tensor> tensor = values.lookup(port);
      require(tensor.has_value(), "the input '{0}' cannot be a weight", name);
      values.erase(port);
      return *tensor;
    };
    PackedSequence members{take(name), take(shapesName(name, *form)),
                           SharedExtents()};
    // For a list, PyTorch declares the shape of its example's first member, and
    // ONNX Runtime does not hold the others to it.
    for (const auto &extent : type->tensor_type().shape().dim())
      members.shared->push_back(form == Form::OptionalTensor &&
                                        extent.dim_value() > 0
                                    ? std::optional<Expr>(extent.dim_value())
                                    : std::nullopt);
    TensorBuilder &b = members.elements.graph().builder;
    b.setLocation(mlir::NameLoc::get(b.getStringAttr(name)));
    checkMembers(members);
    Sequence sequence(members);
    sequence.form = *form;
    if (form == Form::OptionalList)
      sequence.presence = take(name + presentSuffix);
    values[name] = sequence.token();
  }
}

//===----------------------------------------------------------------------===//
// Outputs
//===----------------------------------------------------------------------===//

/// The conditions that follow from the shapes of the model's inputs.
static Shape conditionsOnInputs(const Cases &cases) {
  Shape tests;
  for (const Tensor &condition : cases.conditions())
    if (std::optional<Shape> known = condition.knownSizes();
        known && !comesFromData(known->front()))
      tests.push_back(known->front());
  return tests;
}

Tensors unifyRanks(const Forks::Names &names, Cases cases, Values &ranks) {
  // The highest rank of each output that has several, by its position.
  std::map<size_t, int64_t> highest;
  llvm::SmallVector<Tensors, 2> leaves = cases.leaves();
  for (size_t i : llvm::seq(names.size())) {
    auto each = llvm::map_to_vector(
        leaves, [&](const Tensors &leaf) { return leaf[i].rank(); });
    if (!llvm::all_equal(each))
      highest[i] = *llvm::max_element(each);
  }
  if (Shape tests = conditionsOnInputs(cases);
      !highest.empty() && !tests.empty())
    throw Refusal{
        .message = llvm::formatv(
            "the rank of the output '{0}' depends on the inputs' sizes",
            names[highest.begin()->first]),
        .needs = needsFixed(tests)};

  Tensors unified =
      std::move(cases)
          .then([&](Tensors values) {
            for (auto [i, rank] : highest) {
              Tensor output = values[i];
              values.push_back(output.graph().size(output.rank()));
              Shape shape = output.shape();
              shape.insert(shape.begin(), rank - output.rank(), 1);
              if (!Sequence::isToken(output))
                values[i] = output.reshape(shape);
            }
            return Cases(values);
          })
          .finish();
  for (size_t i : llvm::reverse(llvm::make_first_range(highest)))
    ranks[names[i]] = unified.pop_back_val();
  return unified;
}

/// `value` in the form that the model declares, where that differs only in
/// being optional.
static Tensor asDeclared(const Tensor &value, const ValueInfoProto &output) {
  Declared declared(output);
  int element = declared.type->tensor_type().elem_type();
  if (element == 0 && !declared.form)
    return value;
  Tensor result = value;
  if (declared.form.value_or(Form::List) != Form::List)
    result = Sequence::optional(value).token();
  else if (Sequence::isOptional(value))
    result = Sequence::of(value)->getElement();
  std::optional<Sequence> sequence = Sequence::of(result);
  require((element == 0 || element == exportType(value.element())) &&
              (sequence ? declared.form == sequence->form : !declared.form),
          "the output '{0}' is of {1}, but is declared with another type",
          output.name(),
          sequence ? sequence->typeSpelling() : typeName(value.element()));
  return result;
}

std::vector<Port> packOutputs(const onnx::GraphProto &graph,
                              const Tensors &outputs, const Values &ranks) {
  requireNoCompanionNames(graph.output());
  std::vector<Port> ports, companions;
  for (auto [output, declared] : llvm::zip_equal(outputs, graph.output())) {
    const std::string &name = declared.name();
    Tensor value = asDeclared(output, declared);
    std::optional<Sequence> sequence = Sequence::of(value);
    if (!sequence) {
      ports.push_back({name, value});
      if (std::optional<Tensor> rank = ranks.lookup(name))
        companions.push_back({name + rankSuffix, *rank});
      continue;
    }
    PackedSequence members = sequence->pack();
    ports.push_back({name, members.elements});
    companions.push_back({shapesName(name, sequence->form), members.shapes});
    if (sequence->presence)
      companions.push_back({name + presentSuffix, *sequence->presence});
  }
  llvm::append_range(ports, companions);
  return ports;
}

} // namespace atlas::importer
