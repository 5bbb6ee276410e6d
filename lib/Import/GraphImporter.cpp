//===- GraphImporter.cpp - The walk over a model's nodes ------------------===//

#include "lib/Import/GraphImporter.h"

#include "lib/Import/ContribSchemas.h"
#include "lib/Import/NodeRefusal.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Parameters.h"
#include "lib/Import/Sequence.h"
#include "lib/Import/Squeeze.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/ScopeExit.h"

#include <onnx/defs/schema.h>

using namespace mlir;
using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::NodeProto;
using onnx::OpSchema;

namespace atlas::importer {

/// Of earlier opsets, only the operators that were still the same here work.
constexpr int minOpset = 6;
constexpr size_t maxNesting = 64;
/// Nested functions can expand a small file exponentially.
constexpr int64_t maxNodes = 500'000;

//===----------------------------------------------------------------------===//
// Operators and their definitions
//===----------------------------------------------------------------------===//

/// For a node that a custom op stands for.
static CustomDefinition::Attributes attributesOf(const NodeProto &node) {
  CustomDefinition::Attributes attributes;
  for (const AttributeProto &given : node.attribute()) {
    bool isInteger = given.type() == AttributeProto::INT;
    require(isInteger || given.type() == AttributeProto::FLOAT,
            "its attribute '{0}' is neither an int nor a float", given.name());
    attributes[given.name()] = isInteger
                                   ? std::to_string(given.i())
                                   : llvm::formatv("{0:e9}", given.f()).str();
  }
  return attributes;
}

static std::string domainOf(const std::string &spelling) {
  return spelling == "ai.onnx" ? "" : spelling;
}

static std::string operatorOf(const NodeProto &node) {
  std::string domain = domainOf(node.domain());
  return domain.empty() ? node.op_type() : domain + "." + node.op_type();
}

static std::string nameOf(const OpSchema &schema) {
  return schema.domain().empty() ? schema.Name()
                                 : schema.domain() + "." + schema.Name();
}

/// A node need not have a name, but its first output has one.
static std::string nameOf(const NodeProto &node) {
  return node.name().empty() && node.output_size() ? node.output(0)
                                                   : node.name();
}

/// `opsets`, overridden by those of a model or a function.
template <typename Proto>
static Opsets withOpsetsOf(const Proto &proto, Opsets opsets = {}) {
  const auto &known = onnx::OpSchemaRegistry::DomainToVersionRange::Instance();
  int64_t newest = known.Map().at("").second;
  for (const onnx::OperatorSetIdProto &opset : proto.opset_import()) {
    std::string domain = domainOf(opset.domain());
    require(
        !domain.empty() || (opset.version() >= 1 && opset.version() <= newest),
        "it uses opset {0}, and the newest is {1}", opset.version(), newest);
    opsets[domain] = opset.version();
  }
  return opsets;
}

static const OpSchema *findSchema(const NodeProto &node, const Opsets &opsets) {
  if (const OpSchema *schema =
          findContribSchema(operatorOf(node), opsets.lookup("")))
    return schema;
  if (!domainOf(node.domain()).empty())
    return nullptr;
  require(opsets.contains(""), "the model does not say which opset it uses");
  int opset = static_cast<int>(opsets.at(""));
  // ONNX Runtime's optimiser emits this in opsets from before ONNX took it up.
  if (node.op_type() == "LayerNormalization")
    opset = std::max(opset, 17);
  const OpSchema *schema =
      onnx::OpSchemaRegistry::Schema(node.op_type(), std::max(opset, minOpset));
  require(!schema || schema->since_version() <= opset,
          "it uses {0} of opset {1}, and only that of opset {2} and later is "
          "supported",
          node.op_type(), opset, minOpset);
  return schema;
}

static bool isSupported(const OpSchema &schema) {
  return llvm::is_contained({"If", "Loop", "Scan", "SequenceMap"},
                            schema.Name()) ||
         findConverter(nameOf(schema)) || schema.HasFunction() ||
         schema.HasContextDependentFunction();
}

std::set<std::string> GraphImporter::operators() {
  std::set<std::string> names = contribOperators();
  for (const OpSchema &schema :
       onnx::OpSchemaRegistry::get_all_schemas_with_history())
    if (schema.domain().empty() && isSupported(schema))
      names.insert(schema.Name());
  return names;
}

/// ONNX's definition of a node in terms of other operators.
static std::shared_ptr<const FunctionProto> defineByOnnx(const NodeProto &node,
                                                         const Inputs &inputs,
                                                         const OpSchema &schema,
                                                         int opset) {
  std::vector<onnx::TypeProto> types(inputs.size());
  for (auto [type, input] : llvm::zip(types, inputs)) {
    if (!input)
      continue;
    type.mutable_tensor_type()->set_elem_type(exportType(input->element()));
    onnx::TensorShapeProto &shape =
        *type.mutable_tensor_type()->mutable_shape();
    for (const Expr &extent : input->shape())
      if (auto *dimension = shape.add_dim(); extent.isConstant())
        dimension->set_dim_value(extent.constantTerm());
  }
  // A definition may be written for a later opset than the operator.
  for (int version : {opset, OpSchema::kUninitializedSinceVersion}) {
    if (const FunctionProto *fixed = schema.GetFunction(version))
      return std::make_shared<FunctionProto>(*fixed);
    if (!schema.HasContextDependentFunction())
      continue;
    auto function = std::make_shared<FunctionProto>();
    if (schema.BuildContextDependentFunction(
            onnx::FunctionBodyBuildContextImpl(node, types), *function,
            version))
      return function;
  }
  refuse("ONNX does not define it for these inputs and attributes");
}

const FunctionProto *GraphImporter::findFunction(const NodeProto &node) const {
  auto found = functions.find({node.domain(), node.op_type(), node.overload()});
  return found == functions.end() ? nullptr : found->second;
}

/// The nodes with the model's functions expanded, or any number over the limit.
static int64_t
countNodes(const google::protobuf::RepeatedPtrField<NodeProto> &nodes,
           size_t depth,
           function_ref<const FunctionProto *(const NodeProto &)> findFunction,
           DenseMap<const FunctionProto *, int64_t> &known) {
  int64_t count = nodes.size();
  for (const NodeProto &node : nodes) {
    require(depth < maxNesting,
            "functions and subgraphs are nested more than {0} deep, at {1}",
            maxNesting, node.op_type());
    for (const AttributeProto &attribute : node.attribute())
      if (attribute.has_g())
        count +=
            countNodes(attribute.g().node(), depth + 1, findFunction, known);
    if (const FunctionProto *function = findFunction(node)) {
      if (!known.contains(function)) {
        int64_t body =
            countNodes(function->node(), depth + 1, findFunction, known);
        known[function] = body;
      }
      count += known[function];
    }
  }
  return std::min(count, maxNodes + 1);
}

void GraphImporter::checkOperators() const {
  std::vector<std::pair<const Nodes *, Opsets>> bodies{
      {&model->graph().node(), stack.front().opsets}};
  llvm::DenseSet<const FunctionProto *> seen;
  std::map<std::string, std::vector<std::string>> unsupported;
  while (!bodies.empty()) {
    auto [nodes, opsets] = std::move(bodies.back());
    bodies.pop_back();
    for (const NodeProto &node : *nodes) {
      for (const AttributeProto &attribute : node.attribute())
        if (attribute.has_g())
          bodies.emplace_back(&attribute.g().node(), opsets);
      if (customOps.find(operatorOf(node)))
        continue;
      if (const FunctionProto *function = findFunction(node)) {
        if (seen.insert(function).second)
          bodies.emplace_back(&function->node(),
                              withOpsetsOf(*function, opsets));
      } else if (const OpSchema *schema = findSchema(node, opsets);
                 !schema || !isSupported(*schema)) {
        bool isTooNew = !schema && findConverter(operatorOf(node));
        unsupported[operatorOf(node) + (isTooNew ? " in this opset" : "")]
            .push_back(nameOf(node));
      }
    }
  }
  if (unsupported.empty())
    return;
  Refusal refusal{"unsupported operators: " +
                  llvm::join(llvm::make_first_range(unsupported), ", ")};
  for (const auto &[name, users] : unsupported)
    refusal.notes.push_back(llvm::formatv(
        "{0} is used by node '{1}'{2}", name, users.front(),
        users.size() > 1
            ? llvm::formatv(" and {0} more", users.size() - 1).str()
            : ""));
  throw refusal;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

void GraphImporter::define(StringRef name, std::optional<Tensor> value) {
  defineValue(stack.back().values, name, value);
}

std::optional<Tensor> GraphImporter::lookUp(StringRef name) const {
  if (name.empty())
    return std::nullopt;
  for (const Frame &frame : llvm::reverse(stack)) {
    if (auto found = frame.values.find(name); found != frame.values.end())
      return found->second;
    if (!frame.captures)
      break;
  }
  refuse("the value '{0}' is not an input, a weight or the output of a node",
         name);
}

void GraphImporter::defineWeights(const onnx::GraphProto &body) {
  // Only those of a function's subgraphs are still sparse.
  require(body.sparse_initializer().empty(),
          "sparse weights inside a function are not supported");
  // An input that is frozen replaces its default value.
  Values inputs = stack.back().values;
  for (const onnx::TensorProto &weight : body.initializer()) {
    if (inputs.contains(weight.name()))
      continue;
    std::shared_ptr<const void> owner = stack.size() == 1 ? model : nullptr;
    define(weight.name(), about("weight", weight.name(), [&] {
             if (parameters && stack.size() == 1)
               if (std::optional<Tensor> replaceable =
                       parameters->define(weight))
                 return *replaceable;
             return reader.borrow(weight, weight.name(), owner);
           }));
  }
}

Tensors GraphImporter::lookUpOutputs(ArrayRef<StringRef> names) const {
  return llvm::map_to_vector(names, [&](StringRef name) {
    std::optional<Tensor> output = lookUp(name);
    require(output.has_value(), "the output '{0}' has no value", name);
    return *output;
  });
}

//===----------------------------------------------------------------------===//
// Bodies
//===----------------------------------------------------------------------===//

static SmallVector<StringRef> outputNames(const onnx::GraphProto &body) {
  SmallVector<StringRef> names;
  for (const onnx::ValueInfoProto &output : body.output())
    names.push_back(output.name());
  return names;
}

/// Whether the fault is the compiler's, and not the model's. Such a refusal
/// names a limit, or says what is not supported, or has advice to give.
static bool isLimitation(const Refusal &refusal) {
  StringRef message = refusal.message;
  return !refusal.needs.empty() || !refusal.notes.empty() ||
         message.contains("the limit") || message.contains("supported");
}

Cases GraphImporter::blaming(Subject subject, function_ref<Cases()> action) {
  try {
    return action();
  } catch (const NodeRefusal &) {
    throw;
  } catch (Refusal &refusal) {
    const Frame &frame = stack.back();
    refusal.message = frame.operatorName + ": " + refusal.message +
                      std::exchange(builderError, {});
    std::vector<int> progress;
    progress.reserve(stack.size());
    for (const Frame &outer : stack)
      progress.push_back(outer.started);
    bool isMisfit = subject == Subject::Operands && !isLimitation(refusal);
    throw NodeRefusal{refusal,
                      NameLoc::get(graph.builder.getStringAttr(frame.nodeName)),
                      progress, isMisfit};
  }
}

Cases GraphImporter::inFrame(Frame frame, function_ref<Cases()> action) {
  return blaming(Subject::Model, [&] {
    require(stack.size() < maxNesting,
            "functions and subgraphs are nested more than {0} deep",
            maxNesting);
    frame.nodeName = stack.back().nodeName;
    frame.operatorName = stack.back().operatorName;
    stack.push_back(std::move(frame));
    // Whatever follows the body belongs to the node that started it.
    auto leave =
        llvm::make_scope_exit([&, location = graph.builder.getLocation()] {
          stack.pop_back();
          graph.builder.setLocation(location);
        });
    return action();
  });
}

Cases GraphImporter::importNodes(const Nodes &nodes,
                                 ArrayRef<StringRef> outputs,
                                 function_ref<Cases(Forks &)> finish) {
  auto bound = llvm::map_to_vector<0>(
      nodes, [&](const NodeProto &node) { return bindAttributes(node); });
  auto import = [&](size_t position) { return importNode(*bound[position]); };
  Forks forks(stack.back().values, bound, outputs, import);
  for (size_t position : llvm::seq(bound.size())) {
    ++stack.back().started;
    enterNode(*bound[position]);
    blaming(Subject::Model, [&] {
      forks.import(position);
      return Cases();
    });
  }
  return finish(forks);
}

Cases GraphImporter::importBody(const Nodes &nodes,
                                ArrayRef<StringRef> outputs) {
  return importNodes(nodes, outputs, [&](Forks &forks) {
    return forks.finish([&] { return lookUpOutputs(outputs); });
  });
}

Cases GraphImporter::importSubgraph(const NodeProto &node, StringRef attribute,
                                    const Tensors &inputs, int64_t outputs) {
  const onnx::GraphProto &body =
      llvm::find_if(node.attribute(), [&](const AttributeProto &given) {
        return given.name() == attribute;
      })->g();
  const Frame &outer = stack.back();
  return inFrame(
      {outer.opsets, outer.attributes, outer.prefix, outer.isBuiltIn,
       /*captures=*/true},
      [&] {
        require(body.input_size() == std::ssize(inputs) &&
                    body.output_size() == outputs,
                "its {0} has {1} inputs and {2} outputs, not {3} and {4}",
                attribute, body.input_size(), body.output_size(), inputs.size(),
                outputs);
        for (auto [declared, input] : llvm::zip_equal(body.input(), inputs))
          define(declared.name(), input);
        defineWeights(body);
        return importBody(body.node(), outputNames(body));
      });
}

Cases GraphImporter::importFunction(const NodeProto &node, const Inputs &inputs,
                                    const FunctionProto &function,
                                    const OpSchema *schema) {
  require(std::ssize(inputs) <= function.input_size() &&
              node.output_size() <= function.output_size(),
          "it has more inputs or outputs than its function");
  // Outputs that the caller leaves out may have no definition.
  SmallVector<StringRef> outputs;
  for (auto [actual, formal] : llvm::zip(node.output(), function.output()))
    if (!actual.empty())
      outputs.push_back(formal);

  Frame frame{.opsets = withOpsetsOf(function, stack.back().opsets),
              .prefix = stack.back().nodeName + "/",
              .isBuiltIn = schema != nullptr};
  for (const AttributeProto &fallback : function.attribute_proto())
    frame.attributes[fallback.name()] = &fallback;
  if (schema)
    for (const auto &[name, declared] : schema->attributes())
      if (declared.default_value.has_type())
        frame.attributes[name] = &declared.default_value;
  for (const AttributeProto &given : node.attribute())
    frame.attributes[given.name()] = &given;
  return inFrame(std::move(frame), [&] {
    for (auto [index, name] : llvm::enumerate(function.input()))
      define(name, index < inputs.size() ? inputs[index] : std::nullopt);
    return importBody(function.node(), outputs);
  });
}

//===----------------------------------------------------------------------===//
// Nodes
//===----------------------------------------------------------------------===//

/// `node`, with the values of the function's attributes that it refers to.
auto GraphImporter::bindAttributes(const NodeProto &node) const -> NodeRef {
  if (llvm::none_of(node.attribute(),
                    std::mem_fn(&AttributeProto::has_ref_attr_name)))
    return {model, &node}; // Its frame outlives every use.
  auto bound = std::make_shared<NodeProto>(node);
  bound->clear_attribute();
  for (const AttributeProto &attribute : node.attribute()) {
    const AttributeProto *value =
        attribute.ref_attr_name().empty()
            ? &attribute
            : stack.back().attributes.lookup(attribute.ref_attr_name());
    if (!value)
      continue;
    AttributeProto &copy = *bound->add_attribute() = *value;
    copy.set_name(attribute.name());
  }
  return bound;
}

void GraphImporter::enterNode(const NodeProto &node) {
  Frame &frame = stack.back();
  if (!frame.isBuiltIn) {
    frame.nodeName = frame.prefix + nameOf(node);
    frame.operatorName = operatorOf(node);
  }
  graph.builder.setLocation(
      NameLoc::get(graph.builder.getStringAttr(frame.nodeName)));
}

/// Those of `results` that `node` gives names to.
static Cases keepNamed(const NodeProto &node, Cases results) {
  return std::move(results).then([&](const Tensors &all) {
    Tensors named;
    for (auto [index, name] : llvm::enumerate(node.output())) {
      if (name.empty())
        continue;
      require(index < all.size(), "it has no output {0} to give to '{1}'",
              index, name);
      named.push_back(all[index]);
    }
    return Cases(named);
  });
}

Cases GraphImporter::importOperator(const NodeProto &proto, const Node &node,
                                    const OpSchema &schema,
                                    const Inputs &inputs) {
  using Import = Cases (GraphImporter::*)(const NodeProto &, const Node &);
  static const llvm::StringMap<Import> withSubgraphs{
      {"If", &GraphImporter::importIf},
      {"Loop", &GraphImporter::importLoop},
      {"Scan", &GraphImporter::importScan},
      {"SequenceMap", &GraphImporter::importSequenceMap}};
  if (Import import = withSubgraphs.lookup(schema.Name()))
    return keepNamed(proto, (this->*import)(proto, node));
  if (schema.Name() == "Squeeze" && node.integerList("axes", 1).empty())
    return keepNamed(proto, squeezeAll(node.input(0)));
  if (const Converter *convert = findConverter(nameOf(schema)))
    return keepNamed(proto, Tensors((*convert)(node)));
  // An operator that came by way of ONNX Runtime may be newer than the opset.
  int opset = std::max(static_cast<int>(stack.back().opsets.lookup("")),
                       schema.since_version());
  return importFunction(proto, inputs,
                        *defineByOnnx(proto, inputs, schema, opset), &schema);
}

Cases GraphImporter::importNode(const NodeProto &proto) {
  enterNode(proto);
  const Frame &frame = stack.back();
  require(++nodesImported <= maxNodes,
          "with its functions expanded, the model has over {0} nodes",
          maxNodes);
  Inputs inputs = llvm::map_to_vector<4>(
      proto.input(), [&](const std::string &name) { return lookUp(name); });

  if (const CustomDefinition *custom =
          frame.isBuiltIn ? nullptr : customOps.find(operatorOf(proto))) {
    for (const std::optional<Tensor> &input : inputs)
      require(!input || !Sequence::isToken(*input),
              "a custom op cannot take a sequence");
    return keepNamed(proto, custom->apply(graph, inputs, attributesOf(proto)));
  }
  if (const FunctionProto *function =
          frame.isBuiltIn ? nullptr : findFunction(proto))
    return importFunction(proto, inputs, *function, nullptr);
  const OpSchema *schema = findSchema(proto, frame.opsets);
  require(schema && isSupported(*schema),
          "it needs {0}, which is not supported", operatorOf(proto));

  // A later form of an operator may have more inputs, which are left out here.
  while (std::ssize(inputs) > schema->max_input() && !inputs.back())
    inputs.pop_back();
  Node node(graph, reader, proto, *schema, inputs);
  node.verify();
  return blaming(Subject::Operands,
                 [&] { return importOperator(proto, node, *schema, inputs); });
}

GraphImporter::GraphImporter(Graph &graph, TensorReader &reader,
                             std::shared_ptr<const onnx::ModelProto> source,
                             CustomOps customOps, Parameters *parameters)
    : graph(graph), reader(reader), model(std::move(source)),
      customOps(std::move(customOps)), parameters(parameters) {
  for (const FunctionProto &function : model->functions())
    functions[{function.domain(), function.name(), function.overload()}] =
        &function;
  const onnx::GraphProto &body = model->graph();
  stack.push_back({withOpsetsOf(*model)});
  DenseMap<const FunctionProto *, int64_t> sizes;
  auto find = [this](const NodeProto &node) { return findFunction(node); };
  require(countNodes(body.node(), 0, find, sizes) <= maxNodes,
          "with its functions expanded, the model has over {0} nodes",
          maxNodes);
  checkOperators();
}

std::vector<Port> GraphImporter::run() {
  const onnx::GraphProto &body = model->graph();
  SmallVector<StringRef> outputs = outputNames(body);
  Values ranks;
  auto finish = [&](Forks &forks) {
    ++stack.back().started;
    forks.settle([&](const Forks::Names &names, Cases cases) {
      return unifyRanks(names, std::move(cases), ranks);
    });
    return Cases();
  };
  ScopedDiagnosticHandler capture(
      graph.builder.getContext(), [&](Diagnostic &diagnostic) {
        bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
        if (isError)
          builderError = diagnostic.str();
        return success(isError);
      });
  try {
    unpackInputs(body, stack.back().values);
    defineWeights(body);
    importNodes(body.node(), outputs, finish);
    graph.builder.setLocation(graph.builder.getUnknownLoc());
    return packOutputs(body, lookUpOutputs(outputs), ranks);
  } catch (const NodeRefusal &refusal) {
    graph.builder.setLocation(refusal.node);
    refusedAt = refusal.progress;
    throw;
  } catch (Refusal &refusal) {
    refusal.message += builderError;
    refusedAt = {stack.back().started};
    throw;
  }
}

} // namespace atlas::importer
