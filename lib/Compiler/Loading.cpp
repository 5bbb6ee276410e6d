//===- Loading.cpp - Reads a model of either kind -------------------------===//

#include "lib/Compiler/Loading.h"

#include "lib/Analysis/Preparation.h"
#include "lib/Compiler/CustomHeaders.h"
#include "lib/Compiler/ExportedProgram.h"
#include "lib/Compiler/Marking.h"
#include "lib/Compiler/Parameters.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/Ops.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace atlas {

static bool isMlir(StringRef path) {
  if (path.ends_with_insensitive(".mlir") ||
      path.ends_with_insensitive(".mlirbc"))
    return true;
  constexpr size_t magicBytes = 4;
  if (!llvm::sys::fs::is_regular_file(path))
    return false;
  auto start = llvm::MemoryBuffer::getFileSlice(path, magicBytes, 0);
  return start && isBytecode(**start);
}

bool isOnnx(StringRef path) {
  return !isExportedProgram(path) && !isMlir(path);
}

/// Null after an error.
static std::unique_ptr<llvm::MemoryBuffer> readMlir(MLIRContext &context,
                                                    StringRef path) {
  if (isExportedProgram(path))
    return translateExportedProgram(context, path);
  auto text = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/true,
                                          /*IsVolatile=*/true, llvm::Align(64));
  if (text)
    return std::move(*text);
  emitError(UnknownLoc::get(&context), "cannot read the file: ")
      << text.getError().message();
  return nullptr;
}

static OwningOpRef<ModuleOp> parseMlir(MLIRContext &context,
                                       const CompileRequest &request) {
  const ImportOptions &import = request.import;
  if (!import.shapes.empty() || !import.dimensions.empty() ||
      !import.formulas.empty() || !import.bindings.empty() ||
      !import.customOps.empty() || import.seed) {
    emitError(UnknownLoc::get(&context),
              "--shape, --dim, --bind, --custom-op and --seed are for ONNX "
              "models; an .mlir or a .pt2 file states its own shapes and ops");
    return nullptr;
  }
  std::unique_ptr<llvm::MemoryBuffer> text = readMlir(context, request.model);
  if (!text)
    return nullptr;
  // The weights of bytecode stay in the buffer, and share the manager.
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(text), llvm::SMLoc());
  return parseSourceFile<ModuleOp>(sources, &context);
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
  WalkResult result = function.walk([](Operation *op) -> WalkResult {
    auto weight = isa<ConstantOp, ParameterOp>(op)
                      ? op->getAttrOfType<DenseResourceElementsAttr>("value")
                      : nullptr;
    if (weight && !weight.getRawHandle().getBlob())
      return op->emitError("the file has no data for the weight '")
             << weight.getRawHandle().getKey() << "'";
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

/// Takes out the function that a listing has for the work on parameters.
static FailureOr<OwningOpRef<func::FuncOp>> takePrepare(ModuleOp module) {
  auto prepare = module.lookupSymbol<func::FuncOp>(prepareName);
  if (!prepare || llvm::hasSingleElement(module.getOps<func::FuncOp>()))
    return OwningOpRef<func::FuncOp>();
  if (failed(checkFunction(prepare)) || failed(checkWeights(prepare)))
    return failure();
  for (Operation &op : prepare.getOps())
    if (isControl(&op) || isCustom(&op) || isa<SegmentOp, FusionOp>(op))
      return op.emitError("this op cannot be in @prepare");
  prepare->remove();
  return OwningOpRef(prepare);
}

FailureOr<LoadedModel>
loadModel(MLIRContext &context, const CompileRequest &request, Remedy &remedy) {
  ImportFailure refusal;
  OwningOpRef<ModuleOp> module =
      isOnnx(request.model)
          ? importOnnx(context, request.model, request.import, &refusal)
          : parseMlir(context, request);
  if (!module) {
    remedy = findRemedy(context, request, refusal);
    return failure();
  }
  FailureOr<OwningOpRef<func::FuncOp>> prepare = takePrepare(*module);
  if (failed(prepare))
    return failure();
  auto functions = module->getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(functions))
    return emitError(UnknownLoc::get(&context),
                     "the file must hold one function");
  func::FuncOp function = *functions.begin();
  if (failed(checkFunction(function)) || failed(checkWeights(function)) ||
      failed(markState(function, request)) ||
      failed(markKeptNodes(function, request)))
    return failure();
  function->remove();
  if (request.unfused)
    function->setAttr(unfusedAttribute, UnitAttr::get(&context));
  auto nodes = module.get()->getAttrOfType<IntegerAttr>(nodeCountAttribute);
  LoadedModel model{function,
                    nodes ? nodes.getInt()
                          : std::ssize(function.front().getOperations()) - 1};
  if (auto files = module.get()->getAttrOfType<ArrayAttr>(filesAttribute))
    for (Attribute file : files)
      if (auto path = dyn_cast<StringAttr>(file))
        model.files.push_back(path.str());
  if (!llvm::all_of(request.targets.devices, std::mem_fn(&Device::isCpu)) &&
      failed(inlineCudaHeaders(function, model.files)))
    return failure();
  if (failed(declareParameters(model, prepare->get(), request)))
    return failure();
  return model;
}

} // namespace atlas
