//===- Family.cpp - `cpu_reduction`: any fusion with a reduction ----------===//

#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CPU/Reduction/Kernel.h"

using namespace mlir;

namespace atlas::cpu {

/// Vectors run along the axis in which the largest input is contiguous.
static ReductionNest chooseNest(FusionOp fusion) {
  AxisSorter sorter(fusion);
  ArrayRef<Stream> streams = sorter.footprint.streams;
  ReducedAxes axes = ReducedAxes::of(fusion).value_or(ReducedAxes());
  auto kept = sorter.nonUnit(axes.kept), reduced = sorter.nonUnit(axes.reduced);
  auto inputs = llvm::filter_to_vector(
      streams.drop_front(fusion.getNumResults()), [&](const Stream &stream) {
        return sorter.contiguousAxis(stream, kept) ||
               sorter.contiguousAxis(stream, reduced);
      });
  const Stream *main = largest(inputs);
  if (!main)
    main = largest(streams);

  ReductionNest nest;
  std::optional<int64_t> keptAxis = sorter.contiguousAxis(*main, kept);
  // So few terms would fill little of a vector, and then have to be folded.
  constexpr int64_t fewTerms = 4;
  if (!keptAxis && !kept.empty() &&
      hintOf(sorter.group(reduced).extent()) <= fewTerms &&
      sorter.domain[kept.back()].hint() > fewTerms)
    keptAxis = kept.back();
  nest.across = keptAxis.has_value();
  if (nest.across) {
    nest.innerKept = sorter.takeRun(kept, keptAxis);
    nest.outerKept = sorter.group(kept);
  } else {
    nest.innerKept = sorter.group(kept);
    nest.innerReduced =
        sorter.takeRun(reduced, sorter.contiguousAxis(*main, reduced));
  }
  nest.outerReduced = sorter.group(reduced);

  ArrayRef<int64_t> run = nest.vectorized().axes;
  nest.isDense = sorter.footprint.isExact && !run.empty() &&
                 llvm::all_of(streams, [&](const Stream &stream) {
                   auto stride =
                       stream.offset.strideOf(sorter.point[run.back()]);
                   return stride == Expr(0) || stride == Expr(1);
                 });
  return nest;
}

namespace {
struct ReductionProblem : Problem {
  ReductionProblem(const StageGraph &graph, const Device &device)
      : Problem(graph, device), nest(chooseNest(graph.fusion())) {}

  ReductionNest nest;
};

struct ReductionFamily final : CpuFamily<ReductionProblem, ReductionSchedule> {
  StringRef name() const override { return "cpu_reduction"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    FusionOp fusion = graph.fusion();
    if (fusion.getOps<ReduceOp>().empty() || kernelOwner(fusion))
      return Refusal{"needs a reduction"};
    return ReductionProblem(graph, device);
  }

  Schedules candidates(const ReductionProblem &problem) const override {
    // Enough independent accumulators to hide the latency of an addition.
    constexpr int64_t maxUnroll = 4;
    const ReductionNest &nest = problem.nest;
    int64_t vector =
        nest.vectorized().vectorLanes(problem.device().vectorLanes());
    bool isLong = nest.vectorized().extent().hint() >= 2 * maxUnroll * vector;
    int64_t unroll = nest.isDense && isLong ? maxUnroll : 1;
    int64_t length = typicalExtent(nest.outerReduced.extent()) *
                     typicalExtent(nest.innerReduced.extent());
    int64_t rows =
        std::max(powerOfTwoFloor(pointsPerTask(problem.fusion()) / length),
                 nest.across ? vector * unroll : 1);
    return {ReductionSchedule{vector, unroll, rows}};
  }

  Estimate estimate(const ReductionProblem &problem,
                    const ReductionSchedule &) const override {
    return estimateKernel(problem, plainContractionCycles(problem.fusion()));
  }

  void emit(const ReductionProblem &problem, const ReductionSchedule &schedule,
            KernelEmitter &e) const override {
    emitReductionKernel(e, problem.fusion(), problem.nest, schedule);
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuReductionFamily() {
  return std::make_unique<cpu::ReductionFamily>();
}

} // namespace atlas
