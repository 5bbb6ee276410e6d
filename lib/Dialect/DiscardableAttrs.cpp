//===- DiscardableAttrs.cpp - Verifies the atlas.* attributes -------------===//

#include "lib/Dialect/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas {

/// See lib/Analysis/Guards.h.
static bool isGuard(Attribute entry) {
  auto fields = dyn_cast<DictionaryAttr>(entry);
  if (!fields || !fields.getAs<StringAttr>("node"))
    return false;
  auto sizes = fields.getAs<SizesAttr>("sizes");
  auto relation = fields.getAs<StringAttr>("relation");
  auto axis = fields.getAs<IntegerAttr>("axis");
  return sizes && sizes.getValues().size() == 2 && relation &&
         llvm::is_contained(
             {"equal", "at_most", "multiple_of", "broadcasts_to", "matches"},
             relation.getValue()) &&
         (!axis || axis.getType().isSignlessInteger(64));
}

namespace {
/// A record of dialects/DiscardableAttrs.td.
struct DiscardableAttr {
  const char *name, *places, *summary;
  bool (*isValid)(Attribute);
};

#include "lib/Dialect/DiscardableAttrs.cpp.inc"
#define GET_DiscardableAttrTable_IMPL
#include "lib/Dialect/DiscardableAttrTable.inc"
} // namespace

/// Checks `attribute` against its declaration.
static LogicalResult verifyDeclared(Operation *op, NamedAttribute attribute,
                                    StringRef place) {
  StringRef name = attribute.getName();
  const DiscardableAttr *declared =
      llvm::find_if(DiscardableAttrTable, [&](const DiscardableAttr &row) {
        return name == row.name;
      });
  if (declared == std::end(DiscardableAttrTable))
    return op->emitError("the dialect has no attribute '") << name << "'";
  if (!llvm::is_contained(llvm::split(declared->places, ", "), place))
    return op->emitError("'") << name << "' is not allowed on '" << place
                              << "'; it is for: " << declared->places;
  if (!declared->isValid(attribute.getValue()))
    return op->emitError("'")
           << name << "' has a bad value; expected: " << declared->summary;
  return success();
}

LogicalResult AtlasDialect::verifyOperationAttribute(Operation *op,
                                                     NamedAttribute attribute) {
  return verifyDeclared(op, attribute, op->getName().getStringRef());
}

LogicalResult AtlasDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                     unsigned argument,
                                                     NamedAttribute attribute) {
  if (failed(verifyDeclared(op, attribute, "argument")))
    return failure();
  Type type = cast<FunctionOpInterface>(op).getArgumentTypes()[argument];
  if (attribute.getName() == initialAttribute &&
      cast<ElementsAttr>(attribute.getValue()).getType() != type)
    return op->emitError("'")
           << initialAttribute << "' must have its argument's type, " << type;
  if (auto tensor = dyn_cast<ShapedType>(type);
      attribute.getName() == weightAttribute &&
      (!tensor || !tensor.hasStaticShape()))
    return op->emitError("'") << weightAttribute << "' needs a static shape";
  return success();
}

static LogicalResult verifyReplaces(FunctionOpInterface function,
                                    unsigned result, IntegerAttr argument) {
  if (argument.getInt() >= function.getNumArguments())
    return function.emitError("'")
           << replacesAttribute << "' names argument " << argument.getInt()
           << ", but there is none";
  if (function.getArgAttr(argument.getInt(), weightAttribute))
    return function.emitError("a state cannot have '")
           << weightAttribute << "'";
  for (unsigned earlier : llvm::seq(result))
    if (function.getResultAttr(earlier, replacesAttribute) == argument)
      return function.emitError("'") << replacesAttribute << "' names argument "
                                     << argument.getInt() << " twice";
  return success();
}

/// Whether `result` is an `atlas.append` to the argument that it replaces. The
/// function's body has not been verified yet.
static bool appendsToItsArgument(FunctionOpInterface function,
                                 unsigned result) {
  auto replaced =
      function.getResultAttrOfType<IntegerAttr>(result, replacesAttribute);
  if (!replaced || function.isExternal() || function.front().empty() ||
      result >= function.front().back().getNumOperands())
    return false;
  auto append =
      function.front().back().getOperand(result).getDefiningOp<AppendOp>();
  auto argument = append && append->getNumOperands() > 0
                      ? dyn_cast<BlockArgument>(append->getOperand(0))
                      : nullptr;
  return argument && replaced.getValue() == argument.getArgNumber();
}

static LogicalResult verifyGrowingAxis(FunctionOpInterface function,
                                       unsigned result, IntegerAttr axis) {
  auto type = dyn_cast<RankedTensorType>(function.getResultTypes()[result]);
  if (!type || axis.getInt() >= type.getRank())
    return function.emitError("'")
           << growingAxisAttribute << "' must be an axis of its result";
  if (!appendsToItsArgument(function, result))
    return function.emitError("a result with '")
           << growingAxisAttribute
           << "' must be an atlas.append to the argument that it replaces";
  return success();
}

LogicalResult AtlasDialect::verifyRegionResultAttribute(
    Operation *op, unsigned, unsigned result, NamedAttribute attribute) {
  if (failed(verifyDeclared(op, attribute, "result")))
    return failure();
  auto function = cast<FunctionOpInterface>(op);
  if (attribute.getName() == replacesAttribute)
    return verifyReplaces(function, result,
                          cast<IntegerAttr>(attribute.getValue()));
  if (attribute.getName() == growingAxisAttribute)
    return verifyGrowingAxis(function, result,
                             cast<IntegerAttr>(attribute.getValue()));
  return success();
}

} // namespace atlas
