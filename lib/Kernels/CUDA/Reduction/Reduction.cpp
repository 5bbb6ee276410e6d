//===- Reduction.cpp - Softmaxes, norms and other reductions --------------===//

#include "lib/Kernels/CUDA/Reduction/Reduction.h"

#include "lib/Kernels/CUDA/Common/Roofline.h"

#include <cmath>

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

constexpr int64_t blockThreads = 256, maxThreads = 1024;

/// Whether the largest tensor that is read is contiguous along a kept axis.
static bool isColumnMajor(FusionOp fusion, const ReducedAxes &axes) {
  Index point = identityIndex(fusion.getDomain());
  SmallVector<Access> reads = pointwiseReads(fusion);
  const auto *largest = llvm::max_element(reads, [](auto &a, auto &b) {
    return elementCount(a.tensor).hint() < elementCount(b.tensor).hint();
  });
  Expr offset =
      reads.empty() ? linearize(point, fusion.getDomain()) : largest->offset();
  return llvm::any_of(axes.kept, [&](int64_t axis) {
    return offset.strideOf(point[axis]) == Expr(1);
  });
}

/// The extent that a vector has to divide so as to stay within one axis.
static Expr innermost(ArrayRef<Expr> shape) {
  for (const Expr &extent : llvm::reverse(shape))
    if (extent != 1)
      return extent;
  return 1;
}

/// What each thread spends on combining its partial result with the others of
/// its row: shuffles within a warp, and then shared memory across warps.
static double combiningInstructions(const ReductionSchedule &schedule) {
  constexpr double perShuffle = 3, perWarp = 2;
  int64_t inWarp = schedule.columnMajor
                       ? std::max<int64_t>(warpSize / schedule.rowsPerBlock, 1)
                       : std::min(schedule.threadsPerRow, warpSize);
  int64_t warps = schedule.threadsPerRow / inWarp;
  return double(schedule.rowLanes()) *
         (perShuffle * std::log2(double(inWarp)) +
          (warps > 1 ? perWarp * double(warps) : 0));
}

namespace {

/// The matrix at its hinted size, counted in a schedule's vectors.
struct RowShape {
  int64_t rows, length;

  RowShape(const ReducedAxes &axes, const ReductionSchedule &schedule)
      : rows(product(axes.keptShape).hint() / schedule.rowLanes()),
        length(std::max<int64_t>(
            product(axes.reducedShape).hint() / schedule.columnLanes(), 1)) {}

  /// How badly this many threads suit a row; 2 is a perfect fit. With rows to
  /// spare, a thread does best with a few loads in flight. With few rows,
  /// latency dominates, and it does best with one.
  double misfit(int64_t threadsPerRow, const Device &device) const {
    int64_t ideal = std::clamp<int64_t>(
        rows * length / (device.multiprocessors * maxThreads), 1, 4);
    int64_t loads = divideCeilSigned(length, threadsPerRow);
    double padding = double(loads * threadsPerRow) / double(length);
    return std::abs(std::log2(double(loads) / double(ideal))) + 2 * padding;
  }
};

class ReductionFamily final
    : public CudaFamily<ReductionProblem, ReductionSchedule> {
public:
  StringRef name() const override { return "reduction"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (kernelOwner(graph.fusion()))
      return Refusal{"computes no op that has a kernel of its own"};
    std::optional<ReducedAxes> axes = ReducedAxes::of(graph.fusion());
    if (!axes)
      return Refusal{"needs a reduction"};
    ReductionProblem problem(graph, device);
    problem.axes = *axes;
    return problem;
  }

  Schedules candidates(const ReductionProblem &problem) const override {
    constexpr int64_t maxCachedVectors = 8, maxCandidates = 4;
    constexpr int64_t manyRows = 1 << 18;
    const ReducedAxes &axes = problem.axes;
    ReductionSchedule schedule;
    schedule.columnMajor = isColumnMajor(problem.fusion(), axes);
    schedule.vector = vectorWidth(
        problem.fusion(),
        innermost(schedule.columnMajor ? axes.keptShape : axes.reducedShape));
    RowShape shape(axes, schedule);

    // A row takes part of a warp, or whole warps.
    SmallVector<int64_t> counts;
    // Interleaved rows are read eight vectors abreast, a whole cache line, if
    // that leaves a block for each SM.
    int64_t abreast =
        shape.rows >= 8 * problem.device().multiprocessors ? 8 : 4;
    int64_t limit = schedule.columnMajor && shape.rows > 1
                        ? blockThreads / abreast
                        : maxThreads;
    for (int64_t threads = 1; threads <= limit; threads *= 2) {
      if (threads < 2 * shape.length)
        counts.push_back(threads);
      if (!schedule.columnMajor && threads >= 2 * warpSize &&
          threads * 3 / 2 <= std::min(shape.length, limit))
        counts.push_back(threads * 3 / 2);
    }
    llvm::stable_sort(counts, [&](int64_t a, int64_t b) {
      return shape.misfit(a, problem.device()) <
             shape.misfit(b, problem.device());
    });

    Expr length = product(axes.reducedShape);
    int64_t maxLength =
        std::max<int64_t>(length.upperBound() / schedule.columnLanes(), 1);
    Schedules schedules;
    for (int64_t threads : ArrayRef(counts).take_front(maxCandidates)) {
      int64_t vectors = divideCeilSigned(maxLength, threads);
      bool isCached = vectors <= maxCachedVectors && length.lowerBound() > 0;
      schedule.threadsPerRow = threads;
      int64_t inBlock = schedule.columnMajor ? blockThreads : blockThreads / 2;
      // Blocks with so little to do would end faster than the GPU starts them.
      if (!schedule.columnMajor && vectors == 1 && shape.rows >= manyRows)
        inBlock = 2 * blockThreads;
      schedule.rowsPerBlock = std::max<int64_t>(inBlock / threads, 1);
      schedule.cachedVectors = isCached ? vectors : 0;
      schedules.push_back(schedule);
    }
    return schedules;
  }

  Resources resources(const ReductionProblem &,
                      const ReductionSchedule &schedule) const override {
    return {.threads = schedule.threads()};
  }

  /// It doesn't tell the schedules apart, and estimates the first.
  Estimate estimate(const ReductionProblem &problem,
                    const ReductionSchedule &) const override {
    constexpr double instructionsPerLoad = 20;
    constexpr double cyclesPerReduction = 150, cyclesPerUncachedLoad = 130;
    ReductionSchedule schedule = candidates(problem).front();
    RowShape shape(problem.axes, schedule);
    auto reductions =
        double(llvm::range_size(problem.fusion().getOps<ReduceOp>()));
    auto loads = double(divideCeilSigned(shape.length, schedule.threadsPerRow));

    StreamingWork work = StreamingWork::of(problem.fusion());
    work.blocks = double(divideCeilSigned(shape.rows, schedule.rowsPerBlock));
    work.instructions += work.blocks * double(schedule.threads()) *
                         (instructionsPerLoad * loads +
                          reductions * combiningInstructions(schedule));
    work.serialCycles = reductions * cyclesPerReduction;
    if (schedule.cachedVectors == 0) {
      bool storesPoints = !llvm::all_of(
          llvm::seq(problem.fusion().getNumResults()), [&](unsigned result) {
            return ReducedAxes::isPerRow(problem.fusion(), result);
          });
      double passes = reductions + (storesPoints ? 1 : 0);
      work.serialCycles += passes * loads * cyclesPerUncachedLoad;
    }
    return work.estimate(problem.device());
  }

  Launch emit(const ReductionProblem &problem,
              const ReductionSchedule &schedule,
              KernelWriter &writer) const override {
    return emitReduction(problem, schedule, writer);
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createReductionFamily() {
  return std::make_unique<ReductionFamily>();
}

} // namespace atlas
