//===- SplitReductions.cpp - Reduces few long rows in two steps -----------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Kernels/CostModel.h"
#include "lib/Kernels/DepthwiseTiles.h"
#include "lib/Transforms/Fusion/Variance.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "lib/Transforms/Passes.h.inc"

/// The number of parts that each row of a reduction should be cut into.
/// `hasSecondStep` says that a launch to add them up is there in any case.
static int64_t wantedParts(Value input, ArrayRef<int64_t> axes,
                           const Device &target, bool hasSecondStep = false) {
  // One block reads this much in about the time that another launch takes.
  constexpr int64_t maxUnsplitRow = 1 << 15, minPartLength = 1 << 12;
  constexpr int64_t rowsInABlockAcross = 32, cpuTasks = 16;
  int64_t length =
      std::max<int64_t>(product(permute(shapeOf(input), axes)).hint(), 1);
  int64_t rows = std::max<int64_t>(elementCount(input).hint() / length, 1);
  int64_t blocks = 2 * target.multiprocessors;
  if (axes.back() != rankOf(input) - 1) {
    int64_t together = std::min(rows, rowsInABlockAcross);
    rows /= together;
    length *= together;
    blocks *= 4; // Such a block has a quarter of the threads.
  }
  if (target.isCpu())
    blocks = cpuTasks;
  if ((length <= maxUnsplitRow && !hasSecondStep) || rows * 4 > blocks)
    return 1;
  return std::min(blocks / rows, length / minPartLength);
}

/// The first of the trailing reduced axes, if those are so short that rows
/// interleave in memory. A group norm of a channels-last image is such a case.
static std::optional<int64_t> shortTail(ReduceOp op, const Device &target) {
  constexpr int64_t maxTail = 32, minElements = 1 << 20;
  ArrayRef<int64_t> axes = op.getAxes();
  Shape shape = shapeOf(op.getInput());
  int64_t first = std::ssize(shape);
  for (; !axes.empty() && axes.back() == first - 1; axes = axes.drop_back())
    --first;
  int64_t tail = product(ArrayRef(shape).drop_front(first)).hint();
  if (target.isCpu() || axes.empty() || first == std::ssize(shape) ||
      tail > maxTail || product(shape).hint() < minElements ||
      product(permute(shape, axes)).hint() < maxTail)
    return std::nullopt;
  return first;
}

/// A count of up to `maxParts`, and over half of that, which divides `extent`
/// if any does.
static int64_t evenParts(const Expr &extent, int64_t maxParts) {
  auto power = static_cast<int64_t>(llvm::bit_floor<uint64_t>(maxParts));
  if (!extent.isMultipleOf(std::max<int64_t>(power, 1)))
    for (int64_t parts = maxParts; 2 * parts > maxParts; --parts)
      if (extent.isMultipleOf(parts))
        return parts;
  return power;
}

/// Cuts one of `axes` in two, and leaves the outer half out of them. Returns
/// that half.
static std::optional<int64_t> cut(TensorBuilder &b, ReduceKind kind,
                                  Value &input, Permutation &axes,
                                  int64_t parts) {
  // Cut the outermost axis that is long enough, or else the longest.
  Shape shape = shapeOf(input);
  int64_t axis = *llvm::max_element(axes, [&](int64_t x, int64_t y) {
    return std::min(shape[x].hint(), parts) < std::min(shape[y].hint(), parts);
  });
  parts = evenParts(shape[axis], std::min(parts, shape[axis].hint()));
  if (parts < 2 || shape.size() == maxRank)
    return std::nullopt;

  Expr partLength = ceilDiv(shape[axis], parts);
  if (!shape[axis].isMultipleOf(parts)) {
    shape[axis] = partLength * parts;
    Type element = elementTypeOf(input);
    Value identity = b.constant(DenseElementsAttr::get(
        tensorType({}, element), reductionIdentity(kind, element)));
    input = b.pad(input, identity, Shape(shape.size()), shape);
  }
  shape[axis] = partLength;
  shape.insert(shape.begin() + axis, parts);
  input = b.reshape(input, shape);
  for (int64_t &reduced : axes)
    reduced += reduced < axis ? 0 : 1;
  return axis;
}

static Value split(ReduceOp op,
                   const std::optional<SquaredDeviations> &variance,
                   const Device &target) {
  std::optional<int64_t> tail = shortTail(op, target);
  Permutation axes(op.getAxes());
  if ((!tail && wantedParts(op.getInput(), axes, target) < 2) ||
      poolsDepthwiseTiles(op, target))
    return {};

  TensorBuilder b(op);
  Type stored = elementTypeOf(op);
  Value input =
      b.cast(op.getInput(), is16BitFloat(stored) ? b.getF32Type() : stored,
             /*relaxed=*/true);
  // The first step keeps the tail, as one axis with the rows beside it.
  Shape shape = shapeOf(input), last;
  if (tail) {
    llvm::erase_if(axes, [&](int64_t axis) { return axis >= *tail; });
    last = {product(ArrayRef(shape).slice(axes.back() + 1,
                                          *tail - axes.back() - 1)),
            product(ArrayRef(shape).drop_front(*tail))};
    shape.truncate(axes.back() + 1);
    shape.push_back(product(last));
    input = b.reshape(input, shape);
  }
  Permutation later;
  int64_t parts = wantedParts(input, axes, target, tail.has_value());
  if (std::optional<int64_t> part = cut(b, op.getKind(), input, axes, parts))
    later.push_back(*part - llvm::count_if(axes, [&](int64_t axis) {
      return axis < *part;
    }));
  bool isPadded = elementCount(input) != elementCount(op.getInput());
  Value partial = variance && !isPadded
                      ? variance->sumParts(b, shapeOf(input), axes)
                      : Value();
  if (!partial)
    partial = b.reduce(op.getKind(), input, axes);
  if (tail) {
    shape = shapeOf(partial);
    shape.pop_back();
    llvm::append_range(shape, last);
    partial = b.reshape(partial, shape);
    later.push_back(std::ssize(shape) - 1);
  }
  if (later.empty())
    return {};
  return b.cast(b.reshape(b.reduce(op.getKind(), partial, later), shapeOf(op)),
                stored, /*relaxed=*/true);
}

//===----------------------------------------------------------------------===//
// Matmuls
//===----------------------------------------------------------------------===//

/// The split-K factor, where a matmul's tiles would leave the device idle.
static int64_t wantedParts(MatmulOp op, const Device &target) {
  constexpr int64_t maxUnsplitK = 1 << 14, minPartLength = 512, tile = 64;
  std::optional<Contraction> c = Contraction::of(op);
  if (!c || target.isCpu() || !isa<FloatType>(c->element()) ||
      stripViews(op.getRhs()).getDefiningOp<DequantizeOp>() ||
      c->depth().hint() <= maxUnsplitK || rankOf(op) == maxRank)
    return 1;
  int64_t tiles = c->tiles(tile, c->isGemv() ? 8 : tile).hint();
  // With clusters, the kernel does its own split-K.
  bool clusters =
      target.maxClusterSize > 1 && suitsTensorCores(*c, target) && !c->isGemv();
  if (tiles * (clusters ? 16 : 4) > target.multiprocessors)
    return 1;
  return std::min(target.multiprocessors / tiles,
                  c->depth().hint() / minPartLength);
}

/// A batch of matmuls, one for each part of k, and their sum.
static Value split(MatmulOp op, const Device &target) {
  constexpr int64_t alignment = 8;
  int64_t parts = wantedParts(op, target);
  if (parts < 2)
    return {};
  Expr depth = shapeOf(op.getLhs()).back(), runs = ceilDiv(depth, alignment);
  parts = evenParts(runs, parts);
  Expr length = ceilDiv(runs, parts) * alignment;

  TensorBuilder b(op);
  auto cutDepth = [&](Value operand, int64_t axis) {
    Shape shape = shapeOf(operand);
    shape[axis] = length * parts;
    if (shape[axis] != depth)
      operand = b.pad(operand, b.scalar(elementTypeOf(operand), 0),
                      Shape(shape.size()), shape);
    shape[axis] = length;
    shape.insert(shape.begin() + axis, parts);
    return b.reshape(operand, shape);
  };
  int64_t batchAxes = rankOf(op.getRhs()) - 2;
  Shape all = shapeOf(op), rows(ArrayRef(all).take_front(batchAxes));
  rows.append(
      {product(ArrayRef(all).drop_front(batchAxes).drop_back()), depth});
  auto order = llvm::to_vector(llvm::seq(batchAxes + 3));
  std::swap(order[batchAxes], order[batchAxes + 1]);
  Value lhs =
      b.transpose(cutDepth(b.reshape(op.getLhs(), rows), batchAxes + 1), order);
  Shape shape = shapeOf(lhs);
  shape.back() = all.back();
  Type stored = elementTypeOf(op);
  Value partial = b.rebuild(op, {lhs, cutDepth(op.getRhs(), batchAxes)}, shape,
                            is16BitFloat(stored) ? b.getF32Type() : stored);
  return b.cast(b.reshape(b.reduce(ReduceKind::Sum, partial, batchAxes), all),
                stored, /*relaxed=*/true);
}

namespace {
struct SplitReductionsPass
    : impl::SplitReductionsPassBase<SplitReductionsPass> {
  using SplitReductionsPassBase::SplitReductionsPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    // These are matched while their means are still whole.
    DenseMap<Operation *, std::optional<SquaredDeviations>> variances;
    if (!device->isCpu())
      for (ReduceOp reduce : getOperation().getOps<ReduceOp>())
        variances[reduce] = SquaredDeviations::of(reduce);
    for (Operation *op : opsOf(getOperation())) {
      Value result;
      if (auto reduce = dyn_cast<ReduceOp>(op);
          reduce && !reduce.getAxes().empty())
        result = split(reduce, variances.lookup(op), *device);
      else if (auto matmul = dyn_cast<MatmulOp>(op))
        result = split(matmul, *device);
      if (result)
        op->getResult(0).replaceAllUsesWith(result);
    }
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
