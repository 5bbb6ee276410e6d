//===- RowChain.cpp - A chain's stages, and their layout in a block -------===//

#include "lib/Kernels/CUDA/RowChain/RowChain.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

/// The fewest leading axes of `tensor` that make up the rows, if any do.
static std::optional<size_t> countRowAxes(Value tensor, const Expr &rows) {
  Shape shape = shapeOf(tensor);
  for (size_t axes = 0; axes <= shape.size(); ++axes)
    if (product(ArrayRef(shape).take_front(axes)) == rows)
      return axes;
  return std::nullopt;
}

/// The length of the tensor's rows; 0 unless it has the rows, and that is
/// fixed.
static int64_t countColumns(Value tensor, const Expr &rows) {
  std::optional<size_t> axes = countRowAxes(tensor, rows);
  if (!axes)
    return 0;
  return product(ArrayRef<Expr>(shapeOf(tensor)).drop_front(*axes))
      .asConstant()
      .value_or(0);
}

Index RowChain::indexOf(Value tensor, const Expr &row,
                        const Expr &column) const {
  Shape shape = shapeOf(tensor);
  size_t axes = countRowAxes(tensor, rows).value_or(0);
  Index index = delinearize(row, ArrayRef(shape).take_front(axes));
  index.append(delinearize(column, ArrayRef(shape).drop_front(axes)));
  return index;
}

std::pair<Expr, Expr> RowChain::placeOf(Value tensor,
                                        ArrayRef<Expr> index) const {
  Shape shape = shapeOf(tensor);
  size_t axes = countRowAxes(tensor, rows).value_or(0);
  return {linearize(index.take_front(axes), ArrayRef(shape).take_front(axes)),
          linearize(index.drop_front(axes), ArrayRef(shape).drop_front(axes))};
}

namespace {

/// Follows one element of a stage back to the earlier stages and the arguments.
class StageTracer {
public:
  /// `computed` holds the values that need a stage, a product or a reduction.
  StageTracer(const RowChain &chain, const DenseSet<Value> &computed,
              RowStage &stage)
      : chain(chain), computed(computed), stage(stage),
        row(Expr::index(0, chain.rows)), column(Expr::index(1, stage.columns)) {
  }

  bool trace() {
    Value input = stage.tensor.getDefiningOp()->getOperand(0);
    if (!visit(input, pointOf(input)))
      return false;
    llvm::sort(stage.reductions, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
    return !stage.product || stage.reductions.empty();
  }

private:
  Index pointOf(Value tensor) const {
    return chain.indexOf(tensor, row, column);
  }

  size_t findStage(Value tensor) const {
    return llvm::find_if(
               chain.stages,
               [&](const RowStage &other) { return other.tensor == tensor; }) -
           chain.stages.begin();
  }

  bool visit(Value value, ArrayRef<Expr> index) {
    Access access = resolveViews(value, index);
    if (llvm::is_contained(seen, access))
      return true;
    seen.push_back(access);
    Operation *op = access.tensor.getDefiningOp();
    if (isElementwise(op)) {
      stage.instructions += elementCost(op);
      return llvm::all_of(op->getOperands(), [&](Value operand) {
        return visit(operand, access.index);
      });
    }
    if (auto matmul = dyn_cast_if_present<MatmulOp>(op))
      return visitProduct(matmul, access.index);
    if (auto reduce = dyn_cast_if_present<ReduceOp>(op))
      return visitReduction(reduce, access.index);
    if (isa_and_present<MaterializeOp>(op)) {
      stage.reads.push_back(findStage(access.tensor));
      return chain.placeOf(access.tensor, access.index).first == row;
    }
    if (!isa_and_present<ConstantOp>(op))
      stage.loadedBytes += byteWidth(elementTypeOf(access.tensor)) *
                           (op ? readsPerElement(op) : 1);
    return !computed.contains(access.tensor);
  }

  bool visitProduct(MatmulOp matmul, ArrayRef<Expr> index) {
    Value lhs = matmul.getLhs();
    auto weights = PackedWeights::match(matmul.getRhs());
    if (stage.product || !weights || shapeOf(matmul).back() != stage.columns ||
        countColumns(matmul, chain.rows) != stage.columns ||
        index != ArrayRef<Expr>(pointOf(matmul)))
      return false;
    stage.product = matmul;
    stage.weights = weights->first;
    stage.weightArgument = weights->second.getArgNumber();
    while (auto reshape = lhs.getDefiningOp<ReshapeOp>())
      lhs = reshape.getInput();
    stage.operand = findStage(lhs);
    return stage.operand < chain.stages.size();
  }

  bool visitReduction(ReduceOp reduce, ArrayRef<Expr> index) {
    Value input = reduce.getInput();
    ArrayRef<int64_t> axes = reduce.getAxes();
    stage.reductions.push_back(reduce);
    ++stage.instructions;
    return !axes.empty() && axes.front() == rankOf(reduce) &&
           elementCount(reduce) == chain.rows &&
           countColumns(input, chain.rows) == stage.columns &&
           linearize(index, shapeOf(reduce)) == row &&
           visit(input, pointOf(input));
  }

  const RowChain &chain;
  const DenseSet<Value> &computed;
  RowStage &stage;
  Expr row, column;
  SmallVector<Access> seen;
};

} // namespace

std::optional<RowChain> RowChain::of(Block &body) {
  auto products = body.getOps<MatmulOp>();
  if (products.empty())
    return std::nullopt;
  RowChain chain;
  chain.rows = product(ArrayRef<Expr>(shapeOf(*products.begin())).drop_back());
  DenseSet<Value> computed;
  for (Operation &op : body) {
    if (isa<YieldOp>(op))
      break;
    if (ownsKernel(&op) || op.getNumRegions() > 0)
      return std::nullopt;
    if (isAnchor(&op) || isa<ReduceOp, MaterializeOp>(op) ||
        llvm::any_of(op.getOperands(),
                     [&](Value operand) { return computed.contains(operand); }))
      computed.insert(op.getResult(0));
    if (!isa<MaterializeOp>(op))
      continue;
    RowStage stage{op.getResult(0), countColumns(op.getResult(0), chain.rows)};
    if (stage.columns == 0 || !StageTracer(chain, computed, stage).trace())
      return std::nullopt;
    chain.stages.push_back(std::move(stage));
  }
  return chain;
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

RowChainSchedule RowChainSchedule::of(ScheduleAttr attribute) {
  return {attribute["rows"], attribute["cluster"], attribute["warps"],
          attribute["whole"]};
}

constexpr int64_t tileColumns = PackedWeights::tileColumns,
                  stepBytes = PackedWeights::stepBytes;

static bool suitsTensorCores(MatmulOp op, const RowChainSchedule &schedule,
                             const Device &target) {
  Type element = elementTypeOf(op.getLhs());
  if (is16BitFloat(element))
    return element.isF16() ? target.hasF16Mma : target.hasBf16Mma;
  // Rounding to TF32 takes longer than the plain products for a row or two.
  return target.hasTf32Mma && op.getTf32() && schedule.rows > 2;
}

/// Gives each warp the least of the weights, and then of the operand and the
/// partial sums.
static ProductLayout layOutProduct(const PackedWeights &weights,
                                   int64_t blockColumns, int64_t warps) {
  int64_t tiles = divideCeilSigned(blockColumns, tileColumns),
          steps = weights.steps();
  auto cost = [](const ProductLayout &layout) {
    return std::pair(layout.registers, layout.steps + 2 * layout.tiles);
  };
  ProductLayout best;
  for (int64_t across = 1; across <= std::min(warps, tiles); ++across) {
    ProductLayout layout{.tiles = divideCeilSigned(tiles, across),
                         .steps = divideCeilSigned(steps, warps / across)};
    layout.registers = layout.tiles * layout.steps * weights.loads() * 4;
    layout.columnWarps = divideCeilSigned(tiles, layout.tiles);
    layout.depthWarps = divideCeilSigned(steps, layout.steps);
    if (across == 1 || cost(layout) < cost(best))
      best = layout;
  }
  return best;
}

static void layOutThreads(const RowStage &stage, int64_t threads,
                          StageLayout &layout) {
  int64_t bytes = byteWidth(elementTypeOf(stage.tensor));
  layout.lanes = std::min<int64_t>(16 / bytes, 8);
  while (stage.columns % layout.lanes != 0)
    layout.lanes /= 2;
  // Latency matters, so idle threads are worth more than the widest vectors.
  if (layout.lanes == 8 && stage.reductions.empty() &&
      layout.blockRows * layout.blockColumns <= 4 * threads)
    layout.lanes = 4;

  int64_t vectors = divideCeilSigned(layout.blockColumns, layout.lanes);
  if (stage.reductions.empty()) {
    layout.team = std::min(vectors, threads);
  } else {
    int64_t widest = std::max<int64_t>(
        vectors > 64 ? threads / llvm::PowerOf2Ceil(layout.blockRows) : 0, 32);
    layout.team = std::min<int64_t>(llvm::PowerOf2Ceil(vectors), widest);
  }
  layout.teams = std::min(threads / layout.team, layout.blockRows);
  // Teams of several warps meet at the block's barrier.
  if (!stage.reductions.empty() && layout.team > 32)
    layout.teams = threads / layout.team;
}

/// Decides which rows and columns of `stage` a block computes, once the later
/// stages have said which they need.
static void divideStage(const RowStage &stage, const RowChainSchedule &schedule,
                        StageLayout &layout) {
  layout.isSplit =
      stage.product && schedule.cluster > 1 && stage.columns > tileColumns &&
      stage.weights.depth * stage.columns * byteWidth(stage.weights.stored) >
          schedule.whole * 1024;
  layout.blockColumns = stage.columns;
  if (layout.isSplit)
    layout.blockColumns =
        tileColumns *
        divideCeilSigned(stage.columns, tileColumns * schedule.cluster);
  layout.computesAllRows = layout.isSplit || layout.needsAllRows;
  layout.blockRows = divideCeilSigned(
      schedule.rows, layout.computesAllRows ? 1 : schedule.cluster);
}

std::optional<RowChainLayout>
RowChainLayout::of(const RowChain &chain, const RowChainSchedule &schedule,
                   const Device &target) {
  RowChainLayout block;
  block.stages.resize(chain.stages.size());
  auto allocate = [&](int64_t bytes) {
    return std::exchange(block.sharedBytes,
                         llvm::alignTo(block.sharedBytes + bytes, 16));
  };
  allocate(8 * std::ssize(chain.stages));

  for (auto [stage, layout] : llvm::zip_equal(llvm::reverse(chain.stages),
                                              llvm::reverse(block.stages))) {
    divideStage(stage, schedule, layout);
    layOutThreads(stage, schedule.threads(), layout);
    SmallVector<size_t> reads(stage.reads);
    for (size_t read : reads)
      block.stages[read].isTF32 = false;
    if (stage.product) {
      reads.push_back(stage.operand);
      ProductLayout &product = layout.product =
          layOutProduct(stage.weights, layout.blockColumns, schedule.warps);
      product.onTensorCores = suitsTensorCores(stage.product, schedule, target);
      block.stages[stage.operand].isTF32 &=
          product.onTensorCores && stage.weights.element.isF32();
      int64_t pitch = product.columnWarps * product.tiles * tileColumns + 4;
      product.partsOffset =
          allocate(product.depthWarps * schedule.rows * pitch * 4);
    }
    for (size_t read : reads) {
      block.stages[read].isHeld = true;
      block.stages[read].needsAllRows |= layout.computesAllRows;
    }
    if (!layout.isHeld)
      continue;
    // Blocks exchange whole words.
    int64_t bytes = byteWidth(elementTypeOf(stage.tensor));
    if (layout.isSplit && layout.lanes * bytes < 4)
      return std::nullopt;
    // An odd number of steps puts neighbouring rows in different banks.
    layout.pitch = (divideCeilSigned(stage.columns * bytes, stepBytes) | 1) *
                   stepBytes / bytes;
    layout.offset = allocate(schedule.rows * layout.pitch * bytes);
  }
  return block;
}

} // namespace atlas
