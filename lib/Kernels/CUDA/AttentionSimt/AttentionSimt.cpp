//===- AttentionSimt.cpp - Attention without tensor cores -----------------===//
//
// attention_simt.cuh describes the kernel.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/AttentionEmitter.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

constexpr int64_t keyTile = 64, minRows = 16;

/// The result's columns that a block computes.
static int64_t columnTile(const AttentionProblem &problem) {
  return std::min<int64_t>(llvm::PowerOf2Ceil(problem.paddedHeadDimV()), 128);
}

namespace {

struct AttentionSimtSchedule : AttentionTiling {
  int64_t columns = 0;

  static constexpr auto fields() {
    using S = AttentionSimtSchedule;
    return std::to_array<Field<S>>({{"rows", &S::rows},
                                    {"keys", &S::keys},
                                    {"section", &S::section},
                                    {"columns", &S::columns}});
  }
};

class AttentionSimtFamily final
    : public AttentionFamily<AttentionSimtSchedule> {
public:
  StringRef name() const override { return "attention_simt"; }

  Schedules candidates(const AttentionProblem &problem) const override {
    AttentionSimtSchedule schedule;
    schedule.keys = keyTile;
    schedule.columns = columnTile(problem);
    if (problem.diagonal())
      schedule.section = std::max<int64_t>(problem.batches.hint(), 1);
    // A taller tile reuses K and V more, so the tallest comes first for which
    // there are rows enough to fill both the tile and the GPU.
    Schedules schedules;
    for (int64_t rows : {minRows, 2 * minRows, 4 * minRows}) {
      schedule.rows = rows;
      bool isFull = rows < 2 * problem.rows.hint() &&
                    schedule.workItems(problem).hint() >=
                        problem.device().multiprocessors;
      schedules.insert(isFull ? schedules.begin() : schedules.end(), schedule);
    }
    return schedules;
  }

  Resources resources(const AttentionProblem &,
                      const AttentionSimtSchedule &schedule) const override {
    // Given no bound, ptxas spills registers so that more blocks fit.
    bool isLarge = schedule.rows * schedule.columns > 4096;
    return {.threads = 256, .blocksPerSm = isLarge ? 1 : 2};
  }

  /// It doesn't tell the tiles apart.
  Estimate estimate(const AttentionProblem &problem,
                    const AttentionSimtSchedule &) const override {
    constexpr double instructionsPerProduct = 3, cyclesPerStep = 2200;
    int64_t rows = problem.rows.hint(), columns = columnTile(problem);
    int64_t maxKeys = llvm::alignTo(problem.visibleKeys(0, rows), keyTile);
    int64_t meanKeys = (problem.visibleKeys(0, keyTile) + maxKeys) / 2;
    int64_t features = problem.paddedHeadDim() + columns;
    StreamingWork work = problem.work;
    work.instructions +=
        instructionsPerProduct * hintOf(problem.batches) *
        double(llvm::alignTo(rows, minRows)) * double(meanKeys * features) *
        double(divideCeilSigned(problem.headDimV.hint(),
                                std::max<int64_t>(columns, 1)));
    // A step loads 32 features of K, or 32 keys of V.
    int64_t stepsPerTile =
        divideCeilSigned(problem.headDim.hint(), 32) + keyTile / 32;
    int64_t steps = maxKeys / keyTile * stepsPerTile;
    work.serialCycles = cyclesPerStep * double(steps);
    return work.estimate(problem.device());
  }

  Launch emit(const AttentionProblem &problem,
              const AttentionSimtSchedule &schedule,
              KernelWriter &writer) const override {
    AttentionEmitter emitter(writer, problem);
    writer.include("attention_simt.cuh");
    emitter.addProblem(schedule, /*splitKv=*/1);
    emitter.addIntegers({{"ColumnTile", schedule.columns}});
    for (size_t operand : llvm::seq(problem.operands.size()))
      emitter.addLoadHook(operand, 4);
    emitter.addScoreHooks(1);
    emitter.addEpilogue(std::min<int64_t>(schedule.columns / 16, 4));
    writer.addStatement("simtAttention(op);");
    return {.grid = {schedule.workItems(problem),
                     ceilDiv(problem.headDimV, schedule.columns)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createAttentionSimtFamily() {
  return std::make_unique<AttentionSimtFamily>();
}

} // namespace atlas
