//===- Emitter.cpp - Picks a family's emitter -----------------------------===//

#include "KernelWriter.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace atlas {

CudaKernel emitCudaKernel(FusionOp fusion, StringRef name, const Target &target,
                          bool checked) {
  KernelWriter writer(fusion, name, target, checked);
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
                  .Case("loop", emitLoop)
                  .Case("reduction", emitReduction)
                  .Case("transpose", emitTranspose);
  return emit(writer);
}

} // namespace atlas
