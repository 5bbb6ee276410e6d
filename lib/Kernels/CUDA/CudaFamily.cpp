//===- CudaFamily.cpp - Picks a family's emitter --------------------------===//

#include "lib/Codegen/CUDA/KernelWriter.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace atlas {

/// Whether a skeleton's own indices might not fit 32 bits. The margin covers
/// the overhang of tiles and windows.
static bool hasLargeTensor(FusionOp fusion) {
  constexpr int64_t limit = (int64_t(1) << 31) - (int64_t(1) << 26);
  bool wide = false;
  fusion->walk([&](Operation *op) {
    // A chain's scores have no storage, and are never linearized.
    if (op != fusion && !isa<FusionOp>(op->getParentOp()))
      return;
    for (Value value : op->getOperands())
      wide |= elementCount(value).upperBound() > limit;
    op->getAttrDictionary().walk([&](SizesAttr sizes) {
      for (const Expr &size : sizes.getValues())
        wide |= size.upperBound() > limit || size.lowerBound() < -limit;
    });
  });
  return wide;
}

static CudaKernel emitWith(KernelWriter &writer) {
  declareCustomCode(writer);
  using Emit = CudaKernel (*)(KernelWriter &);
  Emit emit = llvm::StringSwitch<Emit>(writer.schedule().getFamily())
                  .Case("row_chain", emitRowChain)
                  .Case("attention_wgmma", emitWgmmaAttention)
                  .Case("attention_mma", emitMmaAttention)
                  .Case("attention_simt", emitSimtAttention)
                  .Case("depthwise", emitDepthwise)
                  .Case("narrow_weights", emitNarrowWeights)
                  .Case("skinny", emitSkinny)
                  .Case("wgmma", emitWgmma)
                  .Case("mma", emitMma)
                  .Case("fma", emitFma)
                  .Case("fft", emitFft)
                  .Case("custom", emitCustom)
                  .Case("assert", emitAssertions)
                  .Case("loop", emitLoop)
                  .Case("reduction", emitReduction)
                  .Case("transpose", emitTranspose);
  return emit(writer);
}

CudaKernel emitCudaKernel(FusionOp fusion, StringRef name, const Device &target,
                          bool checked) {
  KernelWriter writer(fusion, name, target, checked, hasLargeTensor(fusion));
  CudaKernel kernel = emitWith(writer);
  if (!writer.overflowsIndex())
    return kernel;
  KernelWriter wide(fusion, name, target, checked, /*wideIndex=*/true);
  return emitWith(wide);
}

} // namespace atlas
