//===- Layout.cpp - How a recurrence is spread over blocks and warps ------===//

#include "lib/Kernels/CUDA/Recurrence/Layout.h"

#include "lib/Analysis/Cost.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

static bool suitsTensorCores(RecurrenceOp op, const Device &device) {
  Type element = elementTypeOf(op.getWeights());
  if (element.isF32())
    return op.getTf32() && device.hasTf32Mma;
  return element.isF16() ? device.hasF16Mma : device.hasBf16Mma;
}

RecurrenceProblem::RecurrenceProblem(const StageGraph &graph,
                                     const Device &device)
    : Problem(graph, device), onTensorCores(suitsTensorCores(op(), device)),
      operand(onTensorCores ? elementTypeOf(op().getWeights())
                            : Float32Type::get(op().getContext())),
      accesses(std::ssize(op().getExtras()) + 1) {
  Shape history = shapeOf(op().getHistory());
  fusion().getBody()->walk([&](Operation *part) {
    if (isElementwise(part) &&
        (part->getParentOp() == op() || shapeOf(part->getResult(0)) == history))
      instructions += elementCost(part);
  });
}

/// Those that a thread needs besides the weights that it holds in them.
static int64_t countWorkingRegisters(const RecurrenceProblem &problem,
                                     const RecurrenceSchedule &schedule,
                                     const RecurrenceLayout &layout) {
  constexpr int64_t scalars = 36;
  int64_t groups = divideCeilSigned(schedule.sequences, 8);
  int64_t products =
      problem.onTensorCores
          ? groups * (4 * layout.chains * layout.tilesPerWarp + 8)
          : schedule.sequences * (2 * layout.tilesPerWarp + 8);
  // A point keeps its states, its extras, and the addresses that it steps
  // along.
  int64_t point = std::ssize(problem.op().getLast()) + problem.accesses + 6;
  return scalars + products + layout.pointsPerThread * point;
}

RecurrenceLayout::RecurrenceLayout(const RecurrenceProblem &problem,
                                   const RecurrenceSchedule &schedule) {
  constexpr int64_t vectorBytes = 16, barrierBytes = 8, maxRegisters = 255;
  constexpr int64_t fragmentRegisters = 8, fragmentsInFlight = 4;
  RecurrenceOp op = problem.op();
  int64_t width = byteWidth(problem.operand), lanes = vectorBytes / width;
  int64_t warpsM = schedule.warps / schedule.warpsK;
  blockUnits =
      divideCeilSigned(op.getUnits(), schedule.cluster * lanes) * lanes;
  pointsPerThread =
      divideCeilSigned(schedule.sequences * blockUnits, schedule.threads());
  tilesPerWarp =
      divideCeilSigned(op.getGates() * blockUnits, warpsM * tileRows);
  chunksPerWarp =
      divideCeilSigned(op.getUnits() * width, schedule.warpsK * chunkBytes);
  chains = tilesPerWarp * divideCeilSigned(schedule.sequences, 8) <= 2 ? 2 : 1;
  chunksInFlight = std::max<int64_t>(fragmentsInFlight / tilesPerWarp, 1);

  int64_t chunks = std::max(
      schedule.warpsK * chunksPerWarp,
      divideCeilSigned(schedule.cluster * blockUnits * width, chunkBytes));
  stateBytes = chunks * schedule.sequences * chunkBytes;
  // The padding puts a warp's accumulators in different banks.
  sumStride = warpsM * tilesPerWarp * tileRows + 4;
  sumsOffset = 2 * stateBytes;
  barriersOffset =
      sumsOffset + schedule.warpsK * schedule.sequences * sumStride * 4;
  weightsOffset = barriersOffset + 2 * barrierBytes;

  // Weights go to registers first, and then to shared memory. Those that are
  // elsewhere pass through registers too.
  int64_t chunkRegisters = tilesPerWarp * fragmentRegisters;
  int64_t chunkSharedBytes = chunkRegisters * 4 * schedule.threads();
  int64_t limit = std::min(registersPerSm / schedule.threads(), maxRegisters);
  int64_t sharedRoom = std::max<int64_t>(
      (problem.device().blockSharedBytes - weightsOffset) / chunkSharedBytes,
      0);
  int64_t working = countWorkingRegisters(problem, schedule, *this);
  for (int64_t passing :
       {int64_t(0), 3 * fragmentRegisters,
        fragmentsInFlight * fragmentRegisters + 4 * tilesPerWarp}) {
    int64_t spare = limit - working - passing;
    fitsRegisters = spare >= 0;
    registerChunks =
        std::clamp<int64_t>(spare / chunkRegisters, 0, chunksPerWarp);
    sharedChunks = std::min(chunksPerWarp - registerChunks, sharedRoom);
    streamedChunks = chunksPerWarp - registerChunks - sharedChunks;
    registers = working + passing + registerChunks * chunkRegisters;
    if (streamedChunks == 0 && (sharedChunks == 0 || passing > 0))
      break;
  }
  sharedBytes = weightsOffset + sharedChunks * chunkSharedBytes;
}

} // namespace atlas
