//===- PackOperands.cpp - Contractions in the shapes that kernels like ----===//
//
// Every kernel reads its operands fastest in long, aligned runs along k. This
// pass rearranges weights so that they have them, which costs nothing once the
// constants are folded, and rewrites the convolutions whose inputs don't.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Contraction.h"
#include "lib/Dialect/Builders.h"
#include "lib/Transforms/Graph/Phases.h"
#include "lib/Transforms/Graph/Upsampling.h"
#include "lib/Transforms/Rewriting.h"

#include "lib/Transforms/Passes.h"

#include <numeric>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PACKOPERANDSPASS
#include "lib/Transforms/Passes.h.inc"

/// The bytes of k that make a whole access.
constexpr int64_t accessBytes = 16;

static Value replace(Operation *op, Value value) {
  op->getResult(0).replaceAllUsesWith(value);
  op->erase();
  return value;
}

static bool allAre(ArrayRef<int64_t> values, int64_t value) {
  return llvm::all_of(values, [&](int64_t v) { return v == value; });
}

static bool hasWholeAccesses(ConvOp conv) {
  return shapeOf(conv.getInput())
      .back()
      .isMultipleOf(accessBytes / byteWidth(elementTypeOf(conv.getInput())));
}

static bool usesTensorCores(ConvOp conv) {
  return is16BitFloat(elementTypeOf(conv.getInput())) || conv.getTf32();
}

/// Whether a convolution is worth one more launch, to rearrange its input.
static bool isWorthRepacking(ConvOp conv) {
  constexpr int64_t minProducts = 1 << 24;
  Shape filter = shapeOf(conv.getFilter());
  return (elementCount(conv) * product(ArrayRef(filter).drop_front())).hint() >=
         minProducts;
}

/// `x`, whose spatial extents are multiples of `block`, as
/// [N, blocks..., block..., C].
static Value splitIntoBlocks(TensorBuilder &b, Value x,
                             ArrayRef<int64_t> block) {
  Shape shape = shapeOf(x), split{shape.front()};
  SmallVector<int64_t> outer{0}, inner;
  for (auto [axis, size] : llvm::enumerate(block)) {
    outer.push_back(std::ssize(split));
    inner.push_back(std::ssize(split) + 1);
    split.append({floorDiv(shape[axis + 1], size), size});
  }
  inner.push_back(std::ssize(split));
  split.push_back(shape.back());
  outer.append(inner);
  return b.transpose(b.reshape(x, split), outer);
}

/// `x` with all its axes from `first` on made into one.
static Value flattenFrom(TensorBuilder &b, Value x, size_t first) {
  Shape shape = shapeOf(x), flat(ArrayRef(shape).take_front(first));
  flat.push_back(product(ArrayRef(shape).drop_front(first)));
  return b.reshape(x, flat);
}

/// `x` with its last axis moved to `position`.
static Value moveLastAxis(TensorBuilder &b, Value x, int64_t position) {
  SmallVector<int64_t> order(rankOf(x));
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + position, order.end() - 1, order.end());
  return b.transpose(x, order);
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

static bool isPointwise(ConvOp conv) {
  Shape filter = shapeOf(conv.getFilter());
  return product(ArrayRef(filter).drop_front().drop_back()) == 1;
}

/// Whether the windows are single pixels of the input, or else tile it, without
/// padding or overlap.
static bool takesPatches(ConvOp conv) {
  Shape input = shapeOf(conv.getInput()), filter = shapeOf(conv.getFilter());
  Shape result = shapeOf(conv);
  for (auto [axis, stride, dilation, padding] : llvm::enumerate(
           conv.getStrides(), conv.getDilations(), conv.getPadding())) {
    Expr taps = filter[axis + 1];
    if (padding != 0 || (!isPointwise(conv) && taps != stride) ||
        (dilation != 1 && taps != 1) ||
        !provablyAtMost((result[axis + 1] - 1) * stride + taps,
                        input[axis + 1]))
      return false;
  }
  return true;
}

/// Such a convolution is a matmul with a row for each patch.
static Value asMatmul(ConvOp conv) {
  TensorBuilder b(conv);
  bool pointwise = isPointwise(conv);
  Shape used = shapeOf(conv);
  used.back() = shapeOf(conv.getInput()).back();
  SmallVector<int64_t> steps(used.size(), 1);
  for (auto [axis, stride] : llvm::enumerate(conv.getStrides())) {
    if (pointwise)
      steps[axis + 1] = stride;
    else
      used[axis + 1] *= stride;
  }
  Value rows = b.slice(conv.getInput(), Shape(used.size(), 0), used, steps);
  Value weights = conv.getFilter();
  if (!pointwise) {
    int64_t patchAxis = std::ssize(used) - 1;
    rows = splitIntoBlocks(b, rows, conv.getStrides());
    // A channels-first image keeps its rows whole if k starts with the channel.
    if (conv.getInput().getDefiningOp<TransposeOp>()) {
      rows = moveLastAxis(b, rows, patchAxis);
      weights = moveLastAxis(b, weights, 1);
    }
    rows = flattenFrom(b, rows, patchAxis);
  }
  Value result = b.matmul(rows, b.transpose(flattenFrom(b, weights, 1), {1, 0}),
                          elementTypeOf(conv));
  result.getDefiningOp<MatmulOp>().setTf32(conv.getTf32());
  return result;
}

/// A convolution of a few channels, as a network's first often is, becomes one
/// of stride 1 with no padding, on a padded copy of the input in which each
/// block of `strides` pixels is one pixel. A 7x7 filter of 3 channels at stride
/// 2 becomes 4x4 of 16: a row of its window is 64 neighbouring elements.
static Value spaceToDepth(ConvOp conv) {
  TensorBuilder b(conv);
  ArrayRef<int64_t> strides = conv.getStrides();
  Type element = elementTypeOf(conv.getInput());
  Shape result = shapeOf(conv),
        spatial(ArrayRef(result).slice(1, strides.size()));
  Shape input = shapeOf(conv.getInput()), filter = shapeOf(conv.getFilter());
  Shape low(input.size(), 0), none = low;
  for (auto [axis, stride] : llvm::enumerate(strides)) {
    Expr taps = ceilDiv(filter[axis + 1], stride);
    filter[axis + 1] = taps * stride;
    input[axis + 1] = (spatial[axis] + taps - 1) * stride;
    low[axis + 1] = conv.getPadding()[axis];
  }
  while (!(input.back() * product(Shape(strides)))
              .isMultipleOf(accessBytes / byteWidth(element)))
    input.back() += 1;
  filter.back() = input.back();

  auto repack = [&](Value x, ArrayRef<Expr> offset, ArrayRef<Expr> shape) {
    Value padded = b.pad(x, b.scalar(element, 0), offset, shape);
    return flattenFrom(b, splitIntoBlocks(b, padded, strides),
                       shape.size() - 1);
  };
  Window window;
  window.strides.assign(strides.size(), 1);
  window.dilations.assign(strides.size(), 1);
  window.padding.assign(strides.size(), 0);
  Value pixels = b.materialize(repack(conv.getInput(), low, input));
  Value packed = b.conv(pixels, repack(conv.getFilter(), none, filter), window,
                        1, spatial, elementTypeOf(conv));
  auto op = packed.getDefiningOp<ConvOp>();
  op.setTf32(conv.getTf32());
  // Where the strides don't divide the window, its last blocks end in zeros.
  auto fineWindow = cast<ShapedType>(conv.getFilter().getType())
                        .getShape()
                        .slice(1, strides.size());
  if (!llvm::equal(fineWindow, ArrayRef(filter).slice(1, strides.size()))) {
    op.setSubpixels(strides);
    op.setFineWindow(fineWindow);
  }
  return packed;
}

static bool suitsSpaceToDepth(ConvOp conv) {
  Shape filter = shapeOf(conv.getFilter());
  // Only tensor cores have products to spare for the zeros that this adds.
  if (!usesTensorCores(conv) || hasWholeAccesses(conv) ||
      !product(filter).isConstant() || !allAre(conv.getDilations(), 1) ||
      !isWorthRepacking(conv))
    return false;
  return llvm::all_of(llvm::enumerate(conv.getStrides()), [&](auto stride) {
    return provablyAtMost(stride.value(), filter[stride.index() + 1]);
  });
}

/// The contraction that `conv` has become.
static Operation *rewrite(ConvOp conv) {
  if (conv.getGroups() != 1 || elementCount(conv).upperBound() == 0)
    return conv;

  // TMA reads patches of whole channels in place, if not too far apart.
  constexpr int64_t longestStride = 8;
  ArrayRef<int64_t> strides = conv.getStrides();
  if (takesPatches(conv) &&
      (isPointwise(conv) || (isWorthRepacking(conv) &&
                             (!hasWholeAccesses(conv) ||
                              *llvm::max_element(strides) > longestStride))))
    return replace(conv, asMatmul(conv)).getDefiningOp();
  if (suitsSpaceToDepth(conv))
    return replace(conv, spaceToDepth(conv)).getDefiningOp();
  return conv;
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

/// The values that constant folding will replace.
static DenseSet<Value> findFoldable(func::FuncOp function) {
  DenseSet<Value> foldable;
  function.walk([&](Operation *op) {
    if (isa<SizeOp, DequantizeOp>(op) ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return foldable.contains(operand);
        }))
      return;
    for (Value result : op->getResults())
      if (elementCount(result).isConstant())
        foldable.insert(result);
  });
  return foldable;
}

/// The axis of an operand that kernels read in vectors: k, or the channels of a
/// depthwise filter.
static int64_t vectorAxis(OpOperand &operand) {
  int64_t last = rankOf(operand.get()) - 1;
  if (operand.getOperandNumber() == 0)
    return last;
  if (isa<MatmulOp>(operand.getOwner()))
    return last - 1;
  return isDepthwise(operand.getOwner()) ? 0 : last;
}

/// Such weights are few enough to be packed in each run, if need be.
static bool isDepthwiseFilter(OpOperand &operand) {
  Value filter = operand.get();
  if (auto stored = filter.getDefiningOp<MaterializeOp>())
    filter = stored.getInput();
  return isDepthwise(operand.getOwner()) && operand.getOperandNumber() == 1 &&
         isWeight(filter);
}

/// Has a constant operand stored with that axis contiguous.
static void pack(OpOperand &operand) {
  Value value = operand.get();
  if (auto stored = value.getDefiningOp<MaterializeOp>())
    value = stored.getInput();
  // A broadcast would be stored many times over.
  if (!provablyAtMost(elementCount(value), elementCount(stripViews(value))))
    return;
  TensorBuilder b(operand.getOwner());
  auto order = llvm::to_vector(llvm::seq(rankOf(value)));
  std::swap(order[vectorAxis(operand)], order.back());
  operand.set(b.transpose(b.materialize(b.transpose(value, order)), order));
}

namespace {

struct PackOperandsPass : impl::PackOperandsPassBase<PackOperandsPass> {
  void runOnOperation() override {
    for (Operation *op : opsOf(getOperation()))
      if (auto conv = dyn_cast<ConvOp>(op))
        splitIntoPhases(usesTensorCores(conv) ? absorbUpsampling(conv) : conv);
    eraseUnusedOps(getOperation());

    SmallVector<Operation *> contractions;
    getOperation()->walk([&](Operation *op) {
      if (isa<MatmulOp, ConvOp>(op))
        contractions.push_back(op);
    });
    for (Operation *&op : contractions)
      if (auto conv = dyn_cast<ConvOp>(op))
        op = rewrite(conv);

    DenseSet<Value> foldable = findFoldable(getOperation());
    for (Operation *op : contractions)
      for (OpOperand &operand : op->getOpOperands())
        if (foldable.contains(operand.get()) || isDepthwiseFilter(operand))
          pack(operand);
  }
};

} // namespace
} // namespace atlas
