//===- Loop.cpp - Elementwise kernels, a vector for each thread -----------===//
//
// This is also the fallback for a contraction that no other family takes, whose
// sum becomes a serial loop in each thread. In a prelude it takes independent
// stages, and gives each a run of the blocks.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Cost.h"
#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "lib/Kernels/CUDA/Loop/Interleaving.h"

#include <cmath>

using namespace mlir;

namespace atlas {

constexpr int64_t smallBlock = 128, largeBlock = 256;

/// Whether a few points each take a long computation. A vector would leave
/// threads idle, and repeat all that code for each lane.
static bool isLongAndSmall(Stage stage) {
  constexpr int64_t maxPoints = 4096, minInstructions = 256;
  int64_t instructions = 0;
  for (Operation &op : stage.getBody()->without_terminator())
    if (isElementwise(&op))
      instructions += elementCost(&op);
  return instructions >= minInstructions &&
         product(stage.getDomain()).upperBound() <= maxPoints;
}

/// The widest vector that keeps accesses whole. One that straddled the end of a
/// row would split those of broadcasts, pads and gathers into scalars.
static int64_t widestVector(Stage stage) {
  if (isLongAndSmall(stage))
    return 1;
  ArrayRef<Expr> domain = stage.getDomain();
  bool isFlat = llvm::all_of(*stage.getBody(), [](Operation &op) {
    if (auto broadcast = dyn_cast<BroadcastOp>(op))
      return broadcast.getAxes().empty();
    return isElementwise(&op) || isa<ReshapeOp, ConstantOp, YieldOp>(op);
  });
  while (!domain.empty() && domain.back() == 1)
    domain = domain.drop_back();
  // But with an element for each thread, a large kernel would take as long as
  // the GPU needs to start its blocks.
  constexpr int64_t manyPoints = 1 << 20;
  int64_t inRow = vectorWidth(stage, product(domain.take_back()));
  return isFlat || (inRow == 1 && product(domain).hint() >= manyPoints)
             ? vectorWidth(stage, product(domain))
             : inRow;
}

/// The cache lines that a warp touches in loading one element for each thread,
/// summed over the reads that are strided along the innermost axis.
static double stridedCacheLines(Stage stage, int64_t vector) {
  constexpr double cacheLineBytes = 128;
  ArrayRef<Expr> domain = stage.getDomain();
  SmallVector<size_t> innermostFirst;
  for (size_t axis : llvm::reverse(llvm::seq(domain.size())))
    if (domain[axis] != 1)
      innermostFirst.push_back(axis);

  double total = 0;
  for (const Access &read : pointwiseReads(stage)) {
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

/// One stage's share of a kernel.
struct Loop {
  explicit Loop(Stage stage)
      : stage(stage), interleaving(Interleaving::of(stage)),
        vector(interleaving ? interleaving->widestVector()
                            : widestVector(stage)) {}

  Expr threads() const {
    return floorDiv(product(Stage(stage).getDomain()),
                    vector * (interleaving ? interleaving->rows : 1));
  }
  StreamingWork work(int64_t blockThreads, const Device &device) const;
  /// `thread` is below `launched`.
  void emit(ElementEmitter &e, Value thread, const Expr &launched) const;

  Stage stage;
  std::optional<Interleaving> interleaving;
  int64_t vector;
};

struct LoopProblem : Problem {
  using Problem::Problem;

  SmallVector<Loop, 1> loops;
};

} // namespace

StreamingWork Loop::work(int64_t blockThreads, const Device &device) const {
  constexpr double instructionsPerThread = 20, cyclesPerCacheLine = 1.8;
  double points = std::max(hintOf(product(Stage(stage).getDomain())), 1.0);
  double count = points / double(vector);

  StreamingWork work = StreamingWork::of(stage);
  work.blocks =
      std::ceil(std::max(hintOf(threads()), 1.0) / double(blockThreads));
  work.instructions += instructionsPerThread * count;
  // While L1 serves an uncoalesced load, the SM gets little else done.
  double lines = stridedCacheLines(stage, vector);
  if (interleaving)
    lines /= double(vector);
  work.instructions += points / warpSize * lines * cyclesPerCacheLine *
                       instructionsPerCycle(device);
  work.serialCycles = lines * double(vector) * cyclesPerCacheLine;

  // Each term of a contraction's sum computes two addresses, and waits for
  // both loads.
  constexpr double instructionsPerTerm = 40, cyclesPerTerm = 300;
  double terms = hintOf(contractionFlops(stage)) / 2 / points;
  work.instructions += terms * (3 * points + instructionsPerTerm * count);
  work.serialCycles += terms * cyclesPerTerm;
  return work;
}

void Loop::emit(ElementEmitter &e, Value thread, const Expr &launched) const {
  e.emitIf(e.emitLess(e.variable(thread, launched), threads()), [&] {
    Expr first = e.variable(thread, threads()) * vector;
    if (interleaving)
      interleaving->emit(e, first, vector);
    else
      e.storeResults(
          stage, delinearize(first + e.lane(vector), Stage(stage).getDomain()));
  });
}

/// Gives each loop, whose size must be fixed, its own run of blocks. Returns
/// the number of those.
static int64_t emitSideBySide(ElementEmitter &e, ArrayRef<Loop> loops,
                              Value thread, int64_t blockThreads) {
  auto roundedThreads = [&](const Loop &loop) {
    return int64_t(llvm::alignTo(loop.threads().upperBound(), blockThreads));
  };
  int64_t total = 0, start = 0;
  for (const Loop &loop : loops)
    total += roundedThreads(loop);
  Expr id = e.variable(thread, total);
  for (const Loop &loop : loops) {
    e.emitIf(e.emitLess(Expr(start - 1), id),
             [&] { loop.emit(e, e.emit(id - start), total - start); });
    start += roundedThreads(loop);
  }
  return total / blockThreads;
}

/// The schedule's vector is the first loop's. The others keep their own.
static LoopSchedule preferredSchedule(const LoopProblem &problem) {
  int64_t threads = 0;
  for (const Loop &loop : problem.loops)
    threads += loop.threads().hint();
  // Small blocks spread a small problem over more SMs.
  bool isSmall = threads < problem.device().multiprocessors * 2 * largeBlock;
  return {problem.loops.front().vector, isSmall ? smallBlock : largeBlock};
}

static bool isPlain(Stage stage) {
  return !kernelOwner(stage) && !stage.getAnchor() &&
         stage.getOps<ReduceOp>().empty();
}

namespace {

class LoopFamily final : public CudaFamily<LoopProblem, LoopSchedule> {
public:
  StringRef name() const override { return "loop"; }

  MergeRole mergeRole(Stage stage, const Device &) const override {
    int64_t points = product(stage.getDomain()).asConstant().value_or(0);
    return fusionOf(stage).getPrelude() && isPlain(stage) && points > 0
               ? MergeRole::Leader
               : MergeRole::None;
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!graph.edges().empty())
      return Refusal{"takes only independent stages together"};
    LoopProblem problem(graph, device);
    for (Stage stage : graph.stages()) {
      if (kernelOwner(stage))
        return Refusal{"computes no op that has a kernel of its own"};
      if (!stage.getOps<ReduceOp>().empty())
        return Refusal{"computes no reduction"};
      if (isa_and_present<AttentionOp>(stage.getAnchor()))
        return Refusal{"computes no attention"};
      problem.loops.emplace_back(stage);
    }
    if (contractionFlops(graph.fusion()).upperBound() > 0)
      problem.caveat = "no tiled kernel takes this matmul or convolution, so "
                       "it runs as a plain loop, which is slow if it is large";
    return problem;
  }

  Schedules candidates(const LoopProblem &problem) const override {
    LoopSchedule best = preferredSchedule(problem);
    Schedules schedules;
    for (int64_t threads :
         {best.threads, smallBlock + largeBlock - best.threads})
      for (int64_t vector : {best.vector, best.vector / 2})
        if (vector > 0)
          schedules.push_back({vector, threads});
    return schedules;
  }

  Resources resources(const LoopProblem &,
                      const LoopSchedule &schedule) const override {
    return {.threads = schedule.threads};
  }

  /// It doesn't tell the schedules apart.
  Estimate estimate(const LoopProblem &problem,
                    const LoopSchedule &) const override {
    int64_t blockThreads = preferredSchedule(problem).threads;
    StreamingWork total;
    for (const Loop &loop : problem.loops) {
      StreamingWork work = loop.work(blockThreads, problem.device());
      total.bytes += work.bytes;
      total.instructions += work.instructions;
      total.blocks += work.blocks;
      total.serialCycles = std::max(total.serialCycles, work.serialCycles);
    }
    return total.estimate(problem.device());
  }

  Launch emit(const LoopProblem &problem, const LoopSchedule &schedule,
              KernelWriter &writer) const override {
    SmallVector<Loop, 1> loops = problem.loops;
    loops.front().vector = schedule.vector;
    Expr blocks = ceilDiv(loops.front().threads(), schedule.threads);

    writer.addStatement("releaseConsumers();\nwaitForProducers();");
    writer.addCode([&](ElementEmitter &e) {
      Value thread = emitCall(e, "globalThread<Index>",
                              e.builder().getIndexType(), {}, "thread");
      if (loops.size() == 1)
        loops.front().emit(e, thread, blocks * schedule.threads);
      else
        blocks = emitSideBySide(e, loops, thread, schedule.threads);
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
