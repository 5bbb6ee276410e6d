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

using SpatialAxis = PixelLayout::SpatialAxis;

/// The upper corner that makes TMA visit an axis's windows. It is an offset
/// from the last pixel.
static std::optional<int64_t> findUpperCorner(const SpatialAxis &axis) {
  int64_t least = axis.lowerCorner + (axis.windows.hint() - 1) * axis.step -
                  (axis.extent.hint() - 1);
  for (int64_t upper = least; upper < least + axis.step; ++upper)
    if (floorDiv(axis.extent - 1 + upper - axis.lowerCorner, axis.step) + 1 ==
        axis.windows)
      return upper;
  return std::nullopt;
}

/// Fills in the upper corners; false if TMA can't visit the windows.
static bool completeCorners(PixelLayout &pixels) {
  constexpr int64_t maxStep = 8;
  // The axes share 16 bits for each corner, and for a tap's offsets.
  unsigned bits = 16 / pixels.axes.size();
  for (SpatialAxis &axis : pixels.axes) {
    if (axis.step > maxStep ||
        !llvm::isUIntN(bits, (axis.taps - 1) * axis.dilation))
      return false;
    std::optional<int64_t> upper = findUpperCorner(axis);
    if (!upper || !llvm::isIntN(bits, *upper) ||
        !llvm::isIntN(bits, axis.lowerCorner))
      return false;
    axis.upperCorner = *upper;
  }
  return true;
}

/// Fills in the strides of axes of one pixel; false if any can't be used.
static bool completeStrides(PixelLayout &pixels, int64_t elementBytes) {
  Expr span = pixels.channels;
  auto complete = [&](const Expr &extent, Expr &stride) {
    if (extent == 1)
      stride = unusedStride(span);
    span = stride * extent;
    return isValidStride(stride, elementBytes);
  };
  for (SpatialAxis &axis : pixels.axes)
    if (!complete(axis.extent, axis.stride))
      return false;
  return complete(pixels.images, pixels.imageStride) &&
         isAligned(pixels.offset, elementBytes);
}

/// The geometry of a convolution of up to three axes, less its upper corners.
static std::optional<PixelLayout> describePixels(ConvOp conv) {
  constexpr size_t minAxes = 2, maxAxes = 3;
  std::optional<Strided> input = Strided::of(conv.getInput());
  Shape filter = shapeOf(conv.getFilter()), result = shapeOf(conv);
  size_t spatial = filter.size() - 2;
  if (!input || input->strides.back() != 1 || spatial > maxAxes ||
      !product(filter).isConstant())
    return std::nullopt;
  PixelLayout pixels{input->offset,
                     input->extents.back(),
                     input->extents.front(),
                     input->strides.front(),
                     {}};
  for (size_t axis = spatial; axis-- > 0;)
    pixels.axes.push_back({.extent = input->extents[axis + 1],
                           .stride = input->strides[axis + 1],
                           .windows = result[axis + 1],
                           .taps = filter[axis + 1].upperBound(),
                           .step = conv.getStrides()[axis],
                           .dilation = conv.getDilations()[axis],
                           .lowerCorner = -conv.getPadding()[axis]});
  pixels.axes.resize(std::max(spatial, minAxes));
  return pixels;
}

/// Makes one pixel of each row of a window, if that fills the steps better.
static void mergeWindowRows(PixelLayout &pixels, int64_t elementBytes) {
  SpatialAxis &width = pixels.axes.front();
  bool isInside = width.lowerCorner == 0 &&
                  provablyAtMost((width.windows - 1) * width.step + width.taps,
                                 width.extent);
  if (!isInside ||
      pixels.channels.isMultipleOf(wgmmaStepBytes / elementBytes) ||
      width.dilation != 1 || width.stride != pixels.channels)
    return;
  pixels.channels *= width.taps;
  width.extent = width.windows;
  width.stride *= width.step;
  width.taps = width.step = 1;
}

/// Has TMA visit each pixel of a padded row once, and leaves the taps along it
/// to the step that this returns.
static std::optional<StepShape> takeHalo(SpatialAxis &width) {
  constexpr int64_t maxHalo = 64;
  int64_t halo = (width.taps - 1) * width.dilation, before = -width.lowerCorner;
  std::optional<int64_t> after =
      (width.windows + halo - before - width.extent).asConstant();
  if (width.step != 1 || halo == 0 || halo > maxHalo || !after)
    return std::nullopt;
  // The zeros before a row also serve as those after the previous one.
  width.windows +=
      halo - std::clamp<int64_t>(std::min(before, *after), 0, halo);
  return StepShape{.taps = std::exchange(width.taps, 1), .halo = halo};
}

static std::optional<TmaOperands>
convLayouts(const Contraction &c, PixelLayout pixels, StepShape step) {
  auto conv = cast<ConvOp>(c.op());
  std::optional<Strided> strided = Strided::of(conv.getFilter());
  if (!strided || !completeStrides(pixels, c.elementBytes()) ||
      !completeCorners(pixels))
    return std::nullopt;
  std::optional<MatrixLayout> filter =
      asMatrix(*strided, 0, 1, c.elementBytes());
  if (!filter || filter->isTransposed)
    return std::nullopt;
  // A step must not run on from one tap's channels into the next one's.
  Expr channels = floorDiv(pixels.channels, c.groups());
  int64_t taps = step.taps, tileK = step.bytes / c.elementBytes();
  for (const SpatialAxis &axis : pixels.axes)
    taps *= axis.taps;
  if (c.groups() > 1 && !channels.isMultipleOf(tileK))
    return std::nullopt;
  if (taps > 1 && !channels.isMultipleOf(tileK)) {
    if (!isValidStride(channels, c.elementBytes()))
      return std::nullopt;
    filter->depth = channels;
    filter->batch = {{taps, channels, 1}};
  }
  Expr perTap = ceilDiv(channels, tileK), steps = perTap * (taps / step.taps);
  return TmaOperands{c,
                     {{conv.getInput(), std::nullopt, pixels, perTap, steps}},
                     *filter,
                     step};
}

SmallVector<TmaOperands, 0> TmaOperands::withHalo(const Contraction &conv) {
  std::optional<PixelLayout> pixels = describePixels(cast<ConvOp>(conv.op()));
  std::optional<StepShape> step =
      pixels ? takeHalo(pixels->axes.front()) : std::nullopt;
  if (!step)
    return {};
  SmallVector<TmaOperands, 0> ways;
  for (int64_t swizzleBytes : {128, 64, 32}) {
    step->bytes = swizzleBytes;
    std::optional<TmaOperands> way = convLayouts(conv, *pixels, *step);
    if (way && isWithinHardLimit(way->rows(), Contraction::maxCoordinate))
      ways.push_back(std::move(*way));
  }
  return ways;
}

//===----------------------------------------------------------------------===//
// Both operands
//===----------------------------------------------------------------------===//

/// The rows of a matmul's operand as pixels, if they run through four axes at
/// most.
static std::optional<PixelLayout> rowsAsPixels(const Strided &tensor,
                                               int64_t elementBytes) {
  auto axes = tensor.merged(0, tensor.extents.size() - 1);
  if (axes.size() < 2 || axes.size() > 4 || tensor.strides.back() != 1 ||
      tensor.extents.back().lowerBound() < 1)
    return std::nullopt;
  if (axes.size() == 2)
    axes.push_back({1, 0, 1});
  MatrixLayout::BatchAxis images = axes.pop_back_val();
  PixelLayout pixels{
      tensor.offset, tensor.extents.back(), images.extent, images.stride, {}};
  for (const MatrixLayout::BatchAxis &axis : axes)
    pixels.axes.push_back({axis.extent, axis.stride, axis.extent});
  return completeStrides(pixels, elementBytes) ? std::optional(pixels)
                                               : std::nullopt;
}

static std::optional<SourceOfA> describeSource(const Contraction &c, Value view,
                                               int64_t stepBytes) {
  std::optional<Strided> strided = Strided::of(view);
  if (!strided)
    return std::nullopt;
  Expr steps = ceilDiv(strided->extents.back(), stepBytes / c.elementBytes());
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

static std::optional<TmaOperands> matmulLayouts(const Contraction &c,
                                                int64_t stepBytes) {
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
  TmaOperands layouts{c, {}, *b, {stepBytes}};
  for (Value piece : piecesOfA(c)) {
    std::optional<SourceOfA> source = describeSource(c, piece, stepBytes);
    if (!source)
      return std::nullopt;
    layouts.a.push_back(*source);
    if (source->isTransposed() != layouts.a.front().isTransposed())
      return std::nullopt;
  }
  // The panels of a transposed operand are laid out for the longest step.
  if (stepBytes < wgmmaStepBytes &&
      (b->isTransposed || layouts.a.front().isTransposed()))
    return std::nullopt;
  return layouts;
}

std::optional<TmaOperands> TmaOperands::of(const Contraction &contraction,
                                           int64_t stepBytes) {
  auto conv = dyn_cast<ConvOp>(contraction.op());
  if (!conv)
    return matmulLayouts(contraction, stepBytes);
  std::optional<PixelLayout> pixels = describePixels(conv);
  if (!pixels)
    return std::nullopt;
  if (conv.getGroups() == 1)
    mergeWindowRows(*pixels, contraction.elementBytes());
  return convLayouts(contraction, *pixels, {stepBytes});
}

Expr TmaOperands::steps() const {
  Expr total = 0;
  for (const SourceOfA &source : a)
    total += source.steps;
  return total;
}

Expr TmaOperands::bytesPerTap() const {
  const SourceOfA &last = a.back();
  Expr depth = last.matrix
                   ? last.matrix->depth
                   : floorDiv(last.pixels->channels, contraction.groups());
  return depth * contraction.elementBytes();
}

Expr TmaOperands::rows() const {
  if (step.halo == 0)
    return contraction.rows();
  const PixelLayout &pixels = *a.front().pixels;
  Expr total = pixels.images;
  for (const SpatialAxis &axis : pixels.axes)
    total *= axis.windows;
  return total;
}

} // namespace atlas
