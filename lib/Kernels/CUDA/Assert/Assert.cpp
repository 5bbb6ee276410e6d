//===- Assert.cpp - Kernels that fail a run on bad data -------------------===//

#include "lib/Codegen/CUDA/KernelWriter.h"

using namespace mlir;

namespace atlas {

/// Element `id` of `condition`. A thread past its end repeats the last.
static Value emitTest(ElementEmitter &e, Value condition, const Expr &id) {
  CodeBuilder &b = e.builder();
  Shape shape = shapeOf(condition);
  Expr count = product(shape);
  auto test = [&] {
    Expr offset = e.variable(e.emit(min(id, count - 1)), count);
    return e.element(condition, delinearize(offset, shape));
  };
  Value hasElements = e.emitLess(0, count);
  if (!hasElements)
    return test();
  return e.emitIfElse(hasElements, b.getI1Type(), 1, test,
                      [&] { return emitConstant(b, b.getBoolAttr(true)); });
}

/// Thread i tests element i of each condition.
CudaKernel emitAssertions(KernelWriter &writer) {
  constexpr int64_t threads = 256;
  auto assertions = writer.fusion().getOps<AssertOp>();
  Expr longest = 0;
  for (AssertOp op : assertions)
    longest = max(longest, elementCount(op.getCondition()));
  Expr blocks = ceilDiv(longest, threads);

  writer.include("error_word.cuh");
  writer.addParameter("u32 firstError", FirstErrorArgument{});
  // It doesn't wait for its producers: see BufferKind.ErrorWord.
  writer.addStatement("const ErrorWord errors{out0, firstError};\n"
                      "releaseConsumers();");
  writer.addCode([&](ElementEmitter &e) {
    CodeBuilder &b = e.builder();
    Value thread =
        emitCall(e, "globalThread<Index>", b.getIndexType(), {}, "thread");
    Expr id = e.variable(thread, blocks * threads);
    // With no report between them, the loads are in flight together.
    SmallVector<Value> outcomes;
    for (AssertOp op : assertions)
      outcomes.push_back(emitTest(e, op.getCondition(), id));
    for (int32_t position = 0; Value holds : outcomes)
      emitCall(e, "errors.reportUnless", Type(),
               {holds, emitConstant(b, b.getI32IntegerAttr(position++))});
  });
  return writer.finish({.grid = {blocks}, .threads = threads});
}

} // namespace atlas
