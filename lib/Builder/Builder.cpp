//===- Builder.cpp - A graph's signature, and its module ------------------===//

#include "lib/Builder/Builder.h"

#include "lib/Frontend/Guards.h"
#include "lib/Frontend/Text.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace atlas::builder {

using importer::Sizes;

Builder::Builder() {
  context.loadDialect<AtlasDialect, func::FuncDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](Diagnostic &reported) {
    if (reported.getSeverity() == DiagnosticSeverity::Error)
      diagnostic = reported.str();
  });
  function = func::FuncOp::create(graph.builder.getUnknownLoc(), "main",
                                  graph.builder.getFunctionType({}, {}));
  graph.builder.setInsertionPointToEnd(function->addEntryBlock());
}

atlas_value Builder::number(const Value &value) {
  numbered.push_back(value);
  return std::ssize(numbered) - 1;
}

Value Builder::lookUp(atlas_value number) const {
  require(number >= 0 && number < std::ssize(numbered),
          "the graph has no tensor number {0}", number);
  return numbered[number];
}

Values Builder::apply(const Call &call) {
  graph.builder.setLocation(NameLoc::get(graph.builder.getStringAttr(site)));
  diagnostic.clear();
  try {
    OptionalValues inputs;
    for (atlas_value input : call.inputs)
      inputs.push_back(input == ATLAS_NO_VALUE ? std::nullopt
                                               : std::optional(lookUp(input)));
    if (std::optional<Values> results = applyPrimitive(*this, call, inputs))
      return *results;
    if (const importer::CustomDefinition *custom = customOps.find(call.op))
      return custom->apply(graph, inputs, call.options);
    return applyOnnx(*this, call, inputs);
  } catch (importer::Refusal &refusal) {
    if (!refusal.message.starts_with(call.op + ": "))
      refusal.message.insert(0, call.op + ": ");
    refusal.message += diagnostic;
    throw;
  }
}

//===----------------------------------------------------------------------===//
// The signature
//===----------------------------------------------------------------------===//

void Builder::addDimension(const std::string &name, int64_t min, int64_t max) {
  require(importer::isIdentifier(name),
          "the name '{0}' must be made of letters, digits and underscores",
          name);
  require(min <= max, "the range of '{0}' is empty: {1} to {2}", name, min,
          max);
  Expr dimension = Expr::dimension(name, min, max);
  const Expr &known = dimensions.try_emplace(name, dimension).first->second;
  require(known.lowerBound() == min && known.upperBound() == max,
          "'{0}' is from {1} to {2} already", name, known.lowerBound(),
          known.upperBound());
}

void Builder::checkDimensions(Sizes sizes) const {
  for (const Expr &size : sizes)
    size.forEachVariable([&](const AtomRef &atom) {
      auto found = dimensions.find(atom->name);
      require(found == dimensions.end() ||
                  (found->second.lowerBound() == atom->lowerBound &&
                   found->second.upperBound() == atom->upperBound),
              "the dimension '{0}' has other bounds in this graph", atom->name);
    });
}

Value Builder::addInput(const std::string &name, Sizes shape, Type element) {
  require(!name.empty(), "its name is empty");
  require(
      llvm::none_of(arguments,
                    [&](const Argument &other) { return other.name == name; }),
      "there is an input or a state called '{0}' already", name);
  importer::checkShape(shape);
  checkDimensions(shape);
  for (const Expr &extent : shape)
    extent.forEachVariable([&](const AtomRef &atom) {
      dimensions.try_emplace(atom->name, Expr(atom));
    });
  arguments.push_back({name});
  return {graph, function->front().addArgument(
                     tensorType(shape, element),
                     NameLoc::get(graph.builder.getStringAttr(name)))};
}

Value Builder::addWeightInput(const std::string &name, Sizes shape,
                              Type element) {
  require(llvm::all_of(shape, std::mem_fn(&Expr::isConstant)),
          "a weight needs a fixed shape, not {0}", toString(shape));
  Value input = addInput(name, shape, element);
  arguments.back().isWeight = true;
  return input;
}

void Builder::addOutput(const std::string &name, const Value &value) {
  require(!name.empty(), "its name is empty");
  require(!llvm::is_contained(llvm::make_first_range(outputs), name),
          "there is an output called '{0}' already", name);
  outputs.emplace_back(name, value.value());
}

Value Builder::addState(const std::string &name, Sizes shape, Type element,
                        ElementsAttr initial) {
  Value state = addInput(name, shape, element);
  arguments.back() = {name, /*isState=*/true, initial};
  return state;
}

Value Builder::addParameter(const std::string &name, Sizes shape, Type element,
                            ElementsAttr initial) {
  require(!name.empty(), "its name is empty");
  importer::checkShape(shape);
  require(llvm::all_of(shape, std::mem_fn(&Expr::isConstant)),
          "it needs a fixed shape, not {0}", toString(shape));
  require(parameters.insert(name).second,
          "there is a parameter called '{0}' already", name);
  return {graph, ParameterOp::create(graph.builder, graph.builder.getLocation(),
                                     tensorType(shape, element), name, initial)
                     .getResult()};
}

void Builder::update(const Value &state, const Value &next) {
  auto argument = dyn_cast<BlockArgument>(state.value());
  require(argument && arguments[argument.getArgNumber()].isState,
          "its first input must be a state");
  Argument &declared = arguments[argument.getArgNumber()];
  require(!declared.next, "the state '{0}' is updated twice", declared.name);
  // A named extent may change from run to run.
  auto fits = [](const Expr &now, const Expr &later) {
    return now == later || now.asAtom();
  };
  require(state.element() == next.element() &&
              llvm::equal(state.shape(), next.shape(), fits),
          "the state '{0}' is {1}{2}, but its next value is {3}{4}",
          declared.name, importer::numpyName(state.element()),
          toString(state.shape()), importer::numpyName(next.element()),
          toString(next.shape()));
  declared.next = next.value();
}

//===----------------------------------------------------------------------===//
// The module
//===----------------------------------------------------------------------===//

void Builder::checkInputsGiveDimensions() {
  Shape extents;
  for (BlockArgument argument : function->front().getArguments())
    extents.append(shapeOf(argument));
  auto check = [&](Sizes sizes) {
    for (const Expr &size : sizes)
      size.forEachVariable([&](const AtomRef &atom) {
        require(!dimensions.contains(atom->name) ||
                    llvm::is_contained(extents, Expr(atom)),
                "the dimension '{0}' must be, by itself, an extent of an input",
                atom->name);
      });
  };
  check(extents);
  for (Operation &op : function->front()) {
    for (mlir::Value result : op.getResults())
      check(shapeOf(result));
    if (auto size = dyn_cast<SizeOp>(op))
      check(size.getSize().getValues());
  }
}

OwningOpRef<ModuleOp> Builder::finish() {
  checkInputsGiveDimensions();
  OpBuilder b(&context);
  auto named = [&](const std::string &name) {
    return NamedAttrList(b.getNamedAttr(nameAttribute, b.getStringAttr(name)));
  };
  SmallVector<mlir::Value> results;
  SmallVector<DictionaryAttr> argumentAttributes, resultAttributes;
  for (const auto &[name, value] : outputs) {
    results.push_back(value);
    resultAttributes.push_back(named(name).getDictionary(&context));
  }
  for (auto [position, argument] : llvm::enumerate(arguments)) {
    NamedAttrList attributes = named(argument.name);
    if (argument.initial)
      attributes.set(initialAttribute, argument.initial);
    if (argument.isWeight)
      attributes.set(weightAttribute, b.getUnitAttr());
    argumentAttributes.push_back(attributes.getDictionary(&context));
    if (!argument.isState)
      continue;
    require(argument.next != nullptr, "the state '{0}' is never updated",
            argument.name);
    attributes = named(argument.name + ".next");
    attributes.set(replacesAttribute,
                   b.getI64IntegerAttr(static_cast<int64_t>(position)));
    results.push_back(argument.next);
    resultAttributes.push_back(attributes.getDictionary(&context));
  }
  require(!results.empty(), "the graph has no output");

  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getUnknownLoc());
  auto copy = func::FuncOp::create(
      b.getUnknownLoc(), "main",
      b.getFunctionType(function->front().getArgumentTypes(),
                        ValueRange(results)));
  module->push_back(copy);
  copy.setAllArgAttrs(argumentAttributes);
  copy.setAllResultAttrs(resultAttributes);
  IRMapping copies;
  function->getBody().cloneInto(&copy.getBody(), copies);
  for (mlir::Value &result : results)
    result = copies.lookup(result);
  b.setInsertionPointToEnd(&copy.front());
  func::ReturnOp::create(b, b.getUnknownLoc(), results);
  importer::placeGuards(copy);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(copy.front())))
    if (isOpTriviallyDead(&op) && !isa<ParameterOp>(op))
      op.erase();
  return module;
}

} // namespace atlas::builder
