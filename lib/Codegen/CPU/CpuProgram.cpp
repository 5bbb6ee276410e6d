//===- CpuProgram.cpp - Fusions as machine code for the CPU ---------------===//
//
// Each fusion becomes a module of its own, and then an object, in parallel with
// the others. The objects are linked in the fusions' order, so the image
// doesn't depend on the threads.
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CPU/CpuProgram.h"

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Codegen/CPU/Lowering.h"
#include "lib/Codegen/CPU/MachineCode.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

using namespace mlir;

namespace atlas::cpu {

/// A kernel's own name might be that of a function that it calls.
constexpr llvm::StringLiteral entryName = "atlas_kernel";

void loadDialects(MLIRContext &context) {
  loadCodegenDialects(context);
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
  context.loadDialect<LLVM::LLVMDialect>();
}

/// `address` as a one-dimensional memref. Loads and stores need no more of its
/// descriptor than that.
static Value asMemRef(CodeBuilder &b, Value address, Type type) {
  auto descriptor = MemRefDescriptor::poison(
      b, b.getLoc(), LLVMTypeConverter(b.getContext()).convertType(type));
  descriptor.setAlignedPtr(b, b.getLoc(), address);
  return b.create<UnrealizedConversionCastOp>(type, Value(descriptor))
      .getResult(0);
}

static Value asIndex(CodeBuilder &b, Value integer) {
  return b.create<arith::IndexCastOp>(b.getIndexType(), integer);
}

static Value loadSlot(CodeBuilder &b, Value slots, size_t slot, Type type) {
  LLVM::GEPArg offset(static_cast<int32_t>(slot));
  return b.create<LLVM::LoadOp>(
      type, b.create<LLVM::GEPOp>(slots.getType(), b.getI64Type(), slots,
                                  ArrayRef(offset)));
}

/// Reads the fusion's environment from the launch's slots.
static Values loadEnvironment(CodeBuilder &b, FusionOp fusion, Value slots) {
  Values environment;
  for (auto [slot, type] :
       llvm::enumerate(ElementEmitter::environmentTypes(fusion)))
    environment.push_back(
        type.isIndex()
            ? asIndex(b, loadSlot(b, slots, slot, b.getI64Type()))
            : asMemRef(b, loadSlot(b, slots, slot, slots.getType()), type));
  return environment;
}

/// Builds the entry point, and says in `kernel` how to launch it.
static OwningOpRef<ModuleOp> buildModule(FusionOp fusion, bool checked,
                                         const Device &device,
                                         BodyEmitter emitBody,
                                         CpuKernel &kernel) {
  CodeBuilder b(fusion.getLoc(), fusion.getContext());
  OwningOpRef<ModuleOp> module = b.create<ModuleOp>();
  b.setInsertionPointToStart(module->getBody());
  Type pointer = b.getType<LLVM::LLVMPointerType>(), word = b.getI64Type();
  auto entry = b.create<LLVM::LLVMFuncOp>(
      entryName, LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(),
                                             {pointer, word, word, pointer}));
  b.setInsertionPointToStart(entry.addEntryBlock(b));
  KernelEmitter::Call call{
      asIndex(b, entry.getArgument(1)), asIndex(b, entry.getArgument(2)),
      asMemRef(b, entry.getArgument(3),
               MemRefType::get(ShapedType::kDynamic, b.getF32Type()))};
  Values environment = loadEnvironment(b, fusion, entry.getArgument(0));
  if (holdsAssertions(fusion))
    call.firstError =
        loadSlot(b, entry.getArgument(0), environment.size(), b.getI32Type());
  KernelEmitter emitter(b, fusion, environment, call, device, checked);
  emitBody(fusion, emitter);
  b.create<LLVM::ReturnOp>(ValueRange());

  for (unsigned i : llvm::seq(fusion.getNumOperands() + fusion.getNumResults()))
    kernel.arguments.emplace_back(BufferArgument{i});
  for (const Expr &dimension : dimensionsOf(fusion))
    kernel.arguments.emplace_back(SizeArgument{dimension, 64});
  if (call.firstError)
    kernel.arguments.emplace_back(FirstErrorArgument{});
  kernel.grid = {emitter.taskCount()};
  kernel.scratchBytes = emitter.scratchBytes();
  return module;
}

static LogicalResult compileKernel(FusionOp fusion, bool checked,
                                   const Device &device, BodyEmitter emitBody,
                                   CpuKernel &kernel, std::string &object) {
  OwningOpRef<ModuleOp> module =
      buildModule(fusion, checked, device, emitBody, kernel);
  if (failed(lowerToLLVM(*module, device)))
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(*module, context);
  if (!translated)
    return failure();
  if (auto error = compileToObject(*translated, device).moveInto(object))
    return emitError(fusion.getLoc(), "cannot compile the kernel '")
           << kernel.name << "': " << llvm::toString(std::move(error));
  return success();
}

FailureOr<CpuProgram> buildProgram(ArrayRef<FusionOp> fusions,
                                   ArrayRef<std::string> names,
                                   const Device &device, bool checked,
                                   BodyEmitter emitBody) {
  CpuProgram program;
  if (fusions.empty())
    return program;
  program.features = device.cpuExtensions;
  program.kernels.resize(fusions.size());
  MLIRContext &context = *fusions.front()->getContext();

  std::vector<std::string> objects(fusions.size());
  if (failed(
          failableParallelForEachN(&context, 0, fusions.size(), [&](size_t i) {
            program.kernels[i].name = names[i];
            return compileKernel(fusions[i], checked, device, emitBody,
                                 program.kernels[i], objects[i]);
          })))
    return failure();
  Symbols custom;
  for (FusionOp fusion : fusions)
    if (failed(linkCustomCode(program, fusion, custom)))
      return failure();
  for (auto [i, kernel] : llvm::enumerate(program.kernels))
    if (auto error = linkInto(program, objects[i], entryName, custom)
                         .moveInto(kernel.entry))
      return emitError(fusions[i]->getLoc(), "cannot link the kernel '")
             << kernel.name << "': " << llvm::toString(std::move(error));
  return program;
}

} // namespace atlas::cpu
