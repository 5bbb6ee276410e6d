//===- Mma.cpp - Matmuls and convolutions on mma.sync ---------------------===//
//
// contraction_mma.cuh describes the kernel and its hooks.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "lib/Kernels/CUDA/Common/TiledContraction.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

#include <cmath>

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

/// The floats added to each row of accumulators in shared memory, against bank
/// conflicts.
constexpr int64_t accumulatorPadding = 8;

namespace {

struct MmaSchedule {
  int64_t tileM = 0, tileN = 0;
  /// The grid of warps that covers the tile.
  int64_t warpsM = 0, warpsN = 0;
  int64_t tileK = 0;
  /// The depth of the shared-memory pipeline.
  int64_t stages = 0;
  int64_t blocksPerSm = 0;
  /// Whether an operand is loaded by `cp.async`, and not through registers.
  bool copyA = false, copyB = false;

  static constexpr auto fields() {
    using S = MmaSchedule;
    return std::array{Field("tile_m", &S::tileM),
                      Field("tile_n", &S::tileN),
                      Field("tile_k", &S::tileK),
                      Field("warps_m", &S::warpsM),
                      Field("warps_n", &S::warpsN),
                      Field("stages", &S::stages),
                      Field("blocks_per_sm", &S::blocksPerSm),
                      Field("copy_a", &S::copyA),
                      Field("copy_b", &S::copyB)};
  }

  int64_t warps() const { return warpsM * warpsN; }
  int64_t threads() const { return warps() * warpSize; }
};

} // namespace

/// `cp.async` moves at least 4 bytes, and `ldmatrix` transposes only 16-bit
/// operands.
static bool canCopyAsync(const TiledContraction &problem, VectorAccess access) {
  const Contraction &c = problem.contraction;
  return problem.device().hasAsyncCopy && access.isContiguous &&
         access.width * c.elementBytes() >= 4 &&
         (access.axis == Axis::K || is16BitFloat(c.element()));
}

static bool suitsIntegerMma(const Contraction &c, const Device &device) {
  return device.hasInt8Mma && c.element().isSignlessInteger(8) &&
         elementTypeOf(c.op()->getResult(0)).isInteger(32);
}

static int64_t stageBytes(const TiledContraction &problem,
                          const MmaSchedule &schedule) {
  return (schedule.tileM + schedule.tileN) * schedule.tileK *
         problem.contraction.elementBytes();
}

/// The registers, in fours, that a thread needs to load one stage: for the
/// vectors' addresses, and for their values unless both operands are copied.
static int64_t loaderVectors(const TiledContraction &problem,
                             const MmaSchedule &schedule) {
  int64_t vectors =
      (schedule.tileM / problem.a.width + schedule.tileN / problem.b.width) *
      schedule.tileK / schedule.threads();
  return vectors * (schedule.copyA && schedule.copyB ? 1 : 2);
}

namespace {

class MmaFamily final : public CudaFamily<TiledContraction, MmaSchedule> {
public:
  StringRef name() const override { return "mma"; }

  /// A large contraction repays a dense copy of an operand that it could not
  /// otherwise read 16 bytes at a time.
  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &device) const override {
    constexpr int64_t minProducts = 1 << 27, accessBytes = 16;
    std::optional<Contraction> c = Contraction::of(operand.getOwner());
    if (!c || !suitsTensorCores(*c, device) || c->isGemv() ||
        (c->tiles(1, 1) * c->depth()).hint() < minProducts)
      return std::nullopt;
    Side side = operand.getOperandNumber() == 0 ? Side::A : Side::B;
    VectorAccess access = c->access(side);
    int64_t fullWidth = accessBytes / c->elementBytes();
    // `ldmatrix` and `wgmma` transpose only 16-bit operands, so TF32 must be
    // K-major.
    bool isTransposedTf32 = side == Side::A && access.axis != Axis::K &&
                            !is16BitFloat(c->element());
    if ((access.width < fullWidth || isTransposedTf32) &&
        shapeOf(operand.get()).back().isMultipleOf(fullWidth))
      return OperandAccess::DenseCopy;
    return std::nullopt;
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    std::optional<Contraction> c = Contraction::ofStage(graph.fusion());
    if (!c)
      return Refusal{"needs a matmul or a convolution, and no reduction"};
    if (!suitsTensorCores(*c, device) && !suitsIntegerMma(*c, device))
      return Refusal{"needs operands that this device's tensor cores take"};
    return TiledContraction(graph, device, *c);
  }

  Schedules candidates(const TiledContraction &problem) const override {
    static constexpr auto tiles = std::to_array<MmaSchedule>({{128, 128, 2, 2},
                                                              {128, 128, 2, 4},
                                                              {128, 64, 2, 2},
                                                              {128, 64, 4, 2},
                                                              {128, 32, 4, 1},
                                                              {64, 128, 2, 2},
                                                              {64, 64, 2, 2},
                                                              {64, 32, 2, 2},
                                                              {32, 64, 2, 2},
                                                              {32, 32, 2, 2},
                                                              {16, 64, 1, 4},
                                                              {16, 32, 1, 2}});
    Schedules schedules;
    for (MmaSchedule schedule : tiles) {
      schedule.copyA = canCopyAsync(problem, problem.a);
      schedule.copyB = canCopyAsync(problem, problem.b);
      for (int64_t rowBytes : {128, 64})
        for (int64_t blocksPerSm : {1, 2, 3, 4}) {
          schedule.tileK = rowBytes / problem.contraction.elementBytes();
          schedule.blocksPerSm = blocksPerSm;
          if (chooseStages(problem, schedule) &&
              (blocksPerSm == 1 || canShareSm(problem, schedule)))
            schedules.push_back(schedule);
        }
    }
    return schedules;
  }

  Resources resources(const TiledContraction &problem,
                      const MmaSchedule &schedule) const override {
    // The epilogue reuses the pipeline's memory for the accumulators.
    int64_t accumulatorBytes =
        schedule.tileM * (schedule.tileN + accumulatorPadding) * 4;
    return {.threads = schedule.threads(),
            .sharedBytes =
                std::max(schedule.stages * stageBytes(problem, schedule),
                         accumulatorBytes),
            .blocksPerSm = schedule.blocksPerSm};
  }

  Estimate estimate(const TiledContraction &problem,
                    const MmaSchedule &schedule) const override {
    constexpr double productsPerLoad = 64, saturatingWarps = 12;
    constexpr double maxLoaderVectors = 16;
    // A step's barrier takes as long as a few more k.
    constexpr int64_t barrierK = 4;
    int64_t steps = divideCeilSigned(problem.depth, schedule.tileK);
    double stalls =
        std::sqrt(std::max(1.0, saturatingWarps / double(schedule.blocksPerSm *
                                                         schedule.warps())));
    double spills = std::max(1.0, double(loaderVectors(problem, schedule)) /
                                      maxLoaderVectors);
    double products =
        problem.productsPerK(schedule.tileM, schedule.tileN, productsPerLoad) *
        (double(steps * (schedule.tileK + barrierK)) * stalls) * spills *
        spills;
    // Loading and multiplying partly overlap.
    constexpr double exposed = 0.6;
    int64_t bytes = problem.contraction.elementBytes();
    double cycles = exposed * products * double(bytes) / mmaFlopsPerCycle;
    double flops = 2 * double(problem.batches * problem.rows) *
                   double(problem.columns * problem.depth);
    return problem.estimate(
        problem.device().seconds(cycles) +
        slowTensorCoreSeconds(flops, bytes, problem.device()));
  }

  Launch emit(const TiledContraction &problem, const MmaSchedule &schedule,
              KernelWriter &writer) const override {
    const Contraction &c = problem.contraction;
    writer.include("contraction_mma.cuh");
    addProblem(writer, c, schedule.tileM, schedule.tileN);
    writer.addSize("depth", c.depth());
    addConstants(writer, "int",
                 {{"tileK", schedule.tileK},
                  {"stages", schedule.stages},
                  {"warpsM", schedule.warpsM},
                  {"warpsN", schedule.warpsN},
                  {"padding", accumulatorPadding}});
    addConstants(writer, "bool",
                 {{"copyA", schedule.copyA}, {"copyB", schedule.copyB}});
    addOperand(writer, c, Side::A, problem.a, schedule.copyA);
    addOperand(writer, c, Side::B, problem.b, schedule.copyB);
    addEpilogue(writer, c, c.outputAccess());
    writer.addStatement("contractWithMma(op);");
    return {.grid = {c.tiles(schedule.tileM, schedule.tileN)},
            .tensorCoreType = c.element()};
  }

private:
  /// Gives `schedule` the deepest useful pipeline that fits, if one does.
  bool chooseStages(const TiledContraction &problem,
                    MmaSchedule &schedule) const {
    constexpr int64_t maxStages = 6, reservedBytes = 1024;
    const Device &device = problem.device();
    int64_t room =
        std::min(device.blockSharedBytes,
                 device.multiprocessorSharedBytes / schedule.blocksPerSm -
                     reservedBytes);
    int64_t useful = std::min(
        divideCeilSigned(std::max<int64_t>(problem.depth, 1), schedule.tileK) +
            1,
        schedule.copyA || schedule.copyB ? maxStages : 2);
    schedule.stages = std::min(useful, room / stageBytes(problem, schedule));
    int64_t minStages =
        std::min<int64_t>(useful, schedule.blocksPerSm > 1 ? 3 : 2);
    return schedule.stages >= minStages &&
           resources(problem, schedule).sharedBytes <= room;
  }

  /// Whether there are registers and tiles for `blocksPerSm` blocks on an SM.
  static bool canShareSm(const TiledContraction &problem,
                         const MmaSchedule &schedule) {
    constexpr int64_t otherRegisters = 64;
    int64_t registers =
        schedule.tileM * schedule.tileN +
        (otherRegisters + 4 * loaderVectors(problem, schedule)) *
            schedule.threads();
    return schedule.blocksPerSm * registers <= registersPerSm &&
           schedule.blocksPerSm <=
               problem.waves(schedule.tileM, schedule.tileN);
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createMmaFamily() {
  return std::make_unique<MmaFamily>();
}

} // namespace atlas
