//===- Emitter.cpp - Fourier transforms on the chip -----------------------===//

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "lib/Kernels/CUDA/Fft/Schedule.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

CudaKernel emitFft(KernelWriter &writer) {
  auto op = cast<FftOp>(kernelOwner(writer.fusion()));
  Shape input = shapeOf(op.getInput()), result = shapeOf(op);
  FftBlock block{op.getLengthAttr().getInt(), writer.schedule()["lines"]};
  auto indexOf = [](ArrayRef<Expr> shape, ArrayRef<Expr> at) {
    Index line = delinearize(at[0], {shape[0], shape[2]});
    return Index{line[0], at[1], line[1],
                 IndexEmitter::lane(shape[3].constantTerm())};
  };

  writer.include("fft.cuh");
  writer.addSize("lines", op.getLines());
  writer.addSize("inputLength", input[1]);
  writer.addSize("resultLength", result[1]);
  writer.addHook({"read", {{"line", op.getLines()}, {"position", input[1]}}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   return e.storedElement(op.getInput(), indexOf(input, at));
                 });
  writer.addHook({"write",
                  {{"line", op.getLines()}, {"position", result[1]}},
                  {{"value", elementTypeOf(op), result[3].constantTerm()}}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange value) {
                   e.define(op, value[0]);
                   e.storeResults(indexOf(result, at));
                   return Value();
                 });
  writer.addStatement(
      llvm::formatv("FourierTransform<{0}, {1}, {2}, /*Interleaved=*/{3}>()\n"
                    "    .run</*Inverse=*/{4}, /*ComplexResult=*/{5}>(op);",
                    block.length, block.held(), block.lines, input[2] != 1,
                    op.getInverse(), result[3] == 2));
  // 64 registers a thread are enough, and leave room for 1024 threads.
  constexpr int64_t residentThreads = 1024;
  return writer.finish({.grid = {ceilDiv(op.getLines(), block.lines)},
                        .threads = block.threads(),
                        .sharedBytes = block.sharedBytes(),
                        .minBlocks = residentThreads / block.threads()});
}

} // namespace atlas
