//===- Assert.cpp - Kernels that fail a run on bad data -------------------===//
//
// Thread i tests element i of each condition, or of each part of a large one.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

using namespace mlir;

namespace atlas {

constexpr int64_t blockThreads = 256;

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

/// With one test for each thread, a large condition would take as long as the
/// GPU needs to start its blocks.
static int64_t partsOf(AssertOp op) {
  constexpr int64_t minSplit = 1 << 18, parts = 8;
  return elementCount(op.getCondition()).hint() >= minSplit ? parts : 1;
}

static Expr partLength(AssertOp op) {
  return ceilDiv(elementCount(op.getCondition()), partsOf(op));
}

namespace {

class AssertFamily final : public CudaFamily<Problem, EmptySchedule> {
public:
  StringRef name() const override { return "assert"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<AssertOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an assertion"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &) const override { return Schedules(1); }

  Resources resources(const Problem &, const EmptySchedule &) const override {
    return {.threads = blockThreads};
  }

  Estimate estimate(const Problem &problem,
                    const EmptySchedule &) const override {
    return StreamingWork::of(problem.fusion()).estimate(problem.device());
  }

  Launch emit(const Problem &problem, const EmptySchedule &,
              KernelWriter &writer) const override {
    auto assertions = problem.fusion().getOps<AssertOp>();
    Expr longest = 0;
    for (AssertOp op : assertions)
      longest = max(longest, partLength(op));
    Expr blocks = ceilDiv(longest, blockThreads);

    writer.include("error_word.cuh");
    writer.addParameter("u32 firstError", FirstErrorArgument{});
    // It doesn't wait for its producers: see BufferKind.ErrorWord.
    writer.addStatement("const ErrorWord errors{out0, firstError};\n"
                        "releaseConsumers();");
    writer.addCode([&](ElementEmitter &e) {
      CodeBuilder &b = e.builder();
      Value thread =
          emitCall(e, "globalThread<Index>", b.getIndexType(), {}, "thread");
      Expr id = e.variable(thread, blocks * blockThreads);
      // With no report between them, the loads are in flight together.
      SmallVector<Value> outcomes;
      for (AssertOp op : assertions) {
        Value &holds = outcomes.emplace_back();
        for (int64_t part : llvm::seq(partsOf(op)))
          holds = e.emitBoth(holds, emitTest(e, op.getCondition(),
                                             id + partLength(op) * part));
      }
      for (int32_t position = 0; Value holds : outcomes)
        emitCall(e, "errors.reportUnless", Type(),
                 {holds, emitConstant(b, b.getI32IntegerAttr(position++))});
    });
    return {.grid = {blocks}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createAssertFamily() {
  return std::make_unique<AssertFamily>();
}

} // namespace atlas
