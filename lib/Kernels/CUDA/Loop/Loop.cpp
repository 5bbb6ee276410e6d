//===- Loop.cpp - Elementwise kernels, a vector for each thread -----------===//
//
// This is also the fallback for a contraction that no other family takes, whose
// sum becomes a serial loop in each thread.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Cost.h"
#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

#include <cmath>

using namespace mlir;

namespace atlas {

constexpr int64_t smallBlock = 128, largeBlock = 256;

/// The widest vector that keeps accesses whole. One that straddled the end of a
/// row would split those of broadcasts, pads and gathers into scalars.
static int64_t widestVector(FusionOp fusion) {
  ArrayRef<Expr> domain = fusion.getDomain();
  bool isFlat = llvm::all_of(*fusion.getBody(), [](Operation &op) {
    if (auto broadcast = dyn_cast<BroadcastOp>(op))
      return broadcast.getAxes().empty();
    return isElementwise(&op) || isa<ReshapeOp, ConstantOp, YieldOp>(op);
  });
  while (!domain.empty() && domain.back() == 1)
    domain = domain.drop_back();
  // But with an element for each thread, a large kernel would take as long as
  // the GPU needs to start its blocks.
  constexpr int64_t manyPoints = 1 << 20;
  int64_t inRow = vectorWidth(fusion, product(domain.take_back()));
  return isFlat || (inRow == 1 && product(domain).hint() >= manyPoints)
             ? vectorWidth(fusion, product(domain))
             : inRow;
}

/// The cache lines that a warp touches in loading one element for each thread,
/// summed over the reads that are strided along the innermost axis.
static double stridedCacheLines(FusionOp fusion, int64_t vector) {
  constexpr double cacheLineBytes = 128;
  ArrayRef<Expr> domain = fusion.getDomain();
  SmallVector<size_t> innermostFirst;
  for (size_t axis : llvm::reverse(llvm::seq(domain.size())))
    if (domain[axis] != 1)
      innermostFirst.push_back(axis);

  double total = 0;
  for (const Access &read : pointwiseReads(fusion)) {
    Expr offset = read.offset();
    auto strideOf = [&](size_t axis) {
      return hintOf(
          offset.strideOf(Expr::index(axis, domain[axis])).value_or(0));
    };
    if (innermostFirst.empty() || strideOf(innermostFirst.front()) <= 1)
      continue;
    // The warp's threads spread over the axes, from the innermost outwards.
    auto elementBytes = double(byteWidth(elementTypeOf(read.tensor)));
    double lines = 1, threadsLeft = warpSize, step = double(vector);
    for (size_t axis : innermostFirst) {
      double threads =
          std::clamp(hintOf(domain[axis]) / step, 1.0, threadsLeft);
      double linesApart = strideOf(axis) * step * elementBytes / cacheLineBytes;
      lines *= std::clamp(threads * linesApart, 1.0, threads);
      threadsLeft /= threads;
      step = 1;
    }
    total += lines;
  }
  return total;
}

namespace {

struct LoopSchedule {
  /// The neighbouring points of the domain that a thread computes.
  int64_t vector = 0;
  int64_t threads = 0;

  static constexpr auto fields() {
    using S = LoopSchedule;
    return std::array{Field("vector", &S::vector),
                      Field("threads", &S::threads)};
  }
};

} // namespace

static LoopSchedule preferredSchedule(const Problem &problem) {
  int64_t vector = widestVector(problem.fusion());
  int64_t threads = product(problem.fusion().getDomain()).hint() / vector;
  // Small blocks spread a small problem over more SMs.
  bool isSmall = threads < problem.device().multiprocessors * 2 * largeBlock;
  return {vector, isSmall ? smallBlock : largeBlock};
}

namespace {

class LoopFamily final : public CudaFamily<Problem, LoopSchedule> {
public:
  StringRef name() const override { return "loop"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    FusionOp fusion = graph.fusion();
    if (kernelOwner(fusion))
      return Refusal{"computes no op that has a kernel of its own"};
    if (!fusion.getOps<ReduceOp>().empty())
      return Refusal{"computes no reduction"};
    if (isa_and_present<AttentionOp>(fusion.getAnchor()))
      return Refusal{"computes no attention"};

    Problem problem(graph, device);
    if (contractionFlops(fusion).upperBound() > 0)
      problem.caveat = "no tiled kernel takes this matmul or convolution, so "
                       "it runs as a plain loop, which is slow if it is large";
    return problem;
  }

  Schedules candidates(const Problem &problem) const override {
    LoopSchedule best = preferredSchedule(problem);
    Schedules schedules;
    for (int64_t threads :
         {best.threads, smallBlock + largeBlock - best.threads})
      for (int64_t vector : {best.vector, best.vector / 2})
        if (vector > 0)
          schedules.push_back({vector, threads});
    return schedules;
  }

  Resources resources(const Problem &,
                      const LoopSchedule &schedule) const override {
    return {.threads = schedule.threads};
  }

  /// It doesn't tell the schedules apart.
  Estimate estimate(const Problem &problem,
                    const LoopSchedule &) const override {
    constexpr double instructionsPerThread = 20, cyclesPerCacheLine = 1.8;
    FusionOp fusion = problem.fusion();
    const Device &device = problem.device();
    auto [vector, blockThreads] = preferredSchedule(problem);
    double points = std::max(hintOf(product(fusion.getDomain())), 1.0);
    double threads = points / double(vector);

    StreamingWork work = StreamingWork::of(fusion);
    work.blocks = std::ceil(threads / double(blockThreads));
    work.instructions += instructionsPerThread * threads;
    // While L1 serves an uncoalesced load, the SM gets little else done.
    double lines = stridedCacheLines(fusion, vector);
    work.instructions += points / warpSize * lines * cyclesPerCacheLine *
                         instructionsPerCycle(device);
    work.serialCycles = lines * double(vector) * cyclesPerCacheLine;

    // Each term of a contraction's sum computes two addresses, and waits for
    // both loads.
    constexpr double instructionsPerTerm = 40, cyclesPerTerm = 300;
    double terms = hintOf(contractionFlops(fusion)) / 2 / points;
    work.instructions += terms * (3 * points + instructionsPerTerm * threads);
    work.serialCycles += terms * cyclesPerTerm;
    return work.estimate(device);
  }

  Launch emit(const Problem &problem, const LoopSchedule &schedule,
              KernelWriter &writer) const override {
    ArrayRef<Expr> domain = problem.fusion().getDomain();
    Expr vectors = floorDiv(product(domain), schedule.vector);
    Expr blocks = ceilDiv(vectors, schedule.threads);

    writer.addStatement("releaseConsumers();\nwaitForProducers();");
    writer.addCode([&](ElementEmitter &e) {
      Value thread = emitCall(e, "globalThread<Index>",
                              e.builder().getIndexType(), {}, "thread");
      Expr launched = e.variable(thread, blocks * schedule.threads);
      e.emitIf(e.emitLess(launched, vectors), [&] {
        Expr offset = e.variable(thread, vectors) * schedule.vector +
                      e.lane(schedule.vector);
        e.storeResults(delinearize(offset, domain));
      });
    });
    return {.grid = {blocks}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createLoopFamily() {
  return std::make_unique<LoopFamily>();
}

} // namespace atlas
