//===- Skinny.cpp - A contraction of a few rows, as a GEMV ----------------===//

#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "lib/Kernels/CUDA/Common/Gemv.h"

using namespace mlir;

namespace atlas {

static int64_t busyBlocks(const Device &device) {
  return device.multiprocessors / 2;
}

namespace {

struct SkinnySchedule {
  /// See GemvTile.
  int64_t tileM = 0, tileN = 0, threads = 0;
  /// The elements along k that a thread loads at once.
  int64_t vector = 0;

  static constexpr auto fields() {
    using S = SkinnySchedule;
    return std::array{Field("tile_m", &S::tileM), Field("tile_n", &S::tileN),
                      Field("threads", &S::threads),
                      Field("vector", &S::vector)};
  }
  GemvTile tile() const { return {tileM, tileN, threads}; }
};

class SkinnyFamily final : public CudaFamily<GemvProblem, SkinnySchedule> {
public:
  StringRef name() const override { return "skinny"; }

  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &) const override {
    if (!isa<MatmulOp>(operand.getOwner()) || operand.getOperandNumber() != 0)
      return std::nullopt;
    std::optional<Contraction> c = Contraction::of(operand.getOwner());
    if (!c || !c->isGemv())
      return std::nullopt;
    return OperandAccess::ComputedOnLoad;
  }

  MergeRole mergeRole(Stage stage, const Device &) const override {
    return GemvProblem::mergeRole(stage);
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (auto c = Contraction::ofStage(graph.stages().back())) {
      // Beyond one tile of rows, the multiplications outlast the loads.
      int64_t tiles = suitsTensorCores(*c, device) ? 1 : 4;
      if (c->rows().upperBound() > tiles * Contraction::maxGemvRows)
        return Refusal{"takes only a few rows"};
      if (!c->isKMajor())
        return Refusal{"needs floats of up to 32 bits with k contiguous"};
    }
    return GemvProblem::match(graph, device);
  }

  Schedules candidates(const GemvProblem &problem) const override {
    const Contraction &c = problem.c;
    int64_t width = std::min(c.access(Side::A).width, c.access(Side::B).width);
    int64_t vectors = llvm::divideCeilSigned(c.depth().hint(), width);
    int64_t tileM = std::min<int64_t>(llvm::PowerOf2Ceil(c.rows().upperBound()),
                                      Contraction::maxGemvRows);
    auto useful = int64_t(llvm::alignTo(vectors, 32));
    Schedules schedules;
    for (int64_t threads : {std::min<int64_t>(useful, 256), int64_t(512)})
      for (int64_t tileN : {8, 4, 2, 16})
        if (threads <= useful && tileM * tileN <= 32)
          schedules.push_back({tileM, tileN, threads, width});
    demoteSparse<SkinnySchedule>(schedules, c, busyBlocks(problem.device()));
    return schedules;
  }

  Resources resources(const GemvProblem &,
                      const SkinnySchedule &schedule) const override {
    return schedule.tile().resources();
  }

  Estimate estimate(const GemvProblem &problem,
                    const SkinnySchedule &schedule) const override {
    const Device &device = problem.device();
    Estimate estimate = schedule.tile().estimate(problem, busyBlocks(device));
    // Dequantising B through its hook takes about this for each weight.
    constexpr double dequantizeInstructions = 12, lanesPerSm = 128;
    const Contraction &c = problem.c;
    if (stripViews(c.operand(Side::B)).getDefiningOp<DequantizeOp>())
      estimate.seconds += device.seconds(
          dequantizeInstructions * hintOf(c.columns() * c.depth()) /
          (lanesPerSm * double(device.multiprocessors)));
    // Each further row takes a multiplication and a share of a conversion for
    // each weight, and a reduction of its own.
    constexpr double rowInstructions = 2.5, rowsCycles = 500;
    if (schedule.tileM > 1)
      estimate.seconds += device.seconds(
          rowsCycles + rowInstructions * double(schedule.tileM - 1) *
                           hintOf(c.tiles(schedule.tileM, 1) * c.depth()) /
                           (lanesPerSm * double(device.multiprocessors)));
    return estimate;
  }

  Launch emit(const GemvProblem &problem, const SkinnySchedule &schedule,
              KernelWriter &writer) const override {
    const Contraction &c = problem.c;
    writer.include("contraction_skinny.cuh");
    schedule.tile().begin(writer, problem);
    addPrologue(writer, c, schedule.vector);
    if (schedule.vector == c.access(Side::B).width)
      addRowOfB(writer, c);
    for (Side side : {Side::A, Side::B})
      addOperand(writer, c, side, {Axis::K, schedule.vector});
    addEpilogue(writer, c, {Axis::N, 1});
    writer.addStatement("contractSkinny(op);");
    return {.grid = {c.tiles(schedule.tileM, schedule.tileN)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createSkinnyFamily() {
  return std::make_unique<SkinnyFamily>();
}

} // namespace atlas
