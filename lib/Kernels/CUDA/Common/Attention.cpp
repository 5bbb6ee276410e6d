//===- Attention.cpp - The problem that attention kernels solve -----------===//

#include "lib/Kernels/CUDA/Common/Attention.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"

using namespace mlir;

namespace atlas {

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

static Expr batchCount(Value tensor) {
  return product(ArrayRef<Expr>(shapeOf(tensor)).drop_back(2));
}

Index matrixIndex(Value tensor, const Expr &batch, const Expr &row,
                  const Expr &column) {
  Index index =
      delinearize(batch, ArrayRef<Expr>(shapeOf(tensor)).drop_back(2));
  index.append({row, column});
  return index;
}

AttentionOperand AttentionOperand::of(Value tensor) {
  Shape shape = shapeOf(tensor);
  AttentionOperand operand{tensor, shape.end()[-2], shape.back()};
  Expr along = Expr::index(2, operand.features);
  Expr across = Expr::index(1, operand.tokens);
  Access access = resolveViews(
      tensor,
      matrixIndex(tensor, Expr::index(0, batchCount(tensor)), across, along));
  Expr offset = access.offset();
  auto isDense = [&](const Expr &axis) {
    return axis.isConstant() || offset.strideOf(axis) == Expr(1);
  };
  operand.transposed = !isDense(along) && isDense(across);
  if (operand.transposed)
    std::swap(along, across);

  std::optional<Expr> stride =
      across.isConstant() ? operand.chunk() : offset.strideOf(across);
  if (isDense(along) && stride)
    operand.placement = {access.tensor, offset - along - across * *stride,
                         *stride};
  return operand;
}

int64_t AttentionOperand::chunk() const {
  return 16 / byteWidth(elementTypeOf(tensor));
}

bool AttentionOperand::hasAlignedLines() const {
  return placement && isa<BlockArgument>(placement->buffer) &&
         placement->origin.isMultipleOf(chunk()) &&
         placement->lineStride.isMultipleOf(chunk());
}

static bool isExtra(OpOperand &operand) {
  return operand.getOperandNumber() >= 3;
}

/// Whether `value` is made of positions, sizes and scalars in a few steps.
static bool needsNoMemory(Value value, int depth = 4) {
  Operation *op = stripViews(value).getDefiningOp();
  if (isa_and_present<IotaOp, SizeOp>(op) || matchSplat(value))
    return true;
  return depth > 0 && isElementwise(op) && elementCost(op) == 1 &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return needsNoMemory(operand, depth - 1);
         });
}

bool attentionAbsorbsComputation(OpOperand &operand) {
  if (isExtra(operand))
    return needsNoMemory(operand.get());
  // With one warp's worth of rows, each key and value is read just once.
  auto op = cast<AttentionOp>(operand.getOwner());
  return shapeOf(op).end()[-2].upperBound() <= 16;
}

bool attentionReadsInPlace(OpOperand &operand) {
  return isExtra(operand) || attentionAbsorbsComputation(operand) ||
         AttentionOperand::of(operand.get()).placement;
}

//===----------------------------------------------------------------------===//
// The problem
//===----------------------------------------------------------------------===//

AttentionProblem::AttentionProblem(AttentionOp op)
    : op(op), operands{AttentionOperand::of(op.getQuery()),
                       AttentionOperand::of(op.getKey()),
                       AttentionOperand::of(op.getValue())},
      batches(batchCount(op)), rows(operands[0].tokens),
      keys(operands[1].tokens), depth(operands[0].features),
      width(operands[2].features) {}

std::optional<AttentionProblem> AttentionProblem::of(FusionOp fusion) {
  if (auto op = dyn_cast_if_present<AttentionOp>(fusion.getAnchor()))
    return AttentionProblem(op);
  return std::nullopt;
}

std::optional<Expr> AttentionProblem::diagonal() const {
  if (SizesAttr masked = op.getMaskDiagonalAttr())
    return masked.getValues().front();
  return op.getCausalOffset();
}

int64_t AttentionProblem::extraRegisters(int64_t warpKeys) const {
  if (op.getKeyMask())
    return llvm::divideCeilSigned(warpKeys, 32) + 3;
  int64_t registers = 0;
  for (Value extra : op.getExtras()) {
    Index index = identityIndex(shapeOf(extra));
    Expr offset = resolveViews(extra, index).offset();
    auto variesWith = [&](const Expr &axis) {
      return !axis.isConstant() && offset.dependsOn(axis);
    };
    // A lane has two rows, and a quarter of the keys.
    int64_t bytes = scoreWidth() * byteWidth(elementTypeOf(extra));
    int64_t perRow = warpKeys / 4 / scoreWidth() * llvm::divideCeil(bytes, 4);
    registers += (variesWith(index.end()[-2]) ? 2 : 1) *
                 (variesWith(index.back()) ? perRow : 1);
  }
  return registers;
}

//===----------------------------------------------------------------------===//
// Schedules
//===----------------------------------------------------------------------===//

namespace {
struct Parameter {
  StringLiteral name;
  int64_t AttentionSchedule::*member;
  /// The end of the names of the families that have it.
  StringLiteral families = "";
};
} // namespace

static constexpr std::array fields{
    Parameter{"rows", &AttentionSchedule::rows},
    Parameter{"keys", &AttentionSchedule::keys},
    Parameter{"section", &AttentionSchedule::section},
    Parameter{"splits", &AttentionSchedule::splits, "mma"},
    Parameter{"cluster", &AttentionSchedule::cluster, "mma"},
    Parameter{"resident", &AttentionSchedule::resident, "mma"},
    Parameter{"stages", &AttentionSchedule::stages, "mma"},
    Parameter{"key_warps", &AttentionSchedule::keyWarps, "_mma"},
    Parameter{"columns", &AttentionSchedule::columns, "_simt"},
    Parameter{"persistent", &AttentionSchedule::persistent, "_wgmma"},
    Parameter{"overlap", &AttentionSchedule::overlap, "_wgmma"},
    Parameter{"turns", &AttentionSchedule::turns, "_wgmma"},
    Parameter{"query_stages", &AttentionSchedule::queryStages, "_wgmma"},
};

AttentionSchedule AttentionSchedule::of(ScheduleAttr attribute) {
  AttentionSchedule schedule;
  for (const Parameter &field : fields)
    if (attribute.getFamily().ends_with(field.families))
      schedule.*field.member = attribute[field.name];
  return schedule;
}

ScheduleAttr AttentionSchedule::toAttribute(MLIRContext *context,
                                            StringRef family) const {
  SmallVector<ScheduleAttr::Parameter> parameters;
  for (const Parameter &field : fields)
    if (family.ends_with(field.families) && this->*field.member != 0)
      parameters.emplace_back(field.name, this->*field.member);
  return ScheduleAttr::get(context, family, parameters);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// The size of all the PartialRows of one row; see attention_merge.cuh.
static int64_t partialBytes(const AttentionProblem &problem,
                            const AttentionSchedule &schedule) {
  return schedule.parts() * (problem.paddedWidth() + 4) * 4;
}

ExtraMemory attentionExtraMemory(FusionOp fusion, ScheduleAttr attribute) {
  AttentionSchedule schedule = AttentionSchedule::of(attribute);
  std::optional<AttentionProblem> problem = AttentionProblem::of(fusion);
  if (!problem || !schedule.mergesInGlobalMemory())
    return {};
  Expr rows = problem->batches * problem->rows;
  Expr counters = problem->batches * ceilDiv(problem->rows, 16);
  return {.scratchBytes = rows.upperBound() * partialBytes(*problem, schedule),
          .counterBytes = counters.upperBound() * 4};
}

/// Lays out the rings of tiles, the barriers and the merge buffer. `tileBytes`
/// sizes operand i's tile of the given lines and line length.
static AttentionBlock
layOut(const AttentionProblem &problem, const AttentionSchedule &schedule,
       int64_t barrierBytes,
       function_ref<int64_t(size_t, int64_t, int64_t)> tileBytes) {
  auto ring = [&](size_t i, int64_t stages, int64_t tokens, int64_t features) {
    if (problem.operands[i].transposed)
      std::swap(tokens, features);
    return stages * tileBytes(i, tokens, features);
  };
  AttentionBlock block;
  block.keyOffset =
      ring(0, schedule.queryStages, schedule.rows, problem.paddedDepth());
  block.valueOffset = block.keyOffset + ring(1, schedule.stages, schedule.keys,
                                             problem.paddedDepth());
  block.barrierOffset =
      block.valueOffset +
      ring(2, schedule.stages, schedule.keys, problem.paddedWidth());
  block.sharedBytes = block.mergeOffset = block.barrierOffset + barrierBytes;
  if (schedule.parts() > 1 && !schedule.mergesInGlobalMemory()) {
    int64_t rows = std::min(schedule.rows, problem.rows.upperBound());
    block.sharedBytes += llvm::divideCeilSigned(rows, schedule.splits) *
                             partialBytes(problem, schedule) +
                         8;
  }
  return block;
}

AttentionBlock AttentionBlock::ofMma(const AttentionProblem &problem,
                                     const AttentionSchedule &schedule) {
  int64_t bytes = byteWidth(problem.element());
  AttentionBlock block = layOut(
      problem, schedule, 0, [&](size_t i, int64_t lines, int64_t length) {
        bool contractsLines = (i == 2) != problem.operands[i].transposed;
        return lines * (length + (bytes == 4 && contractsLines ? 4 : 8)) *
               bytes;
      });
  block.threads = schedule.rows / 16 * schedule.keyWarps * 32;
  return block;
}

AttentionBlock AttentionBlock::ofWgmma(const AttentionProblem &problem,
                                       const AttentionSchedule &schedule) {
  // Each of the three rings has a full and an empty barrier for every stage.
  AttentionBlock block = layOut(problem, schedule, 3 * 2 * 8 * schedule.stages,
                                [](size_t, int64_t lines, int64_t length) {
                                  return lines * llvm::alignTo(length, 64) * 2;
                                });
  // One consumer group has a producer warp. More have a producer group, which
  // keeps 24 registers a thread and gives them the rest.
  int64_t groups = schedule.rows / 64;
  block.threads = groups == 1 ? 128 + 32 : 128 * (groups + 1);
  if (groups > 1) {
    int64_t atLaunch = 512 / (groups + 1) / 8 * 8;
    block.consumerRegisters = (atLaunch * (groups + 1) - 24) / groups / 8 * 8;
  }
  return block;
}

} // namespace atlas
