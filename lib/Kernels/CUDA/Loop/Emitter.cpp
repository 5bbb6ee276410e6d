//===- Emitter.cpp - Kernels that give each thread one vector -------------===//

#include "lib/Codegen/CUDA/KernelWriter.h"

using namespace mlir;

namespace atlas {

CudaKernel emitLoop(KernelWriter &writer) {
  ArrayRef<Expr> domain = writer.fusion().getDomain();
  int64_t lanes = writer.schedule()["vector"];
  int64_t threads = writer.schedule()["threads"];
  Expr vectors = floorDiv(product(domain), lanes);
  Expr blocks = ceilDiv(vectors, threads);

  writer.addStatement("releaseConsumers();\nwaitForProducers();");
  writer.addCode([&](ElementEmitter &e) {
    Value thread = emitCall(e, "globalThread<Index>",
                            e.builder().getIndexType(), {}, "thread");
    e.emitIf(e.emitLess(e.variable(thread, blocks * threads), vectors), [&] {
      Expr offset = e.variable(thread, vectors) * lanes + e.lane(lanes);
      e.storeResults(delinearize(offset, domain));
    });
  });
  return writer.finish({.grid = {blocks}, .threads = threads});
}

} // namespace atlas
