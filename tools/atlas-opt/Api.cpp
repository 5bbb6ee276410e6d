//===- Api.cpp - atlas-opt, as a function of the library ------------------===//
//
// This is mlir-opt, except that no pass sees a function which atlas-compile
// would refuse.
//
//===----------------------------------------------------------------------===//

#include "atlas/compiler.h"

#include "lib/Compiler/Loading.h"
#include "lib/Compiler/Registry.h"
#include "lib/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "runtime/support/File.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace atlas;
using namespace mlir;

namespace {

/// Runs the passes that were asked for, if every function suits them.
struct CheckedPipeline : PassWrapper<CheckedPipeline, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckedPipeline)

  explicit CheckedPipeline(OpPassManager passes) : passes(std::move(passes)) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    passes.getDependentDialects(registry);
  }
  void runOnOperation() override {
    WalkResult checked = getOperation()->walk([](func::FuncOp function) {
      return WalkResult(checkFunction(function));
    });
    if (checked.wasInterrupted() || failed(runPipeline(passes, getOperation())))
      signalPassFailure();
  }

  OpPassManager passes;
};

} // namespace

static MlirOptMainConfig configure() {
  MlirOptMainConfig given = MlirOptMainConfig::createFromCLOptions();
  return MlirOptMainConfig(given).setPassPipelineSetupFn(
      [given](PassManager &passes) {
        if (failed(given.setupPassPipeline(passes)))
          return failure();
        if (!passes.empty()) {
          auto checked = std::make_unique<CheckedPipeline>(passes);
          passes.clear();
          passes.addPass(std::move(checked));
        }
        return success();
      });
}

int atlas_opt_main(int argc, char **argv) {
  DialectRegistry registry;
  registerDialects(registry);
  registerPasses();
  registerCSEPass();
  auto [source, destination] =
      registerAndParseCLIOptions(argc, argv, "Runs ATLAS's passes\n", registry);
  MlirOptMainConfig config = configure();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(
        MlirOptMain(argc, argv, source, destination, registry));

  llvm::InitLLVM llvm(argc, argv);
  rt::exitOnInterrupt("atlas-opt");
  auto refuse = [](const Twine &reason) {
    llvm::errs() << "atlas-opt: error: " << reason << '\n';
    return 1;
  };
  auto input = source == "-" ? llvm::MemoryBuffer::getSTDIN()
                             : llvm::MemoryBuffer::getFileAsStream(source);
  if (!input)
    return refuse("cannot read " + source + ": " + input.getError().message());
  if (destination == "-")
    return asMainReturnCode(
        MlirOptMain(llvm::outs(), std::move(*input), registry, config));

  if (rt::Status status = rt::checkReplacesNone(destination, {&source, 1});
      !status.ok())
    return refuse(status.message());
  std::string text;
  llvm::raw_string_ostream os(text);
  if (failed(MlirOptMain(os, std::move(*input), registry, config)))
    return 1;
  rt::Bytes bytes = rt::asBytes(text);
  rt::Status status = rt::writeFileAtomically(destination, {&bytes, 1});
  return status.ok() ? 0 : refuse(status.message());
}
