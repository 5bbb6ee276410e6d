//===- Registry.cpp - The dialects, and constant folding's evaluator ------===//

#include "lib/Compiler/Registry.h"

#include "atlas/runtime.hpp"
#include "lib/Analysis/Origins.h"
#include "lib/Analysis/Preparation.h"
#include "lib/Artifact/Artifact.h"
#include "lib/Codegen/CPU/CpuProgram.h"
#include "lib/Compiler/Emission.h"
#include "lib/Compiler/Families.h"
#include "lib/Compiler/LocalCpu.h"
#include "lib/Transforms/Evaluator.h"
#include "lib/Transforms/Passes.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace atlas {

static LogicalResult run(func::FuncOp function,
                         std::span<const std::byte> artifact,
                         ArrayRef<ArrayRef<char>> arguments,
                         ArrayRef<MutableArrayRef<char>> results) {
  std::vector<atlas_tensor> inputs;
  for (auto [type, bytes] :
       llvm::zip_equal(function.getArgumentTypes(), arguments)) {
    auto tensor = cast<RankedTensorType>(type);
    inputs.push_back(
        {bytes.data(), ATLAS_HOST_MEMORY,
         static_cast<atlas_type>(artifactType(tensor.getElementType())),
         tensor.getShape().size(), tensor.getShape().data()});
  }
  std::vector<atlas_buffer> outputs;
  for (MutableArrayRef<char> bytes : results)
    outputs.push_back({bytes.data(), ATLAS_HOST_MEMORY, bytes.size()});
  try {
    runtime::Context(runtime::Model(artifact, "cpu")).run(inputs, outputs);
    return success();
  } catch (const runtime::Error &error) {
    return emitError(function.getLoc(), "cannot fold constants: ")
           << error.what();
  }
}

namespace {
struct CpuEvaluator final : Evaluator {
  using Evaluator::Evaluator;

  LogicalResult
  evaluate(func::FuncOp function, ArrayRef<ArrayRef<char>> arguments,
           ArrayRef<MutableArrayRef<char>> results) const override {
    // One instruction set for nearly all machines, so that they get the same
    // bits.
    Variant variant{localCpuTarget("cpu_avx2"), function.clone()};
    auto passes = PassManager::on<func::FuncOp>(function.getContext());
    for (const PipelinePhase &phase : pipelinePhases())
      if (phase.dependsOnTarget)
        phase.addPasses(passes, {.target = variant.target->name});
    passes.enableVerifier(false);
    if (failed(passes.run(*variant.function)) ||
        failed(verify(*variant.function)) ||
        failed(emitKernels(variant, /*checked=*/false)))
      return failure();

    ArtifactContents contents("constants", variant);
    auto artifact = rt::writeArtifact(contents.module, contents.constants);
    if (!artifact.ok())
      return emitError(function.getLoc(), artifact.status().message());
    return run(function, *artifact, arguments, results);
  }
};
} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<AtlasDialect, func::FuncDialect>();
  registry.addExtension(+[](MLIRContext *context, AtlasDialect *dialect) {
    dialect
        ->addInterfaces<BuiltinFamilies, CpuEvaluator, Origins, Preparation>();
    cpu::loadDialects(*context);
  });
}

} // namespace atlas
