//===- Cost.cpp - How long a recurrence takes -----------------------------===//
//
// Barriers separate the phases of a step, so their times add up. Each has a
// latency, which other blocks on the SM can fill, and work, which they can't.
// The counts of cycles are fitted to an H200.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Recurrence/Cost.h"

#include <cmath>

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {
namespace {

/// In cycles.
struct Phase {
  double latency = 0, work = 0;
};

class StepModel {
public:
  StepModel(const RecurrenceProblem &problem,
            const RecurrenceSchedule &schedule)
      : problem(problem), schedule(schedule), layout(problem, schedule),
        warpsPerScheduler(double(schedule.warps) / 4) {}

  Phase product() const;
  Phase cell() const;
  Phase exchange() const;
  /// The cycles in which a block loads this many of each warp's chunks from L2.
  double loading(int64_t chunks) const;
  int64_t blocksPerSm() const;

  const RecurrenceProblem &problem;
  const RecurrenceSchedule &schedule;
  RecurrenceLayout layout;

private:
  double fragmentBytes(int64_t chunks) const {
    return double(schedule.warps * layout.tilesPerWarp * chunks *
                  RecurrenceLayout::tileRows * RecurrenceLayout::chunkBytes);
  }

  double warpsPerScheduler;
};

constexpr double sharedBytesPerCycle = 112;

} // namespace

double StepModel::loading(int64_t chunks) const {
  constexpr double smBytesPerCycle = 43, clusterBytesPerCycle = 680;
  return fragmentBytes(chunks) /
         std::min(smBytesPerCycle,
                  clusterBytesPerCycle / double(schedule.cluster));
}

Phase StepModel::product() const {
  constexpr double startCycles = 44, mmaCycles = 7.5, mmaLatencyCycles = 29,
                   fmaCycles = 1.3;
  int64_t groups = divideCeilSigned(schedule.sequences, 8);
  auto fragments = double(layout.tilesPerWarp * layout.chunksPerWarp);
  double arithmetic = 0, chain = 0;
  if (problem.onTensorCores) {
    arithmetic = fragments * double(2 * groups) * mmaCycles;
    chain = double(2 * layout.chunksPerWarp) * mmaLatencyCycles /
            double(layout.chains);
  } else {
    arithmetic = fmaCycles * double(schedule.sequences) *
                 (8 * fragments + double(16 * layout.tilesPerWarp));
  }
  double stateReads = double(schedule.warps * layout.chunksPerWarp) *
                      (problem.onTensorCores ? double(4 * groups)
                                             : double(2 * schedule.sequences));
  double reads =
      stateReads + fragmentBytes(layout.sharedChunks) / sharedBytesPerCycle;
  auto writes = double(schedule.warps * layout.tilesPerWarp * 4 * groups);
  double busy = overlapped(arithmetic * warpsPerScheduler, reads);
  return {startCycles + overlapped(chain, busy) - busy,
          busy + writes + loading(layout.streamedChunks)};
}

Phase StepModel::cell() const {
  constexpr double startCycles = 120, cyclesPerDependent = 0.9,
                   issueCycles = 2.6;
  RecurrenceOp op = problem.op();
  auto cells = double(op.getCells().size());
  auto sums = double(op.getGates() * schedule.warpsK);
  double instructions =
      double(problem.instructions + 4 * problem.accesses) / cells + 2 * sums;
  auto warps = double(
      divideCeilSigned(schedule.sequences * layout.blockUnits, warpSize));
  return {startCycles + cyclesPerDependent * instructions,
          std::max(std::ceil(warps / 4) * instructions * issueCycles,
                   warps * sums)};
}

Phase StepModel::exchange() const {
  constexpr double latencyCycles = 150, bytesPerCycle = 13;
  if (schedule.cluster == 1)
    return {};
  int64_t bytes = (schedule.cluster - 1) * schedule.sequences *
                  layout.blockUnits * byteWidth(problem.operand);
  return {latencyCycles, double(bytes) / bytesPerCycle};
}

int64_t StepModel::blocksPerSm() const {
  const Device &device = problem.device();
  return std::max<int64_t>(
      std::min(registersPerSm / (schedule.threads() * layout.registers),
               device.multiprocessorSharedBytes /
                   (layout.sharedBytes + device.reservedSharedBytes)),
      1);
}

static Estimate estimateBatch(const StepModel &model, int64_t batch) {
  const Device &device = model.problem.device();
  const RecurrenceSchedule &schedule = model.schedule;
  RecurrenceOp op = model.problem.op();
  Phase round;
  for (Phase phase : {model.product(), model.cell(), model.exchange()})
    round = {round.latency + phase.latency, round.work + phase.work};

  int64_t clusters =
      op.getDirections() *
      divideCeilSigned(std::max<int64_t>(batch, 1), schedule.sequences);
  int64_t places = std::max<int64_t>(
      device.usableMultiprocessors(schedule.cluster) / schedule.cluster, 1);
  // The busiest SM runs this many blocks, some of them together.
  int64_t blocks = divideCeilSigned(clusters, places);
  int64_t waves = divideCeilSigned(blocks, model.blocksPerSm());
  double rounds = hintOf(op.getSteps()) * double(op.getCells().size());
  double loading =
      model.loading(model.layout.registerChunks + model.layout.sharedChunks);
  double cycles = double(waves) * rounds * round.latency +
                  double(blocks) * (rounds * round.work + loading);
  return {device.launchSeconds(schedule.cluster) +
              double(waves) * device.memoryLatencySeconds +
              device.seconds(cycles),
          {{"latency_cycles", round.latency},
           {"work_cycles", round.work},
           {"blocks", double(blocks)},
           {"waves", double(waves)}}};
}

Estimate estimateRecurrence(const RecurrenceProblem &problem,
                            const RecurrenceSchedule &schedule) {
  // A cluster takes as long for one sequence as for all that it has room for.
  // So the smallest batch has a say: a schedule that gains a little at the hint
  // may take several times as long there.
  constexpr double smallestWeight = 1.0 / 3;
  StepModel model(problem, schedule);
  Expr batch = problem.op().getBatch();
  Estimate estimate = estimateBatch(model, batch.hint());
  double smallest = estimateBatch(model, batch.lowerBound()).seconds;
  estimate.seconds *= std::pow(smallest / estimate.seconds, smallestWeight);
  return estimate;
}

} // namespace atlas
