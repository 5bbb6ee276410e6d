//===- Scan.cpp - Running totals, a block for one or more lines -----------===//

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;

namespace atlas {

/// The neighbouring elements of a line that a thread takes at a time.
constexpr int64_t itemsPerThread = 4;

/// The power of two from `least` to `most` that is nearest above `wanted`.
static int64_t powerWithin(int64_t wanted, int64_t least, int64_t most) {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::clamp(wanted, least, most)));
}

namespace {

struct ScanProblem : Problem {
  ScanProblem(const StageGraph &graph, const Device &device)
      : Problem(graph, device), shape(op().getLineShape()) {}

  ScanOp op() const { return cast<ScanOp>(kernelOwner(fusion())); }
  Expr lines() const { return shape[0] * shape[2]; }
  const Expr &length() const { return shape[1]; }
  /// Whether neighbours in memory belong to different lines.
  bool isInterleaved() const { return shape[2] != 1; }

  Shape shape;
};

struct ScanSchedule {
  int64_t threadsPerLine = 0, linesPerBlock = 0;

  static constexpr auto fields() {
    using S = ScanSchedule;
    return std::array{Field("threads_per_line", &S::threadsPerLine),
                      Field("lines_per_block", &S::linesPerBlock)};
  }
};

class ScanFamily final : public CudaFamily<ScanProblem, ScanSchedule> {
public:
  StringRef name() const override { return "scan"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<ScanOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an atlas.scan"};
    return ScanProblem(graph, device);
  }

  Schedules candidates(const ScanProblem &problem) const override {
    constexpr int64_t minThreads = 128, usualThreads = 256, maxThreads = 1024;
    int64_t lines = problem.isInterleaved()
                        ? powerWithin(problem.shape[2].hint(), 1, warpSize)
                        : 1;
    bool isFew =
        problem.lines().hint() < lines * problem.device().multiprocessors;
    int64_t threads = powerWithin(
        llvm::divideCeilSigned(problem.length().hint(), itemsPerThread),
        problem.isInterleaved() ? minThreads / lines : 1,
        (isFew ? maxThreads : usualThreads) / lines);
    return {{threads, std::max(lines, minThreads / threads)}};
  }

  Resources resources(const ScanProblem &,
                      const ScanSchedule &schedule) const override {
    return {.threads = schedule.threadsPerLine * schedule.linesPerBlock};
  }

  Estimate estimate(const ScanProblem &problem,
                    const ScanSchedule &schedule) const override {
    constexpr double instructionsPerElement = 12, cyclesPerChunk = 900;
    StreamingWork work = StreamingWork::of(problem.fusion());
    work.instructions +=
        instructionsPerElement * hintOf(product(problem.shape));
    work.blocks = hintOf(ceilDiv(problem.lines(), schedule.linesPerBlock));
    work.serialCycles =
        cyclesPerChunk *
        hintOf(ceilDiv(problem.length(),
                       schedule.threadsPerLine * itemsPerThread));
    return work.estimate(problem.device());
  }

  Launch emit(const ScanProblem &problem, const ScanSchedule &schedule,
              KernelWriter &writer) const override {
    ScanOp op = problem.op();
    Type element = elementTypeOf(op);
    int64_t vector = problem.isInterleaved() ? 1 : itemsPerThread;
    while (!problem.length().isMultipleOf(vector))
      vector /= 2;
    auto indexOf = [&](ArrayRef<Expr> at) {
      Index line = delinearize(at[0], {problem.shape[0], problem.shape[2]});
      return op.getIndex(line[0], at[1] + IndexEmitter::lane(vector), line[1]);
    };
    SmallVector<Hook::IndexParameter> place{
        {"line", problem.lines()}, {"position", problem.length(), vector}};

    writer.include("scan.cuh");
    writer.addSize("lines", problem.lines());
    writer.addSize("length", problem.length());
    writer.addHook({"identity", {}},
                   [&](ElementEmitter &e, ArrayRef<Expr>, ValueRange) {
                     return emitIdentity(e.builder(), op.getKind(), element);
                   });
    writer.addHook({"read", place},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     return e.storedElement(op.getInput(), indexOf(at));
                   });
    writer.addHook({"write", place, {{"totals", computeType(element), vector}}},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange value) {
                     e.define(op, value[0]);
                     e.storeResults(indexOf(at));
                     return Value();
                   });
    writer.addStatement(llvm::formatv(
        "scanLines<{0}, /*ThreadsPerLine=*/{1}, /*Lines=*/{2},\n"
        "          /*Interleaved=*/{3}, /*Items=*/{4}, /*Vector=*/{5}>(op);",
        combinerName(op.getKind(), element), schedule.threadsPerLine,
        schedule.linesPerBlock, problem.isInterleaved(), itemsPerThread,
        vector));
    return {.grid = {ceilDiv(problem.lines(), schedule.linesPerBlock)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createScanFamily() {
  return std::make_unique<ScanFamily>();
}

} // namespace atlas
