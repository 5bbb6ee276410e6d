//===- RadixPass.cpp - A pass of a radix sort, a block for each tile ------===//

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

constexpr int64_t radixPassThreads = RadixPassOp::tileMultiple;

namespace {

struct RadixPassProblem : Problem {
  using Problem::Problem;

  RadixPassOp op() const { return cast<RadixPassOp>(kernelOwner(fusion())); }
  Expr tiles() const { return shapeOf(op().getTotals())[2]; }
  Expr blocks() const { return shapeOf(op())[0] * tiles(); }
};

class RadixPassFamily final
    : public CudaFamily<RadixPassProblem, EmptySchedule> {
public:
  StringRef name() const override { return "radix_pass"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    constexpr int64_t maxWordsPerThread = 32;
    auto op = dyn_cast_if_present<RadixPassOp>(kernelOwner(graph.fusion()));
    if (!op || op.getTile() > maxWordsPerThread * radixPassThreads)
      return Refusal{"needs an atlas.radix_pass whose tile fits registers"};
    return RadixPassProblem(graph, device);
  }

  Schedules candidates(const RadixPassProblem &) const override {
    return {EmptySchedule{}};
  }

  Resources resources(const RadixPassProblem &problem,
                      const EmptySchedule &) const override {
    constexpr int64_t counterBytes = 4;
    return {.threads = radixPassThreads,
            .sharedBytes = radixPassThreads / warpSize *
                           problem.op().getRadix() * counterBytes};
  }

  Estimate estimate(const RadixPassProblem &problem,
                    const EmptySchedule &) const override {
    // Each word is stored alone, and so moves a whole sector.
    constexpr double instructionsPerWord = 70, sectorBytes = 32;
    constexpr double serialCycles = 3000;
    double words = hintOf(elementCount(problem.op()));
    StreamingWork work = StreamingWork::of(problem.fusion());
    work.instructions += instructionsPerWord * words;
    work.bytes += sectorBytes * words;
    work.blocks = hintOf(problem.blocks());
    work.serialCycles = serialCycles;
    return work.estimate(problem.device());
  }

  Launch emit(const RadixPassProblem &problem, const EmptySchedule &,
              KernelWriter &writer) const override {
    RadixPassOp op = problem.op();
    Shape shape = shapeOf(op);
    Hook::IndexParameter row{"row", shape[0]};
    writer.include("radix_pass.cuh");
    writer.addSize("length", shape[1]);
    writer.addSize("tiles", problem.tiles());
    writer.addHook({"word", {row, {"position", shape[1]}}},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     return e.element(op.getWords(), at);
                   });
    writer.addHook(
        {"total", {row, {"digit", op.getRadix()}, {"tile", problem.tiles()}}},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
          return e.element(op.getTotals(), at);
        });
    writer.addHook(
        {"write", {row, {"place", shape[1]}}, {{"word", elementTypeOf(op)}}},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange value) {
          e.define(op, value[0]);
          e.storeResults(at);
          return Value();
        });
    writer.addStatement(
        llvm::formatv("RadixPass</*Threads=*/{0}, /*Items=*/{1}, "
                      "/*Shift=*/{2}, /*DigitBits=*/{3}>().run(op);",
                      radixPassThreads, op.getTile() / radixPassThreads,
                      op.getShift(), llvm::Log2_64(op.getRadix())));
    return {.grid = {problem.blocks()}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createRadixPassFamily() {
  return std::make_unique<RadixPassFamily>();
}

} // namespace atlas
