//===- Marking.cpp - Puts what flags say of a model into its IR -----------===//

#include "lib/Compiler/Marking.h"

#include "lib/Analysis/State.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/NodeNames.h"
#include "lib/Support/Pattern.h"
#include "lib/Transforms/Passes.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas {

static InFlightDiagnostic refuse(func::FuncOp function) {
  return emitError(UnknownLoc::get(function.getContext()));
}

static StringRef nameOf(DictionaryAttr attributes) {
  auto name =
      attributes ? attributes.getAs<StringAttr>(nameAttribute) : nullptr;
  return name ? name.getValue() : "";
}

static LogicalResult refuseName(func::FuncOp function, const Twine &message,
                                ArrayRef<StringRef> known) {
  constexpr size_t maxListed = 12;
  InFlightDiagnostic error = refuse(function) << message;
  error.attachNote() << "the model has: "
                     << llvm::join(known.take_front(maxListed), ", ")
                     << (known.size() > maxListed ? "..." : "");
  return error;
}

//===----------------------------------------------------------------------===//
// State
//===----------------------------------------------------------------------===//

/// A pattern passes over the arguments in `own`, which the model ties itself.
static LogicalResult tieState(func::FuncOp function, StringRef input,
                              StringRef output, const DenseSet<unsigned> &own) {
  SmallVector<StringRef> inputs, outputs;
  for (unsigned i : llvm::seq(function.getNumArguments()))
    inputs.push_back(nameOf(function.getArgAttrDict(i)));
  for (unsigned i : llvm::seq(function.getNumResults()))
    outputs.push_back(nameOf(function.getResultAttrDict(i)));

  bool found = false;
  for (auto [argument, name] : llvm::enumerate(inputs)) {
    std::optional<Captures> parts = matchPattern(input, name);
    if (!parts || (own.contains(argument) && name != input))
      continue;
    std::string partner = fillPattern(output, *parts);
    unsigned result = llvm::find(outputs, partner) - outputs.begin();
    if (result == outputs.size())
      return refuseName(function,
                        "--state ties '" + name + "' to '" + partner +
                            "', but there is no such output",
                        outputs);
    if (function.getResultAttr(result, replacesAttribute))
      return refuse(function) << "the output '" << partner << "' is tied twice";
    function.setResultAttr(result, replacesAttribute,
                           Builder(function).getI64IntegerAttr(argument));
    found = true;
  }
  return found ? success()
               : refuseName(function,
                            "--state names '" + input +
                                "', but there is no such input",
                            inputs);
}

/// Each run must leave the tensors in shapes that the next can take.
static LogicalResult checkShapes(func::FuncOp function) {
  SmallVector<StateTensor> states = stateTensors(function);
  CarriedDimensions carried = carriedDimensions(states);
  auto advance = [&](const Atom &dimension) -> std::optional<Expr> {
    auto found = carried.find(dimension.name);
    return found == carried.end() ? std::nullopt : std::optional(found->second);
  };
  Shape fromData;
  function.walk(
      [&](Operation *op) { fromData.append(dimensionsDefinedBy(op)); });
  for (const StateTensor &state : states) {
    for (const Expr &dimension : fromData)
      if (product(state.nextShape).dependsOn(dimension))
        return refuse(function)
               << "the output '"
               << nameOf(function.getResultAttrDict(state.result))
               << "' cannot be state, since its size comes from data";
    Shape expected = llvm::map_to_vector<4>(state.shape, [&](const Expr &size) {
      return size.substitute(advance);
    });
    Type from = getElementTypeOrSelf(function.getResultTypes()[state.result]);
    Type to = elementTypeOf(function.getArgument(state.argument));
    if (expected != state.nextShape || from != to)
      return refuse(function)
             << "the output '"
             << nameOf(function.getResultAttrDict(state.result)) << "', of "
             << from << " " << toString(state.nextShape)
             << ", cannot become the input '"
             << nameOf(function.getArgAttrDict(state.argument)) << "', of "
             << to << " " << toString(state.shape);
  }
  return success();
}

/// These checks wait until the flags have added their state.
static LogicalResult checkArguments(func::FuncOp function) {
  DenseSet<unsigned> replaced;
  for (const StateTensor &state : stateTensors(function))
    if (!replaced.insert(state.argument).second)
      return refuse(function)
             << "the input '" << nameOf(function.getArgAttrDict(state.argument))
             << "' is tied twice";
  for (unsigned argument : llvm::seq(function.getNumArguments()))
    for (StringRef start : {initialAttribute, randomAttribute})
      if (function.getArgAttr(argument, start) && !replaced.contains(argument))
        return refuse(function) << "argument " << argument << " has '" << start
                                << "', but is not state";
  return success();
}

LogicalResult markState(func::FuncOp function, const CompileRequest &request) {
  DenseSet<unsigned> own;
  for (const StateTensor &state : stateTensors(function))
    own.insert(state.argument);
  for (const auto &[input, output] : request.import.states)
    if (failed(tieState(function, input, output, own)))
      return failure();
  return failed(checkArguments(function)) ? failure() : checkShapes(function);
}

//===----------------------------------------------------------------------===//
// Precision
//===----------------------------------------------------------------------===//

LogicalResult markKeptNodes(func::FuncOp function,
                            const CompileRequest &request) {
  if (request.keptInFp32.empty())
    return success();
  SetVector<StringRef> nodes, kept;
  function.walk([&](Operation *op) {
    if (op->getNumOperands() > 0)
      nodes.insert_range(nodeNames(op->getLoc()));
  });
  for (StringRef pattern : request.keptInFp32) {
    auto matching = llvm::filter_to_vector(nodes, [&](StringRef node) {
      return matchPattern(pattern, node).has_value();
    });
    if (matching.empty())
      return refuseName(function,
                        "--keep-fp32 names '" + pattern +
                            "', but no such node computes anything",
                        nodes.getArrayRef());
    kept.insert_range(matching);
  }
  function->setAttr(keptAttribute,
                    Builder(function).getStrArrayAttr(kept.getArrayRef()));
  return success();
}

} // namespace atlas
