//===- Family.cpp - `recurrence`: a recurrent layer in one launch ---------===//
//
// Blocks wait only for others of their own cluster, which the GPU starts
// together. So the kernel can't deadlock, however few clusters run at once.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Recurrence/Cost.h"
#include "lib/Kernels/CUDA/Recurrence/Emitter.h"

using namespace mlir;

namespace atlas {
namespace {

class RecurrenceFamily final
    : public CudaFamily<RecurrenceProblem, RecurrenceSchedule> {
public:
  StringRef name() const override { return "recurrence"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    constexpr int64_t maxDirections = 64;
    auto op = dyn_cast_if_present<RecurrenceOp>(kernelOwner(graph.fusion()));
    if (!op)
      return Refusal{"needs a recurrence"};
    if (op.getDirections() > maxDirections)
      return Refusal{"takes at most 64 directions"};
    return RecurrenceProblem(graph, device);
  }

  Schedules candidates(const RecurrenceProblem &problem) const override {
    int64_t batch = problem.op().getBatch().upperBound();
    Schedules schedules;
    for (int64_t sequences : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      for (int64_t cluster : {1, 2, 4, 8, 16})
        for (int64_t warps : {4, 8, 16})
          for (int64_t warpsK = 1; warpsK <= warps; warpsK *= 2)
            if (RecurrenceSchedule schedule{cluster, sequences, warps, warpsK};
                RecurrenceLayout(problem, schedule).fitsRegisters)
              schedules.push_back(schedule);
      if (sequences >= batch)
        break;
    }
    return schedules;
  }

  Resources resources(const RecurrenceProblem &problem,
                      const RecurrenceSchedule &schedule) const override {
    return {.threads = schedule.threads(),
            .sharedBytes = RecurrenceLayout(problem, schedule).sharedBytes,
            .clusterSize = schedule.cluster,
            .blocksPerSm = 1};
  }

  Estimate estimate(const RecurrenceProblem &problem,
                    const RecurrenceSchedule &schedule) const override {
    return estimateRecurrence(problem, schedule);
  }

  Launch emit(const RecurrenceProblem &problem,
              const RecurrenceSchedule &schedule,
              KernelWriter &writer) const override {
    return emitRecurrence(problem, schedule, writer);
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createRecurrenceFamily() {
  return std::make_unique<RecurrenceFamily>();
}

} // namespace atlas
