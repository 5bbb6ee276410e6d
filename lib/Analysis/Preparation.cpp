//===- Preparation.cpp - The work on parameters alone ---------------------===//

#include "lib/Analysis/Preparation.h"

#include "lib/Dialect/Builders.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

Preparation &Preparation::of(MLIRContext *context) {
  return *context->getLoadedDialect<AtlasDialect>()
              ->getRegisteredInterface<Preparation>();
}

//===----------------------------------------------------------------------===//
// Keeping each piece of work once
//===----------------------------------------------------------------------===//

unsigned Preparation::SameWork::getHashValue(Operation *op) {
  return OperationEquivalence::computeHash(
      op, OperationEquivalence::directHashValue,
      OperationEquivalence::ignoreHashValue,
      OperationEquivalence::IgnoreLocations);
}

bool Preparation::SameWork::isEqual(Operation *a, Operation *b) {
  auto isOp = [](Operation *op) {
    return op != getEmptyKey() && op != getTombstoneKey();
  };
  return a == b || (isOp(a) && isOp(b) &&
                    OperationEquivalence::isEquivalentTo(
                        a, b, OperationEquivalence::IgnoreLocations));
}

/// The ops that `values` are computed by, each after its operands'.
static SetVector<Operation *> opsBehind(ArrayRef<Value> values) {
  // Depth first, with a stack of our own: chains can be very long.
  SetVector<Operation *> ops;
  SmallVector<Value> stack(llvm::reverse(values));
  while (!stack.empty()) {
    Operation *op = stack.back().getDefiningOp();
    auto missing = llvm::find_if(op->getOperands(), [&](Value operand) {
      return !ops.contains(operand.getDefiningOp());
    });
    if (missing == op->operand_end())
      ops.insert(stack.pop_back_val().getDefiningOp());
    else
      stack.push_back(*missing);
  }
  return ops;
}

Operation *Preparation::intern(Operation *copy) {
  auto [known, isNew] = distinct.insert(copy);
  if (isNew)
    work.push_back(copy);
  else
    copy->erase();
  return *known;
}

SmallVector<Value> Preparation::copyIn(ArrayRef<Value> values) {
  IRMapping copies;
  for (Operation *op : opsBehind(values)) {
    auto parameter = dyn_cast<ParameterOp>(op);
    if (Value result =
            parameter ? prepared.lookup(parameter.getNameAttr()) : Value())
      copies.map(parameter.getResult(), result);
    else
      copies.map(op->getResults(), intern(op->clone(copies))->getResults());
  }
  return llvm::map_to_vector(values,
                             [&](Value value) { return copies.lookup(value); });
}

//===----------------------------------------------------------------------===//
// The caller's parameters
//===----------------------------------------------------------------------===//

LogicalResult Preparation::declare(func::FuncOp function) {
  auto visit = [&](ParameterOp op) -> WalkResult {
    StringAttr name = op.getNameAttr();
    Value copy = copyIn(op.getResult()).front();
    if (name.empty() || name.strref().contains('\0'))
      return op.emitError("a parameter needs a name, with no null character");
    if (!prepared.contains(name) &&
        positions.try_emplace(name, declared.size()).second)
      declared.push_back(copy.getDefiningOp<ParameterOp>());
    if (copy.getType() != op.getType() ||
        (positions.contains(name) &&
         declared[positions.at(name)].getResult() != copy))
      return op.emitError("two different parameters are called '")
             << name.strref() << "'";
    return WalkResult::advance();
  };
  return failure(function.walk(visit).wasInterrupted());
}

LogicalResult Preparation::adopt(func::FuncOp prepare) {
  if (failed(declare(prepare)))
    return failure();
  if (prepare.getNumArguments() > 0)
    return prepare.emitError("@prepare takes no arguments");
  SmallVector<Value> results(prepare.front().getTerminator()->getOperands());
  for (auto [position, result] : llvm::enumerate(copyIn(results))) {
    auto name =
        prepare.getResultAttrOfType<StringAttr>(position, nameAttribute);
    if (!name || positions.contains(name) ||
        !prepared.try_emplace(name, result).second ||
        !cast<ShapedType>(result.getType()).hasStaticShape())
      return prepare.emitError(
          "each result of @prepare needs a static shape and a name of its own");
    names.try_emplace(result, name);
  }
  for (AssertOp check : prepare.getOps<AssertOp>())
    checks.push_back({copyIn(check.getCondition()).front(), check.getLoc(),
                      check.getCause().str(), ""});
  return success();
}

std::optional<size_t> Preparation::positionOf(ParameterOp parameter) const {
  auto found = positions.find(parameter.getNameAttr());
  return found == positions.end() ? std::nullopt : std::optional(found->second);
}

static SmallVector<ParameterOp> parametersBehind(Value value) {
  SmallVector<ParameterOp> parameters;
  for (Operation *op : opsBehind(value))
    if (auto parameter = dyn_cast<ParameterOp>(op))
      parameters.push_back(parameter);
  return parameters;
}

SmallVector<ParameterOp> Preparation::sourcesOf(Value value) {
  return parametersBehind(copyIn(value).front());
}

//===----------------------------------------------------------------------===//
// Taking work over
//===----------------------------------------------------------------------===//

/// A prepared parameter is named after the first parameter that went into it.
StringAttr Preparation::nameFor(Value result) {
  StringAttr &name = names[result];
  if (name)
    return name;
  SmallVector<ParameterOp> sources = parametersBehind(result);
  StringRef stem = sources.empty() ? "prepared" : sources.front().getName();
  for (size_t number = 1;
       !name || positions.contains(name) || prepared.contains(name); ++number)
    name = StringAttr::get(getContext(), stem + "#" + Twine(number));
  prepared[name] = result;
  return name;
}

Value Preparation::hoist(OpBuilder &builder, Value value) {
  return ParameterOp::create(builder, value.getLoc(), value.getType(),
                             nameFor(copyIn(value).front()), ElementsAttr());
}

void Preparation::hoist(ArrayRef<Value> values) {
  for (Value value : values) {
    OpBuilder builder(value.getDefiningOp());
    value.replaceAllUsesWith(hoist(builder, value));
  }
}

void Preparation::require(Value condition, const Twine &complaint,
                          StringRef precision) {
  Value copy = copyIn(condition).front();
  if (llvm::any_of(checks, [&](const Check &check) {
        return check.condition == copy && check.precision == precision;
      }))
    return;
  constexpr size_t maxNamed = 6;
  SmallVector<ParameterOp> sources = parametersBehind(copy);
  std::string cause = "with these values of ";
  for (auto [position, source] : llvm::enumerate(sources))
    if (position < maxNamed)
      cause += ("'" + source.getName() + "', ").str();
  cause += sources.size() > maxNamed ? "and others, " : "";
  checks.push_back(
      {copy, condition.getLoc(), (cause + complaint).str(), precision.str()});
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

OwningOpRef<func::FuncOp>
Preparation::copyOut(ArrayRef<Value> results,
                     ArrayRef<Check> conditions) const {
  TensorBuilder b(OpBuilder(getContext()), UnknownLoc::get(getContext()));
  auto function =
      func::FuncOp::create(b.getUnknownLoc(), prepareName,
                           b.getFunctionType({}, ValueRange(results)));
  b.setInsertionPointToEnd(function.addEntryBlock());
  SmallVector<Value> needed;
  for (const Check &check : conditions)
    needed.push_back(check.condition);
  llvm::append_range(needed, results);
  IRMapping copies;
  for (Operation *op : opsBehind(needed))
    b.clone(*op, copies);
  for (const Check &check : conditions) {
    b.setLocation(check.location);
    b.assertion(copies.lookup(check.condition), check.cause);
  }
  func::ReturnOp::create(
      b, b.getUnknownLoc(),
      llvm::map_to_vector(results, [&](Value v) { return copies.lookup(v); }));
  return function;
}

OwningOpRef<func::FuncOp> Preparation::functionOf(ArrayRef<Value> values) {
  return copyOut(copyIn(values), {});
}

OwningOpRef<func::FuncOp>
Preparation::functionFor(ArrayRef<func::FuncOp> readers,
                         StringRef precision) const {
  SetVector<StringAttr> read;
  for (func::FuncOp reader : readers)
    reader.walk([&](ParameterOp op) {
      if (prepared.contains(op.getNameAttr()))
        read.insert(op.getNameAttr());
    });
  auto conditions = llvm::filter_to_vector<0>(checks, [&](const Check &check) {
    return check.precision.empty() || check.precision == precision;
  });
  if (read.empty() && conditions.empty())
    return nullptr;
  OwningOpRef<func::FuncOp> function =
      copyOut(llvm::map_to_vector(
                  read, [&](StringAttr name) { return prepared.at(name); }),
              conditions);
  Builder b(getContext());
  function->setAllResultAttrs(llvm::map_to_vector(read, [&](StringAttr name) {
    return b.getDictionaryAttr({{nameAttribute, name}});
  }));
  return function;
}

ConstantData dataOf(ElementsAttr value) {
  OpBuilder b(value.getContext());
  OwningOpRef<ConstantOp> constant =
      ConstantOp::create(b, b.getUnknownLoc(), value.getType(), value);
  return ConstantData(*constant);
}

void makeParametersArguments(func::FuncOp function) {
  Builder b(function.getContext());
  Block &body = function.front();
  SmallVector<DictionaryAttr> attributes;
  function.getAllArgAttrs(attributes);
  for (auto op : llvm::make_early_inc_range(body.getOps<ParameterOp>())) {
    attributes.push_back(
        b.getDictionaryAttr({{nameAttribute, op.getNameAttr()}}));
    op.getResult().replaceAllUsesWith(
        body.addArgument(op.getType(), op.getLoc()));
    op.erase();
  }
  function.setType(
      b.getFunctionType(body.getArgumentTypes(), function.getResultTypes()));
  function.setAllArgAttrs(attributes);
}

} // namespace atlas
