//===- Family.cpp - `cpu_attention`: attention and back-to-back GEMMs -----===//

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/CPU/Attention/Kernel.h"
#include "lib/Kernels/CPU/CpuFamily.h"

using namespace mlir;

namespace atlas::cpu {

/// Whether each of `matrices` is row-major or column-major in a stored tensor.
static bool isRowOrColumnMajor(Value matrices) {
  Shape batches = shapeOf(matrices);
  Expr column = Expr::index(2, batches.pop_back_val());
  Expr row = Expr::index(1, batches.pop_back_val());
  Index index = delinearize(Expr::index(0, product(batches)), batches);
  index.append({row, column});
  Expr offset = resolveViews(matrices, index).offset();
  auto strideOf = [&](const Expr &axis) {
    return axis.isConstant() ? std::optional(Expr(1)) : offset.strideOf(axis);
  };
  std::optional<Expr> down = strideOf(row), along = strideOf(column);
  return down && along && (*down == 1 || *along == 1);
}

namespace {
/// The extents are the hinted ones.
struct AttentionProblem : Problem {
  AttentionProblem(const StageGraph &graph, const Device &device,
                   AttentionOp op)
      : Problem(graph, device), op(op),
        batches(
            typicalExtent(product(ArrayRef<Expr>(shapeOf(op)).drop_back(2)))),
        queries(typicalExtent(shapeOf(op).end()[-2])),
        keys(typicalExtent(op.getScoreShape().back())),
        keyDim(typicalExtent(shapeOf(op.getQuery()).back())),
        valueDim(typicalExtent(shapeOf(op).back())) {}

  /// Those of both products, for one batch.
  double cycles(const RegisterTile &keyTile,
                const RegisterTile &valueTile) const {
    return double(keyDim) * keyTile.stepCycles(queries, keys) +
           double(keys) * valueTile.stepCycles(queries, valueDim);
  }

  AttentionOp op;
  int64_t batches, queries, keys, keyDim, valueDim;
};

struct AttentionFamily final : CpuFamily<AttentionProblem, AttentionSchedule> {
  StringRef name() const override { return "cpu_attention"; }

  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &) const override {
    // With so few queries, a dense copy would be read only once.
    constexpr int64_t fewQueries = 16;
    auto op = dyn_cast<AttentionOp>(operand.getOwner());
    if (!op)
      return std::nullopt;
    bool isExtra = operand.getOperandNumber() >= 3;
    return isExtra || shapeOf(op).end()[-2].hint() <= fewQueries ||
                   isRowOrColumnMajor(operand.get())
               ? OperandAccess::InPlace
               : OperandAccess::DenseCopy;
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    FusionOp fusion = graph.fusion();
    auto op = dyn_cast_if_present<AttentionOp>(fusion.getAnchor());
    if (!op || kernelOwner(fusion))
      return Refusal{"needs an atlas.attention"};
    return AttentionProblem(graph, device, op);
  }

  Schedules candidates(const AttentionProblem &problem) const override {
    // A task packs all the keys and values, which takes many queries to repay.
    constexpr int64_t maxQueries = 384, minQueries = 128, maxKeys = 256;
    constexpr int64_t wantedTasks = 16;
    auto tileFor = [&](int64_t height, int64_t columns) {
      return RegisterTile::ofHeight(problem.device(), height, columns);
    };
    int64_t height = cheapest(RegisterTile::maxRows, [&](int64_t rows) {
      return problem.cycles(tileFor(rows, problem.keys),
                            tileFor(rows, problem.valueDim));
    });
    RegisterTile tile = tileFor(height, problem.keys);
    int64_t queries =
        std::clamp(problem.batches * problem.queries / wantedTasks, minQueries,
                   maxQueries);
    return {AttentionSchedule{
        .vector = tile.lanes,
        .tileRows = height,
        .tileVectors = tile.vectors,
        .valueVectors = tileFor(height, problem.valueDim).vectors,
        .rows = blockUpTo(problem.queries, queries, height),
        .keys = blockUpTo(problem.keys, maxKeys, tile.columns())}};
  }

  Estimate estimate(const AttentionProblem &problem,
                    const AttentionSchedule &schedule) const override {
    // The tiles' cycles are for extents of at least 1.
    if (contractionFlops(problem.op).hint() == 0)
      return estimateKernel(problem, 0);
    return estimateKernel(
        problem, double(problem.batches) *
                     problem.cycles(schedule.keyTile(), schedule.valueTile()));
  }

  void emit(const AttentionProblem &problem, const AttentionSchedule &schedule,
            KernelEmitter &e) const override {
    emitAttentionKernel(e, problem.op, schedule);
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuAttentionFamily() {
  return std::make_unique<cpu::AttentionFamily>();
}

} // namespace atlas
