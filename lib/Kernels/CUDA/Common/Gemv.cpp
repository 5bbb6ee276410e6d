//===- Gemv.cpp - What the families for a few rows share ------------------===//

#include "lib/Kernels/CUDA/Common/Gemv.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"
#include "lib/Kernels/CUDA/Common/ContractionHooks.h"

using namespace mlir;

namespace atlas {

/// The length of a row, if `stage` only rescales rows by sums over them.
static std::optional<Expr> normalizedLength(Stage stage) {
  // Each block runs these reductions serially; beyond two, a separate kernel is
  // faster.
  constexpr int64_t maxReductions = 2;
  constexpr size_t maxInputs = 4;
  std::optional<ReducedAxes> axes = ReducedAxes::of(stage);
  if (!axes || stage.getAnchor() || kernelOwner(stage) ||
      stage->getNumResults() != 1 || inputsOf(stage).size() > maxInputs)
    return std::nullopt;
  auto reductions = stage.getOps<ReduceOp>();
  auto isSum = [](ReduceOp op) {
    Type element = elementTypeOf(op);
    return op.getKind() == ReduceKind::Sum &&
           (element.isF32() || is16BitFloat(element));
  };
  int64_t rows = std::max<int64_t>(product(axes->keptShape).upperBound(), 1);
  if (!llvm::all_of(reductions, isSum) ||
      rows > maxReductions / int64_t(llvm::range_size(reductions)))
    return std::nullopt;
  Index point = identityIndex(stage.getDomain());
  bool keepsOrder =
      linearize(stage.getResultIndex(0, point), shapeOf(stage->getResult(0))) ==
      linearize(point, stage.getDomain());
  if (!keepsOrder ||
      (!axes->kept.empty() && axes->kept.back() > axes->reduced.front()))
    return std::nullopt;
  return product(axes->reducedShape);
}

/// Whether `rows` is A, through reshapes, and has no other use.
static bool isOnlyA(Value rows, const Contraction &c) {
  while (rows.hasOneUse() && isa<ReshapeOp>(*rows.user_begin()))
    rows = rows.user_begin()->getResult(0);
  return rows.hasOneUse() && rows == c.operand(Side::A);
}

GemvProblem::GemvProblem(const StageGraph &graph, const Device &device,
                         Contraction contraction)
    : Problem(graph, device), c(std::move(contraction)) {}

MergeRole GemvProblem::mergeRole(Stage stage) {
  if (std::optional<Contraction> c = Contraction::ofStage(stage))
    return isa<MatmulOp>(c->op()) && c->batches() == 1 && c->isGemv()
               ? MergeRole::Leader
               : MergeRole::None;
  return normalizedLength(stage) ? MergeRole::Follower : MergeRole::None;
}

Match GemvProblem::match(const StageGraph &graph, const Device &device) {
  std::optional<Contraction> c = Contraction::ofStage(graph.stages().back());
  if (!c)
    return Refusal{"needs a matmul or a convolution last"};
  GemvProblem problem(graph, device, *c);
  if (graph.stages().size() == 1)
    return problem;

  Stage norm = graph.stages().front();
  if (graph.stages().size() > 2 || normalizedLength(norm) != c->depth())
    return Refusal{"takes no stage before a matmul but a norm of its rows"};
  if (!isOnlyA(norm->getResult(0), *c))
    return Refusal{
        "needs a norm that only matmuls read, as their left operand"};
  problem.reductions = int64_t(llvm::range_size(norm.getOps<ReduceOp>()));
  problem.scope = Scope::Block;
  return problem;
}

Estimate GemvTile::estimate(const GemvProblem &problem,
                            int64_t busyBlocks) const {
  // Most of a reduction's time is hidden by the first loads of B.
  constexpr double reductionCycles = 200;
  const Device &device = problem.device();
  double blocks = std::max(hintOf(problem.c.tiles(tileM, tileN)), 1.0);
  Estimate estimate = estimateStreaming(
      problem.fusion(), device, std::min(blocks / double(busyBlocks), 1.0));
  estimate.seconds +=
      device.seconds(reductionCycles * double(problem.reductions * tileM));
  estimate.features.append({{"blocks", blocks},
                            {"rows", hintOf(problem.c.rows())},
                            {"depth", hintOf(problem.c.depth())}});
  return estimate;
}

void GemvTile::begin(KernelWriter &writer, const GemvProblem &problem) const {
  addProblem(writer, problem.c, tileM, tileN);
  writer.addSize("depth", problem.c.depth());
  addConstants(writer, "int", {{"threads", threads}});
}

bool addRowOfB(KernelWriter &writer, const Contraction &c) {
  constexpr int64_t accessBytes = 16;
  auto element = [&](const Expr &b, const Expr &n, const Expr &k) {
    return resolveViews(c.operand(Side::B), c.index(Side::B, b, n, k));
  };
  Expr k = Expr::index(0, c.depth());
  if (!writer.target().hasDependentLaunch ||
      !isReadOnlyInRun(c.operand(Side::B)) ||
      c.access(Side::B).width * c.elementBytes() != accessBytes ||
      element(0, 0, k).offset().strideOf(k) != Expr(1))
    return false;
  writer.addHook({"rowOfB", {{"b", c.batches()}, {"n", c.columns()}}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   return emitAddress(e, element(at[0], at[1], 0));
                 });
  return true;
}

} // namespace atlas
