//===- AttentionMma.cpp - Attention on mma.sync ---------------------------===//
//
// attention_mma.cuh describes the kernel.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/TensorCoreAttention.h"

using namespace mlir;

namespace atlas {
namespace {

struct AttentionMmaSchedule : TensorCoreTiling {
  static constexpr auto fields() {
    using S = AttentionMmaSchedule;
    return std::to_array<Field<S>>({{"rows", &S::rows},
                                    {"keys", &S::keys},
                                    {"section", &S::section},
                                    {"split_kv", &S::splitKv},
                                    {"cluster", &S::cluster},
                                    {"blocks_per_sm", &S::blocksPerSm},
                                    {"stages", &S::stages},
                                    {"key_warps", &S::keyWarps}});
  }

  /// A warp takes 16 rows.
  int64_t warps() const { return rows / 16 * keyWarps; }
  int64_t threads() const { return warps() * warpSize; }
};

} // namespace

/// The tiles' rows are padded as PaddedTile says.
static AttentionLayout layOut(const AttentionProblem &problem,
                              const AttentionMmaSchedule &schedule) {
  int64_t bytes = byteWidth(problem.element());
  return {problem, schedule, /*barrierBytes=*/0,
          [&](size_t operand, int64_t outer, int64_t inner) {
            bool contractsOuter =
                (operand == 2) != problem.operands[operand].transposed;
            return outer * (inner + (bytes == 4 && contractsOuter ? 4 : 8)) *
                   bytes;
          }};
}

static bool canCopyAsync(const AttentionOperand &operand,
                         const Device &device) {
  return device.hasAsyncCopy && operand.isAligned() &&
         operand.innerExtent().isMultipleOf(operand.chunk());
}

/// The registers that hold tiles on their way to shared memory.
static int64_t stagingRegisters(const AttentionProblem &problem,
                                const AttentionMmaSchedule &schedule) {
  std::array elements{schedule.rows * problem.paddedHeadDim(),
                      schedule.keys * problem.paddedHeadDim(),
                      schedule.keys * problem.paddedHeadDimV()};
  int64_t words = 0;
  for (auto [operand, count] : llvm::zip_equal(problem.operands, elements))
    if (!canCopyAsync(operand, problem.device()))
      words += count * 4 / operand.chunk();
  return words / schedule.threads();
}

/// Sets the fields that follow from the others. False if it doesn't fit.
static bool complete(const AttentionProblem &problem,
                     AttentionMmaSchedule &schedule) {
  constexpr int64_t otherRegisters = 72, maxRegisters = 255;
  constexpr int64_t maxThreadsPerSm = 1024, maxBlocksPerSm = 8;
  int64_t registers = otherRegisters +
                      liveRegisters(problem, schedule.warpKeys()) +
                      stagingRegisters(problem, schedule);
  schedule.section = largestSection(problem);
  schedule.stages = schedule.maxKeyTiles(problem) > 1 ? 2 : 1;
  schedule.blocksPerSm =
      std::min({layOut(problem, schedule).maxBlocksPerSm(problem.device()),
                registersPerSm / (registers * schedule.threads()),
                maxThreadsPerSm / schedule.threads(), maxBlocksPerSm});
  return registers <= maxRegisters && schedule.blocksPerSm > 0;
}

static BlockCycles blockCycles(const AttentionProblem &problem,
                               const AttentionMmaSchedule &schedule) {
  constexpr double efficiency = 0.948, softmaxScale = 2;
  constexpr double loadBytesPerCycle = 28.1, loadLatencyCycles = 1202;
  // It takes this many warps to issue loads as fast as they are served.
  constexpr double saturatingWarps = 2.6;
  auto warps = double(schedule.warps());
  int64_t elementBytes = byteWidth(problem.element());
  // A warp has a quarter of 64 rows, and runs on a quarter of the SM.
  double perWarp = tileCycles(problem, schedule.warpKeys(),
                              efficiency * mmaFlopsPerCycle, softmaxScale) *
                   double(elementBytes) / 2;
  double compute = perWarp * std::max(warps / 4, 1.0);
  double load = double(schedule.keys * elementBytes *
                       (problem.paddedHeadDim() + problem.paddedHeadDimV())) /
                loadBytesPerCycle;
  double arrival =
      loadLatencyCycles + load * std::max(saturatingWarps / warps, 1.0);
  return {.tileWork = std::max(perWarp * warps / 4, load) + 55.5,
          .itemWork = 111 * warps,
          .tileLatency = std::max(compute, arrival),
          .itemLatency = 832 + std::min(compute, arrival)};
}

namespace {

class AttentionMmaFamily final : public AttentionFamily<AttentionMmaSchedule> {
public:
  StringRef name() const override { return "attention_mma"; }

  Schedules candidates(const AttentionProblem &problem) const override {
    constexpr int64_t maxWarps = 8;
    Schedules schedules;
    AttentionMmaSchedule schedule;
    for (int64_t rows : {16, 32, 64, 128})
      for (int64_t keyWarps : {1, 2, 4})
        for (int64_t warpKeys : {64, 32, 16}) {
          schedule.rows = rows;
          schedule.keyWarps = keyWarps;
          schedule.keys = keyWarps * warpKeys;
          if (schedule.warps() > maxWarps ||
              rows >= 2 * problem.rows.hint() + 16 ||
              schedule.keys >= 2 * problem.keys.hint() + 16)
            continue;
          forEachSplit(problem, schedule, [&] {
            if (complete(problem, schedule))
              schedules.push_back(schedule);
          });
        }
    return schedules;
  }

  Resources resources(const AttentionProblem &problem,
                      const AttentionMmaSchedule &schedule) const override {
    return tensorCoreResources(problem, schedule, layOut(problem, schedule),
                               schedule.threads());
  }

  Estimate estimate(const AttentionProblem &problem,
                    const AttentionMmaSchedule &schedule) const override {
    return estimateTensorCoreAttention(problem, schedule,
                                       blockCycles(problem, schedule));
  }

  Launch emit(const AttentionProblem &problem,
              const AttentionMmaSchedule &schedule,
              KernelWriter &writer) const override {
    writer.include("attention_mma.cuh");
    beginTensorCoreKernel(writer, problem, schedule, layOut(problem, schedule));
    AttentionEmitter emitter(writer, problem);
    for (auto [position, operand] : llvm::enumerate(problem.operands))
      if (canCopyAsync(operand, problem.device()))
        emitter.addAddressHook(position);
      else
        emitter.addLoadHook(position, operand.chunk());
    return finishTensorCoreKernel(writer, problem, schedule, "mmaAttention",
                                  "op");
  }

private:
  std::optional<Refusal>
  findRefusal(const AttentionProblem &problem) const override {
    const Device &device = problem.device();
    Type element = problem.element();
    bool hasMma = element.isF16() ? device.hasF16Mma
                  : element.isBF16()
                      ? device.hasBf16Mma
                      : device.hasTf32Mma && problem.op.getTf32();
    if (!hasMma)
      return Refusal{"needs operands that this device's tensor cores take"};
    return findTensorCoreRefusal(problem);
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createAttentionMmaFamily() {
  return std::make_unique<AttentionMmaFamily>();
}

} // namespace atlas
