//===- Loading.cpp - Reads a model of either kind -------------------------===//

#include "Loading.h"

#include "Marking.h"
#include "atlas/Dialect/ControlOps.h"
#include "atlas/Dialect/Ops.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace atlas {

static OwningOpRef<ModuleOp> parseMlir(MLIRContext &context,
                                       const Options &options) {
  const ImportOptions &import = options.import;
  if (import.shapes.empty() && import.dimensions.empty() &&
      import.formulas.empty() && import.bindings.empty() &&
      import.customOps.empty() && !import.seed)
    return parseSourceFile<ModuleOp>(options.model, &context);
  emitError(UnknownLoc::get(&context),
            "--shape, --dim, --bind, --custom-op and --seed are for ONNX "
            "models; an .mlir file states its own shapes and ops");
  return nullptr;
}

LogicalResult checkFunction(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(), isValidTensor))
    return function.emitError("the function must be one block, of tensors");
  WalkResult result = function.getBody().walk([](Operation *op) -> WalkResult {
    if (!isa_and_present<AtlasDialect>(op->getDialect()) &&
        !isa<func::ReturnOp>(op) && !isa<SegmentOp>(op->getParentOp()))
      return op->emitError("only ops of the atlas dialect can be compiled");
    return WalkResult::advance();
  });
  if (!result.wasInterrupted() && !isa<func::ReturnOp>(function.front().back()))
    return function.emitError("the function must end with a return");
  return failure(result.wasInterrupted());
}

/// A listing leaves out the data of its resources.
static LogicalResult checkWeights(func::FuncOp function) {
  WalkResult result = function.walk([](ConstantOp op) -> WalkResult {
    auto weight = dyn_cast<DenseResourceElementsAttr>(op.getValue());
    if (weight && !weight.getRawHandle().getBlob())
      return op.emitError("the file has no data for the weight '")
             << weight.getRawHandle().getKey() << "'";
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

FailureOr<LoadedModel> loadModel(MLIRContext &context, const Options &options) {
  OwningOpRef<ModuleOp> module =
      StringRef(options.model).ends_with_insensitive(".mlir") ||
              StringRef(options.model).ends_with_insensitive(".mlirbc")
          ? parseMlir(context, options)
          : importOnnx(context, options.model, options.import);
  if (!module)
    return failure();
  auto functions = module->getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(functions))
    return emitError(UnknownLoc::get(&context),
                     "the file must hold one function");
  func::FuncOp function = *functions.begin();
  if (failed(checkFunction(function)) || failed(checkWeights(function)) ||
      failed(markState(function, options)) ||
      failed(markKeptNodes(function, options)))
    return failure();
  function->remove();
  if (options.unfused)
    function->setAttr(unfusedAttribute, UnitAttr::get(&context));
  auto nodes = module.get()->getAttrOfType<IntegerAttr>(nodeCountAttribute);
  return LoadedModel{function,
                     nodes ? nodes.getInt()
                           : std::ssize(function.front().getOperations()) - 1};
}

} // namespace atlas
