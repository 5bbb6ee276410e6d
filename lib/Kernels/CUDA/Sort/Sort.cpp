//===- Sort.cpp - Sorts and selections, a block for each row --------------===//

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;

namespace atlas {

static int64_t powerAbove(int64_t value) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(value, 1)));
}

namespace {

struct SortSchedule {
  int64_t threads = 0;
  /// The keys that a thread loads at a time.
  int64_t items = 0;

  static constexpr auto fields() {
    using S = SortSchedule;
    return std::array{Field("threads", &S::threads), Field("items", &S::items)};
  }
};

struct SortProblem : Problem {
  using Problem::Problem;

  SortOp op() const { return cast<SortOp>(kernelOwner(fusion())); }
  Expr rows() const { return shapeOf(op())[0]; }
  Expr length() const { return shapeOf(op().getKeys())[1]; }
  Expr kept() const { return shapeOf(op())[1]; }

  /// The words in shared memory.
  int64_t capacity(const SortSchedule &schedule) const {
    int64_t chunk = schedule.threads * schedule.items;
    return provablyAtMost(length(), chunk)
               ? chunk
               : powerAbove(kept().upperBound() + chunk);
  }
  /// See BlockSort. Where many keys are kept, a group has too few to give a
  /// useful seed, and each sort on the way is long.
  bool selects() const {
    constexpr int64_t maxSeeded = 128;
    return kept().hint() > maxSeeded &&
           !provablyAtMost(length(), SortOp::kernelCapacity);
  }
  /// A seed is of no use where most of a row is kept.
  int64_t seedLanes(const SortSchedule &schedule) const {
    return selects() || 4 * kept().hint() > length().hint()
               ? 0
               : std::min(schedule.threads / powerAbove(kept().upperBound()),
                          warpSize);
  }
};

class SortFamily final : public CudaFamily<SortProblem, SortSchedule> {
public:
  StringRef name() const override { return "sort"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto op = dyn_cast_if_present<SortOp>(kernelOwner(graph.fusion()));
    if (!op || !op.fitsKernel())
      return Refusal{"needs an atlas.sort that fits shared memory"};
    return SortProblem(graph, device);
  }

  Schedules candidates(const SortProblem &problem) const override {
    // Many small blocks stream best, and a large one sorts best.
    constexpr SortSchedule small{.threads = 256, .items = 8};
    constexpr SortSchedule large{.threads = 1024, .items = 2};
    if (!provablyAtMost(problem.length(), SortOp::kernelCapacity))
      return problem.kept().hint() > small.threads ? Schedules{large, small}
                                                   : Schedules{small, large};
    int64_t words = powerAbove(problem.length().upperBound());
    Schedules schedules;
    for (int64_t items : {4, 8, 2})
      if (words >= items * warpSize)
        schedules.push_back({words / items, items});
    return schedules.empty() ? Schedules{{warpSize, 1}} : schedules;
  }

  Resources resources(const SortProblem &problem,
                      const SortSchedule &schedule) const override {
    constexpr int64_t wordBytes = 8;
    return {.threads = schedule.threads,
            .sharedBytes = problem.capacity(schedule) * wordBytes};
  }

  /// It doesn't tell the schedules apart.
  Estimate estimate(const SortProblem &problem,
                    const SortSchedule &) const override {
    constexpr double instructionsPerKey = 10, instructionsPerPair = 16;
    constexpr double cyclesPerStep = 80;
    double rows = hintOf(problem.rows()), length = hintOf(problem.length());
    double sorted = std::max(std::min(length, 8 * hintOf(problem.kept())), 2.0);
    double steps = std::log2(sorted) * (std::log2(sorted) + 1) / 2;
    StreamingWork work = StreamingWork::of(problem.fusion());
    work.instructions += rows * (instructionsPerKey * length +
                                 instructionsPerPair * steps * sorted / 2);
    work.blocks = rows;
    work.serialCycles = steps * cyclesPerStep;
    return work.estimate(problem.device());
  }

  Launch emit(const SortProblem &problem, const SortSchedule &schedule,
              KernelWriter &writer) const override {
    SortOp op = problem.op();
    writer.include("sort.cuh");
    writer.addSize("length", problem.length());
    writer.addSize("kept", problem.kept());
    writer.addHook(
        {"key", {{"row", problem.rows()}, {"position", problem.length()}}},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
          return e.element(op.getKeys(), at);
        });
    writer.addHook({"write",
                    {{"row", problem.rows()}, {"rank", problem.kept()}},
                    {{"position", elementTypeOf(op)}}},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange value) {
                     e.define(op, value[0]);
                     e.storeResults(at);
                     return Value();
                   });
    writer.addStatement(llvm::formatv(
        "BlockSort</*Threads=*/{0}, /*Items=*/{1}, "
        "/*Capacity=*/{2}, /*SeedLanes=*/{3},\n"
        "          /*Selects=*/{4}>()\n    .run(op);",
        schedule.threads, schedule.items, problem.capacity(schedule),
        problem.seedLanes(schedule), problem.selects()));
    return {.grid = {problem.rows()}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createSortFamily() {
  return std::make_unique<SortFamily>();
}

} // namespace atlas
