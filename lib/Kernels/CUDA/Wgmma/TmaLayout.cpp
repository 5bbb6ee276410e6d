//===- TmaLayout.cpp - The operands as TMA sees them ---------------------===//

#include "lib/Kernels/CUDA/Wgmma/TmaLayout.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/SizeLimits.h"

using namespace mlir;

namespace atlas {
namespace {

/// An offset that is linear in the coordinates of a shape.
struct Strided {
  Expr offset;
  Shape extents, strides;

  /// `offset` is a function of `identityIndex(shape)`.
  static std::optional<Strided> of(const Expr &offset, ArrayRef<Expr> shape);
  static std::optional<Strided> of(Value view);

  /// The axes [first, last) as few evenly spaced ones, innermost first.
  SmallVector<MatrixLayout::BatchAxis, 3> merged(size_t first,
                                                 size_t last) const;
};

} // namespace

std::optional<Strided> Strided::of(const Expr &offset, ArrayRef<Expr> shape) {
  Strided result{offset, Shape(shape), {}};
  for (const Expr &axis : identityIndex(shape)) {
    std::optional<Expr> stride =
        axis.isConstant() ? Expr(0) : offset.strideOf(axis);
    if (!stride)
      return std::nullopt;
    result.strides.push_back(*stride);
    result.offset += -(*stride * axis);
  }
  return result;
}

std::optional<Strided> Strided::of(Value view) {
  Operation *source = stripViews(view).getDefiningOp();
  if (source && isa<Stage>(source->getParentOp()))
    return std::nullopt;
  Shape shape = shapeOf(view);
  return of(resolveViews(view, identityIndex(shape)).offset(), shape);
}

SmallVector<MatrixLayout::BatchAxis, 3> Strided::merged(size_t first,
                                                        size_t last) const {
  SmallVector<MatrixLayout::BatchAxis, 3> axes;
  Expr inner = 1;
  for (size_t axis = last; axis-- > first; inner *= extents[axis]) {
    if (extents[axis] == 1)
      continue;
    if (!axes.empty() &&
        strides[axis] == axes.back().stride * axes.back().extent)
      axes.back().extent *= extents[axis];
    else
      axes.push_back({extents[axis], strides[axis], inner});
  }
  return axes;
}

constexpr int64_t alignmentBytes = 16;

static bool isAligned(const Expr &distance, int64_t elementBytes) {
  return distance.isMultipleOf(alignmentBytes / elementBytes);
}

static bool isValidStride(const Expr &stride, int64_t elementBytes) {
  constexpr int64_t limit = int64_t(1) << 38;
  return isAligned(stride, elementBytes) && stride.lowerBound() > 0 &&
         isWithinHardLimit(stride, limit - 1);
}

/// The stride to declare for an axis of one element, which is never used.
static Expr unusedStride(const Expr &span) {
  return ceilDiv(span, alignmentBytes) * alignmentBytes;
}

/// `tensor` with its axes from `firstRow` to `firstDepth` as the rows, those
/// before as the batch, and those after as the depth.
static std::optional<MatrixLayout> asMatrix(const Strided &tensor,
                                            size_t firstRow, size_t firstDepth,
                                            int64_t elementBytes) {
  auto rows = tensor.merged(firstRow, firstDepth);
  auto depth = tensor.merged(firstDepth, tensor.extents.size());
  if (rows.size() > 1 || depth.size() != 1)
    return std::nullopt;
  if (rows.empty())
    rows.push_back({1, unusedStride(depth[0].extent), 1});
  MatrixLayout layout;
  layout.offset = tensor.offset;
  layout.rows = rows[0].extent;
  layout.depth = depth[0].extent;
  layout.isTransposed = depth[0].stride != 1;
  layout.pitch = layout.isTransposed ? depth[0].stride : rows[0].stride;
  for (const MatrixLayout::BatchAxis &axis : tensor.merged(0, firstRow))
    if (axis.stride != 0)
      layout.batch.push_back(axis);

  bool isValid =
      (!layout.isTransposed || (rows[0].stride == 1 && elementBytes == 2)) &&
      isAligned(layout.offset, elementBytes) &&
      isValidStride(layout.pitch, elementBytes) && layout.batch.size() <= 3 &&
      layout.depth.lowerBound() > 0 &&
      llvm::all_of(layout.batch, [&](const MatrixLayout::BatchAxis &axis) {
        return isValidStride(axis.stride, elementBytes);
      });
  return isValid ? std::optional(layout) : std::nullopt;
}

std::optional<MatrixLayout> outputLayout(const Contraction &contraction) {
  Stage stage = contraction.stage();
  Value result = stage->getResult(0);
  if (stage->getNumResults() != 1 || !is16BitFloat(elementTypeOf(result)))
    return std::nullopt;
  ArrayRef<Expr> domain = stage.getDomain();
  std::optional<Strided> strided =
      Strided::of(linearize(stage.getResultIndex(0, identityIndex(domain)),
                            shapeOf(result)),
                  domain);
  if (!strided)
    return std::nullopt;
  return asMatrix(*strided, contraction.batchAxes(), domain.size() - 1,
                  byteWidth(elementTypeOf(result)));
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

/// The upper corner that makes TMA visit `outputs` windows along an
/// axis. It is an offset from the axis's last pixel.
static std::optional<int64_t> upperCorner(const Expr &extent,
                                          const Expr &outputs, int64_t lower,
                                          int64_t step) {
  int64_t least = lower + (outputs.hint() - 1) * step - (extent.hint() - 1);
  for (int64_t upper = least; upper < least + step; ++upper)
    if (floorDiv(extent - 1 + upper - lower, step) + 1 == outputs)
      return upper;
  return std::nullopt;
}

/// Makes one pixel of each row of a window, if that fills the steps better.
static void mergeWindowRows(PixelLayout &pixels, int64_t elementBytes) {
  Expr channels = pixels.extents[0];
  bool isInside =
      pixels.lowerCorner[0] == 0 &&
      provablyAtMost((pixels.outputs[0] - 1) * pixels.steps[0] + pixels.taps[0],
                     pixels.extents[1]);
  if (!isInside || channels.isMultipleOf(wgmmaStepBytes / elementBytes) ||
      pixels.dilations[0] != 1 || pixels.strides[0] != channels)
    return;
  pixels.extents[0] *= pixels.taps[0];
  pixels.extents[1] = pixels.outputs[0];
  pixels.strides[0] *= pixels.steps[0];
  pixels.taps[0] = pixels.steps[0] = 1;
}

/// The geometry of a convolution of one or two axes, less its upper corner.
static PixelLayout describePixels(ConvOp conv, const Strided &input) {
  Shape filter = shapeOf(conv.getFilter()), result = shapeOf(conv);
  size_t spatial = filter.size() - 2;
  PixelLayout pixels{input.offset,
                     {input.extents.back(), 1, 1, input.extents[0]},
                     {0, 0, input.strides[0]},
                     {1, 1}};
  for (size_t i = 0; i < spatial; ++i) {
    size_t axis = spatial - 1 - i;
    pixels.extents[i + 1] = input.extents[axis + 1];
    pixels.strides[i] = input.strides[axis + 1];
    pixels.outputs[i] = result[axis + 1];
    pixels.taps[i] = filter[axis + 1].upperBound();
    pixels.steps[i] = conv.getStrides()[axis];
    pixels.dilations[i] = conv.getDilations()[axis];
    pixels.lowerCorner[i] = -conv.getPadding()[axis];
  }
  return pixels;
}

/// Fills in the strides of axes of one pixel; false if any can't be used.
static bool completeStrides(PixelLayout &pixels, int64_t elementBytes) {
  for (size_t i = 0; i < 3; ++i) {
    if (pixels.extents[i + 1] == 1)
      pixels.strides[i] =
          unusedStride(i == 0 ? pixels.extents[0]
                              : pixels.strides[i - 1] * pixels.extents[i]);
    if (!isValidStride(pixels.strides[i], elementBytes))
      return false;
  }
  return isAligned(pixels.offset, elementBytes);
}

static std::optional<PixelLayout> asPixels(ConvOp conv, int64_t elementBytes) {
  constexpr int64_t maxStep = 8, maxOffset = 255;
  std::optional<Strided> input = Strided::of(conv.getInput());
  if (!input || input->strides.back() != 1 || rankOf(conv) > 4 ||

      !elementCount(conv.getFilter()).isConstant())
    return std::nullopt;
  PixelLayout pixels = describePixels(conv, *input);
  if (conv.getGroups() == 1)
    mergeWindowRows(pixels, elementBytes);
  if (!completeStrides(pixels, elementBytes))
    return std::nullopt;
  for (size_t i = 0; i < 2; ++i) {
    if (pixels.steps[i] > maxStep ||
        (pixels.taps[i] - 1) * pixels.dilations[i] > maxOffset)
      return std::nullopt;
    std::optional<int64_t> upper =
        upperCorner(pixels.extents[i + 1], pixels.outputs[i],
                    pixels.lowerCorner[i], pixels.steps[i]);
    if (!upper || !llvm::isInt<8>(*upper) ||
        !llvm::isInt<8>(pixels.lowerCorner[i]))
      return std::nullopt;
    pixels.upperCorner[i] = *upper;
  }
  return pixels;
}

static std::optional<TmaOperands> convLayouts(const Contraction &c) {
  auto conv = cast<ConvOp>(c.op());
  std::optional<PixelLayout> pixels = asPixels(conv, c.elementBytes());
  std::optional<Strided> strided = Strided::of(conv.getFilter());
  if (!pixels || !strided)
    return std::nullopt;
  std::optional<MatrixLayout> filter =
      asMatrix(*strided, 0, 1, c.elementBytes());
  if (!filter || filter->isTransposed)
    return std::nullopt;
  // A step must not run on from one tap's channels into the next one's.
  Expr channels = floorDiv(pixels->extents[0], c.groups());
  int64_t taps = pixels->taps[0] * pixels->taps[1];
  int64_t step = wgmmaStepBytes / c.elementBytes();
  if (c.groups() > 1 && !channels.isMultipleOf(step))
    return std::nullopt;
  if (taps > 1 && !channels.isMultipleOf(step)) {
    if (!isValidStride(channels, c.elementBytes()))
      return std::nullopt;
    filter->depth = channels;
    filter->batch = {{taps, channels, 1}};
  }
  Expr perTap = ceilDiv(channels, step);
  return TmaOperands{
      c,
      {{conv.getInput(), std::nullopt, pixels, perTap, perTap * taps}},
      *filter};
}

//===----------------------------------------------------------------------===//
// Both operands
//===----------------------------------------------------------------------===//

/// The rows of a matmul's operand as pixels, if they run through three axes at
/// most.
static std::optional<PixelLayout> rowsAsPixels(const Strided &tensor,
                                               int64_t elementBytes) {
  auto axes = tensor.merged(0, tensor.extents.size() - 1);
  if (axes.size() < 2 || axes.size() > 3 || tensor.strides.back() != 1 ||
      tensor.extents.back().lowerBound() < 1)
    return std::nullopt;
  axes.resize(3, {1, 0, 1});
  PixelLayout pixels{
      tensor.offset,
      {tensor.extents.back(), axes[0].extent, axes[1].extent, axes[2].extent},
      {axes[0].stride, axes[1].stride, axes[2].stride},
      {axes[0].extent, axes[1].extent}};
  return completeStrides(pixels, elementBytes) ? std::optional(pixels)
                                               : std::nullopt;
}

static std::optional<SourceOfA> describeSource(const Contraction &c,
                                               Value view) {
  std::optional<Strided> strided = Strided::of(view);
  if (!strided)
    return std::nullopt;
  Expr steps =
      ceilDiv(strided->extents.back(), wgmmaStepBytes / c.elementBytes());
  SourceOfA source{
      view,
      asMatrix(*strided, c.batchAxes(), rankOf(view) - 1, c.elementBytes()),
      std::nullopt, steps, steps};
  if (!source.matrix && c.batchAxes() == 0)
    source.pixels = rowsAsPixels(*strided, c.elementBytes());
  return source.matrix || source.pixels ? std::optional(source) : std::nullopt;
}

/// The pieces of A if it joins a few along k, at whole steps; else A itself.
static SmallVector<Value> piecesOfA(const Contraction &c) {
  constexpr size_t maxPieces = 4;
  auto concat = c.operand(Side::A).getDefiningOp<ConcatOp>();
  auto fillsSteps = [&](Value piece) {
    Expr depth = shapeOf(piece).back();
    return depth.isConstant() &&
           depth.isMultipleOf(wgmmaStepBytes / c.elementBytes());
  };
  if (concat && int64_t(concat.getAxis()) == rankOf(concat) - 1 &&
      concat.getInputs().size() <= maxPieces &&
      llvm::all_of(concat.getInputs().drop_back(), fillsSteps))
    return concat.getInputs();
  return {c.operand(Side::A)};
}

static std::optional<TmaOperands> matmulLayouts(const Contraction &c) {
  std::optional<Strided> rhs = Strided::of(c.operand(Side::B));
  if (!rhs)
    return std::nullopt;
  size_t rank = rhs->extents.size();
  std::swap(rhs->extents[rank - 2], rhs->extents[rank - 1]);
  std::swap(rhs->strides[rank - 2], rhs->strides[rank - 1]);
  std::optional<MatrixLayout> b =
      asMatrix(*rhs, rank - 2, rank - 1, c.elementBytes());
  if (!b)
    return std::nullopt;
  TmaOperands layouts{c, {}, *b};
  for (Value piece : piecesOfA(c)) {
    std::optional<SourceOfA> source = describeSource(c, piece);
    if (!source)
      return std::nullopt;
    layouts.a.push_back(*source);
    if (source->isTransposed() != layouts.a.front().isTransposed())
      return std::nullopt;
  }
  return layouts;
}

std::optional<TmaOperands> TmaOperands::of(const Contraction &contraction) {
  return isa<ConvOp>(contraction.op()) ? convLayouts(contraction)
                                       : matmulLayouts(contraction);
}

Expr TmaOperands::steps() const {
  Expr total = 0;
  for (const SourceOfA &source : a)
    total += source.steps;
  return total;
}

} // namespace atlas
