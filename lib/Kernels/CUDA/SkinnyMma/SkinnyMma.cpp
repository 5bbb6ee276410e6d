//===- SkinnyMma.cpp - A matmul of tens of rows, on tensor cores ----------===//
//
// Batched decoding has too many rows for a GEMV, and too few to repay a
// shared-memory pipeline. contraction_skinny_mma.cuh describes the kernel.
//
//===----------------------------------------------------------------------===//

#include "lib/Dialect/Constants.h"
#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "lib/Kernels/CUDA/Common/Gemv.h"
#include "lib/Kernels/CUDA/Common/TiledContraction.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

/// What a thread loads at once, and what a quad does.
constexpr int64_t vectorBytes = 16, sliceBytes = 64;

namespace {

struct SkinnyMmaSchedule {
  int64_t tileM = 0, tileN = 0;
  /// The warps that share the tile's columns, and those that share its k.
  int64_t warpsN = 0, warpsK = 0;
  /// The slices of k that a warp has in flight.
  int64_t stages = 0;
  /// The blocks that share a tile's k.
  int64_t splitK = 0;
  bool cluster = false;

  static constexpr auto fields() {
    using S = SkinnyMmaSchedule;
    return std::array{
        Field("tile_m", &S::tileM),   Field("tile_n", &S::tileN),
        Field("warps_n", &S::warpsN), Field("warps_k", &S::warpsK),
        Field("stages", &S::stages),  Field("split_k", &S::splitK),
        Field("cluster", &S::cluster)};
  }

  int64_t threads() const { return warpsN * warpsK * warpSize; }
  /// For the operands, the accumulators, and the rest.
  int64_t registers() const {
    int64_t warpRows = tileN / warpsN;
    return stages * (tileM + warpRows) / 2 + tileM * warpRows / warpSize + 32;
  }
};

struct SkinnyMmaProblem : TiledContraction {
  using TiledContraction::TiledContraction;

  int64_t slices() const {
    return divideCeilSigned(depth * contraction.elementBytes(), sliceBytes);
  }
  int64_t tiles(const SkinnyMmaSchedule &schedule) const {
    return batches * divideCeilSigned(rows, schedule.tileM) *
           divideCeilSigned(columns, schedule.tileN);
  }
  /// How often a warp fills all its stages.
  int64_t rounds(const SkinnyMmaSchedule &schedule) const {
    return divideCeilSigned(slices(), schedule.splitK * schedule.warpsK *
                                          schedule.stages);
  }
};

class SkinnyMmaFamily final
    : public CudaFamily<SkinnyMmaProblem, SkinnyMmaSchedule> {
public:
  StringRef name() const override { return "skinny_mma"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    constexpr int64_t maxRows = 256, minSlices = 8;
    std::optional<Contraction> c = Contraction::ofStage(graph.fusion());
    if (!c || !isa<MatmulOp>(c->op()))
      return Refusal{"needs a matmul, and no reduction"};
    if (!suitsTensorCores(*c, device))
      return Refusal{"needs operands that this device's tensor cores take"};
    if (c->rows().upperBound() > maxRows)
      return Refusal{"takes at most 256 rows"};
    SkinnyMmaProblem problem(graph, device, *c);
    for (VectorAccess access : {problem.a, problem.b})
      if (access.axis != Axis::K ||
          access.width * c->elementBytes() != vectorBytes)
        return Refusal{"needs operands that it can load along k, 16 bytes at "
                       "a time"};
    if (problem.slices() < minSlices)
      return Refusal{"needs a k that is long enough for its warps to share"};
    if (!problem.b.isContiguous)
      return Refusal{"needs a right operand that is stored"};
    return problem;
  }

  Schedules candidates(const SkinnyMmaProblem &problem) const override {
    const Device &device = problem.device();
    bool isStatic = problem.contraction.tiles(1, 1).isConstant();
    Schedules schedules;
    for (int64_t tileM : {8, 16, 32}) {
      if (tileM >= 2 * std::max<int64_t>(problem.rows, 8) ||
          (tileM < 32 && 4 * tileM < problem.rows))
        continue;
      for (auto [tileN, warpsN] :
           {std::pair{16, 1}, {32, 1}, {48, 1}, {64, 1}, {64, 2}, {96, 2}})
        for (int64_t warps : {4, 8, 16})
          for (int64_t stages : {2, 3, 4})
            for (auto [splitK, cluster] : {std::pair{1, false},
                                           {2, true},
                                           {4, true},
                                           {8, true},
                                           {2, false},
                                           {4, false},
                                           {8, false}}) {
              SkinnyMmaSchedule schedule{tileM,  tileN,  warpsN, warps / warpsN,
                                         stages, splitK, cluster};
              if (schedule.registers() * schedule.threads() <= registersPerSm &&
                  schedule.registers() <= 224 &&
                  splitK * schedule.warpsK * stages <=
                      std::max<int64_t>(problem.slices() * 3 / 2, 8) &&
                  (splitK == 1 ||
                   ((cluster || isStatic) && problem.tiles(schedule) * splitK <=
                                                 3 * device.multiprocessors)))
                schedules.push_back(schedule);
            }
    }
    return schedules;
  }

  Resources resources(const SkinnyMmaProblem &problem,
                      const SkinnyMmaSchedule &schedule) const override {
    int64_t tileBytes = schedule.tileM * schedule.tileN * 4;
    Resources resources{.threads = schedule.threads(),
                        .sharedBytes = schedule.warpsK * schedule.tileM *
                                           (schedule.tileN + 4) * 4 +
                                       (schedule.cluster ? tileBytes : 0) + 8,
                        .clusterSize = schedule.cluster ? schedule.splitK : 1,
                        .blocksPerSm = 1};
    if (schedule.splitK > 1 && !schedule.cluster) {
      resources.scratchBytes =
          problem.tiles(schedule) * schedule.splitK * tileBytes;
      resources.counterBytes = problem.tiles(schedule) * 4;
    }
    return resources;
  }

  Estimate estimate(const SkinnyMmaProblem &problem,
                    const SkinnyMmaSchedule &schedule) const override {
    const Device &device = problem.device();
    int64_t blocks = problem.tiles(schedule) * schedule.splitK;
    int64_t perSm = divideCeilSigned(blocks, device.multiprocessors);
    int64_t resident = std::min(
        perSm, registersPerSm / (schedule.registers() * schedule.threads()));
    // A warp's load takes 64 bytes of each of eight rows, which suits neither
    // L1 nor DRAM as well as TMA's whole lines do.
    constexpr double bytesPerCycleOfSm = 27, bandwidthEfficiency = 0.75;
    constexpr double roundCycles = 800, startCycles = 600, sumsPerCycle = 16;
    constexpr double clusterCycles = 900, counterCycles = 1200;
    // All the SMs ask L2 for the same rows of A at once.
    constexpr double sharedRowCost = 1.5;
    double rows =
        double(schedule.tileN) +
        sharedRowCost *
            double(std::min(schedule.tileM, problem.rows) * schedule.warpsN);
    double smBytes = double(perSm) * rows * double(problem.slices()) /
                     double(schedule.splitK) * sliceBytes;
    auto waves = double(divideCeilSigned(perSm, resident));
    double latency = roundCycles * waves * double(problem.rounds(schedule));
    auto sums =
        double(perSm * schedule.warpsK * schedule.tileM * schedule.tileN);
    double cycles =
        overlapped(smBytes / bytesPerCycleOfSm, latency) + sums / sumsPerCycle;
    if (schedule.splitK > 1)
      cycles += schedule.cluster ? clusterCycles : counterCycles;
    return {device.launchSeconds() + device.seconds(startCycles) +
                overlapped(device.seconds(cycles),
                           problem.work.bytes /
                               (bandwidthEfficiency * device.bytesPerSecond)),
            {{"bytes", problem.work.bytes},
             {"cycles", cycles},
             {"blocks", double(blocks)},
             {"waves", waves},
             {"rounds", double(problem.rounds(schedule))},
             {"rows", double(problem.rows)},
             {"columns", double(problem.columns)},
             {"slices", double(problem.slices())},
             {"threads", double(schedule.threads())},
             {"registers", double(schedule.registers() * schedule.threads())},
             {"sm_bytes", smBytes}}};
  }

  Launch emit(const SkinnyMmaProblem &problem,
              const SkinnyMmaSchedule &schedule,
              KernelWriter &writer) const override {
    constexpr int64_t maxPrefetchBytes = 16 << 20;
    const Contraction &c = problem.contraction;
    writer.include("contraction_skinny_mma.cuh");
    addProblem(writer, c, schedule.tileM, schedule.tileN);
    writer.addSize("depth", c.depth());
    addConstants(writer, "int",
                 {{"warpsN", schedule.warpsN},
                  {"warpsK", schedule.warpsK},
                  {"stages", schedule.stages},
                  {"splitK", schedule.splitK}});
    bool loadsEarly = addRowOfB(writer, c);
    addConstants(
        writer, "bool",
        {{"cluster", schedule.cluster},
         {"prefetchB",
          loadsEarly && problem.device().hasBulkPrefetch &&
              byteCount(c.operand(Side::B)).upperBound() <= maxPrefetchBytes}});
    addOperand(writer, c, Side::A, problem.a);
    addOperand(writer, c, Side::B, problem.b);
    // The tile is small, so short vectors keep more threads at work.
    VectorAccess output = c.outputAccess();
    addEpilogue(writer, c,
                {Axis::N, output.axis == Axis::N
                              ? std::min<int64_t>(output.width, 2)
                              : 1});
    writer.addStatement(schedule.splitK > 1 && !schedule.cluster
                            ? "SkinnyMma<Op>(op).run(scratch, counters);"
                            : "SkinnyMma<Op>(op).run();");
    return {.grid = {c.tiles(schedule.tileM, schedule.tileN) * schedule.splitK},
            .tensorCoreType = c.element()};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createSkinnyMmaFamily() {
  return std::make_unique<SkinnyMmaFamily>();
}

} // namespace atlas
