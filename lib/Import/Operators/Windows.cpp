//===- Windows.cpp - Convolutions and pools -------------------------------===//
//
// ONNX lays tensors out as [N, C, spatial...]. The dialect's convolution is
// channels-last, so it stands between two transposes, which cancel against
// those of its neighbours. Pools are laid out alike, to keep such chains
// unbroken.
//
//===----------------------------------------------------------------------===//

#include "lib/Dialect/OverlapAdd.h"
#include "lib/Frontend/Agreement.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sampling.h"
#include "lib/Import/Operators/Sorting.h"

namespace atlas::importer {
namespace {
/// How a window slides along one spatial axis.
struct Slide {
  int64_t size, stride, dilation;
  Expr input, before, after, output;

  /// The span from the window's first element to its last.
  int64_t reach() const { return (size - 1) * dilation + 1; }
};
using Slides = llvm::SmallVector<Slide, 3>;
} // namespace

static Tensor channelsLast(const Tensor &x) {
  return x.moveAxis(1, x.rank() - 1);
}

static Tensor channelsFirst(const Tensor &x) {
  return x.moveAxis(x.rank() - 1, 1);
}

//===----------------------------------------------------------------------===//
// Geometry
//===----------------------------------------------------------------------===//

static int64_t spatialRank(const Tensor &x) {
  require(x.rank() >= 3, "its input must have rank 3 or more, not {0}",
          x.rank());
  return x.rank() - 2;
}

/// An attribute with `count` entries, each at least `minValue`, which is its
/// default.
static Integers readList(const Node &node, llvm::StringRef name, int64_t count,
                         int64_t minValue) {
  constexpr int64_t maxValue = 1 << 24;
  Integers list = node.integers(name);
  if (list.empty())
    list.resize(count, minValue);
  require(std::ssize(list) == count && *llvm::min_element(list) >= minValue &&
              *llvm::max_element(list) <= maxValue,
          "its {0} must be {1} numbers from {2} to {3}", name, count, minValue,
          maxValue);
  return list;
}

static llvm::StringRef autoPad(const Node &node) {
  return node.choice("auto_pad",
                     {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

static void sharePadding(const Node &node, Slide &slide, const Expr &total) {
  Expr half = floorDiv(total, 2);
  slide.before = autoPad(node) == "SAME_UPPER" ? half : total - half;
  slide.after = total - slide.before;
}

/// All that the attributes say directly.
static Slides readSlides(const Node &node, const Tensor &x, Axes sizes) {
  int64_t rank = spatialRank(x);
  Integers strides = readList(node, "strides", rank, 1);
  Integers dilations = readList(node, "dilations", rank, 1);
  Integers pads = readList(node, "pads", 2 * rank, 0);
  if (autoPad(node) != "NOTSET")
    llvm::fill(pads, 0);
  return llvm::map_to_vector<3>(range(0, rank), [&](int64_t i) {
    return Slide{sizes[i],        strides[i], dilations[i],
                 x.extent(i + 2), pads[i],    pads[rank + i]};
  });
}

/// A pool's only window may pass the end of its input by less than a stride, as
/// in ONNX Runtime, whose division rounds toward zero.
static Slides slideOver(const Node &node, const Tensor &x, Axes sizes,
                        bool isPool = false) {
  Slides slides = readSlides(node, x, sizes);
  for (Slide &slide : slides) {
    if (autoPad(node).starts_with("SAME")) {
      slide.output = ceilDiv(slide.input, slide.stride);
      Expr covered = (slide.output - 1) * slide.stride + slide.reach();
      sharePadding(node, slide, max(covered - slide.input, 0));
      continue;
    }
    Expr room = slide.input + slide.before + slide.after - slide.reach();
    slide.output = floorDiv(room, slide.stride) + 1;
    // Rounding up adds no window that would start past the input's end.
    if (node.integer("ceil_mode"))
      slide.output = min(ceilDiv(room, slide.stride) + 1,
                         ceilDiv(slide.input + slide.before, slide.stride));
    // No guard is of use where another compile could not lift it.
    if (isPool &&
        (room.upperBound() < 0 || slide.input.lowerBound() <= 0 ||
         comesFromData(slide.input)) &&
        room.lowerBound() < 0)
      slide.output =
          max(slide.output, min(min(room + slide.stride, slide.input), 1));
    require(slide.output.upperBound() >= 1,
            "its window of {0} is larger than its padded input of {1}",
            slide.reach(), room + slide.reach());
    // An input that may be empty may give an empty output.
    int64_t least = slide.input.lowerBound() > 0 ? 1 : 0;
    if (least > 0)
      checkAtMost(node.graph, 1, slide.output,
                  {llvm::formatv("needs an input as large as its window of {0}",
                                 slide.reach()),
                   /*isAssumed=*/isPool});
    slide.output = max(slide.output, least);
  }
  return slides;
}

/// `x` is channels-last. The dialect's windows have fixed padding, so padding
/// that depends on a dimension is done here, with `fill`.
static Window toWindow(const Slides &slides, Tensor &x, double fill) {
  Window window;
  Shape low(x.rank()), shape = x.shape();
  for (auto [i, slide] : llvm::enumerate(slides)) {
    window.strides.push_back(slide.stride);
    window.dilations.push_back(slide.dilation);
    window.padding.push_back(slide.before.asConstant().value_or(0));
    low[i + 1] = slide.before - window.padding.back();
    shape[i + 1] += low[i + 1];
  }
  if (shape != x.shape())
    x = x.pad(fill, low, shape);
  return window;
}

static Shape outputExtents(const Slides &slides) {
  return llvm::map_to_vector<4>(slides, std::mem_fn(&Slide::output));
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

static Integers filterSizes(const Node &node, const Tensor &x,
                            const Tensor &filter) {
  require(filter.rank() == spatialRank(x) + 2,
          "its input {0} and its filter {1} differ in rank",
          toString(x.shape()), toString(filter.shape()));
  Integers sizes =
      llvm::map_to_vector<4>(range(2, x.rank()), [&](int64_t axis) {
        return fixed(filter.extent(axis), "the filter's size");
      });
  require(
      *llvm::min_element(sizes) >= 1 &&
          (!node.has("kernel_shape") || node.integers("kernel_shape") == sizes),
      "its filter {0} is empty, or does not match its kernel_shape",
      toString(filter.shape()));
  return sizes;
}

/// `x` and `filter` are channels-last, and so is the result.
static Tensor convolveLast(const Node &node, Tensor x, const Tensor &filter,
                           const Slides &slides, mlir::Type element = {}) {
  for (int64_t axis : {0, -1})
    fixed(filter.extent(axis), "the filter's size");
  if (int64_t groups = node.integer("group");
      !x.extent(-1).isConstant() && groups >= 1 && groups <= 1 << 20) {
    Shape shape = x.shape();
    shape.back() = filter.extent(-1) * groups;
    x = conform(x, shape,
                "its input has {0} channels, and its filter takes {1}",
                x.extent(-1), shape.back());
  }
  Window window = toWindow(slides, x, 0);
  return {node.graph, node.graph.builder.conv(x.value(), filter.value(), window,
                                              node.integer("group"),
                                              outputExtents(slides), element)};
}

Tensor convolve(const Node &node, const Tensor &x, const Tensor &filter,
                const Tensor &fill, mlir::Type element) {
  Slides slides = slideOver(node, x, filterSizes(node, x, filter));
  Tensor input = channelsLast(x);
  if (fill.knownReals() != Reals{0}) {
    Shape low(x.rank()), shape = input.shape();
    for (auto [i, slide] : llvm::enumerate(slides)) {
      low[i + 1] = std::exchange(slide.before, 0);
      shape[i + 1] += low[i + 1] + slide.after;
    }
    input = input.pad(fill, low, shape);
  }
  return channelsFirst(
      convolveLast(node, input, channelsLast(filter), slides, element));
}

/// Adds input `index`, if there is one, along the channels of `y`.
static Tensor addBias(const Node &node, size_t index, const Tensor &y) {
  std::optional<Tensor> bias = node.optionalInput(index);
  if (!bias)
    return y;
  bias = conform(*bias, y.extent(1), "its bias {0} does not fit {1} channels",
                 toString(bias->shape()), y.extent(1));
  return channelsFirst(channelsLast(y) + *bias);
}

static Results conv(const Node &node) {
  Tensor x = node.input(0);
  std::optional<Tensor> y = quantizedConv(node);
  return addBias(node, 2,
                 y ? *y
                   : convolve(node, x, node.input(1), x.like(0), x.element()));
}

/// A depthwise convolution of [N, C, time], with no padding. A short one is a
/// sum of slices, which needs no copy of its input in any layout.
static Tensor convolveAlongTime(const Tensor &x, const Tensor &filter,
                                const Expr &steps) {
  constexpr int64_t maxSliced = 4;
  Graph &graph = x.graph();
  int64_t taps = filter.extent(2).constantTerm();
  int64_t channels = fixed(x.extent(1), "the number of channels");
  if (taps > maxSliced || filter.shape() != Shape{channels, 1, taps})
    return channelsFirst(
        {graph, graph.builder.conv(
                    channelsLast(x).value(), channelsLast(filter).value(),
                    {{1}, {1}, {0}}, channels, {steps}, x.element())});
  auto term = [&](int64_t tap) {
    return x.slice(2, tap, steps).upcast() *
           filter.slice(2, tap, 1).reshape({channels, 1}).upcast();
  };
  Tensor total = term(0);
  for (int64_t tap : range(1, taps))
    total = (term(tap) + total).contracted();
  return total;
}

/// A depthwise convolution along time, which continues from the state: the
/// inputs before these that the filter still reaches.
static Results causalConv(const Node &node) {
  Tensor x = node.input(0), filter = node.input(1);
  require(node.integer("ndim") == 1 && x.rank() == 3,
          "only ndim=1, with an input of rank 3, is supported");
  Expr kept = filterSizes(node, x, filter).front() - 1, steps = x.extent(2);
  Shape stateShape{x.extent(0), x.extent(1), kept};
  Tensor state =
      node.optionalInput(3).value_or(x.like(0).broadcastTo(stateShape));
  state = conform(state, stateShape, "its state must be {0}, not {1}",
                  toString(stateShape), toString(state.shape()));
  Tensor all = concat({state, x}, 2);
  Tensor y = convolveAlongTime(all, filter, steps);
  y = addBias(node, 2, y.convert(x.element())).upcast();
  if (node.choice("activation", {"none", "silu", "swish"}) != "none")
    y = y * y.apply(UnaryKind::Sigmoid);
  return {y.convert(x.element()), all.slice(2, steps, kept)};
}

/// Samples the input for each tap of each window, and multiplies the samples.
static Results deformConv(const Node &node) {
  Graph &graph = node.graph;
  Tensor x = node.input(0), filter = node.input(1);
  Integers sizes = filterSizes(node, x, filter);
  Slides slides = slideOver(node, x, sizes);
  int64_t groups = node.integer("group"),
          offsetGroups = node.integer("offset_group");
  Expr batch = x.extent(0), channels = x.extent(1), outputs = filter.extent(0);
  require(groups >= 1 && offsetGroups >= 1 && outputs.isMultipleOf(groups) &&
              channels.isMultipleOf(groups) &&
              channels.isMultipleOf(offsetGroups),
          "its channels do not make {0} groups and {1} offset groups", groups,
          offsetGroups);

  // The points' axes: image, pixel, tap, offset group.
  Shape window = llvm::to_vector_of<Expr, 4>(sizes),
        shape = outputExtents(slides);
  Expr taps = product(window), pixels = product(shape);
  auto atPoints = [&](const Tensor &input, int64_t numbers) {
    return input.upcast()
        .reshape({batch, offsetGroups, taps, numbers, pixels})
        .transpose({0, 4, 2, 1, 3});
  };
  auto digit = [&](Sizes extents, size_t i) {
    return graph.iota(product(extents)) / product(extents.drop_front(i + 1)) %
           extents[i];
  };
  Tensor offsets = atPoints(node.input(2), std::ssize(slides));
  llvm::SmallVector<Taps, 3> axes;
  for (auto [i, slide] : llvm::enumerate(slides)) {
    Tensor centre = digit(window, i).along(2, 4) * slide.dilation +
                    digit(shape, i).along(1, 4) * slide.stride - slide.before;
    axes.push_back(
        linearTaps(offsets.slice(4, static_cast<int64_t>(i), 1).squeeze({4}) +
                       centre.cast(offsets.element()),
                   slide.input));
  }
  if (std::optional<Tensor> mask = node.optionalInput(4))
    axes.front().weights = *axes.front().weights * atPoints(*mask, 1);

  // Each offset group's channels are an image of their own.
  Shape images = x.shape();
  images[0] *= offsetGroups;
  images[1] = floorDiv(channels, offsetGroups);
  Tensor samples =
      sample(ReduceKind::Sum, x.reshape(images),
             graph.iota(images[0]).reshape({batch, 1, 1, offsetGroups}), axes);

  Expr each = floorDiv(channels, groups);
  Tensor rows = samples.reshape({batch * pixels, taps, groups, each})
                    .moveAxis(2, 0)
                    .reshape({groups, batch * pixels, taps * each});
  Tensor columns =
      channelsLast(filter)
          .reshape({groups, floorDiv(outputs, groups), taps * each})
          .moveAxis(1, 2);
  shape.insert(shape.begin(), batch);
  shape.push_back(outputs);
  return addBias(
      node, 3,
      channelsFirst(matmul(rows, columns).moveAxis(0, 1).reshape(shape)));
}

static Results col2Im(const Node &node) {
  Tensor columns = node.input(0);
  Shape shape = node.input(1).asShape();
  Integers sizes = node.input(2).asIntegers("the block's shape");
  checkShape(Shape(Axes(sizes)));
  require(columns.rank() == 3 && sizes.size() == shape.size() &&
              !llvm::is_contained(sizes, 0),
          "it needs an input of rank 3, and a block that fits its image");
  Expr taps = product(Shape(Axes(sizes)));
  shape.insert(shape.begin(),
               {columns.extent(0), floorDiv(columns.extent(1), taps)});
  Slides slides = slideOver(node, columns.like(0).broadcastTo(shape), sizes);
  require(slides.size() <= maxOverlapAxes,
          "its image has {0} axes, and at most {1} are supported",
          slides.size(), maxOverlapAxes);

  llvm::SmallVector<Overlap> axes;
  for (const Slide &slide : slides)
    axes.push_back({slide.stride, slide.dilation, slide.before, slide.input});
  Shape positions = outputExtents(slides), windows{shape[0], shape[1]};
  llvm::append_range(windows, sizes);
  windows.append(positions);
  Tensor x = conform(columns, {shape[0], shape[1] * taps, product(positions)},
                     "its input {0} does not hold {1} blocks of {2} elements",
                     toString(columns.shape()), product(positions), taps);
  return Tensor(node.graph, overlapAdd(node.graph.builder,
                                       x.reshape(windows).upcast().value(),
                                       axes, /*channelsLast=*/false))
      .convert(columns.element());
}

/// Here `before` and `after` are cut from the full output.
static Slides transposedSlides(const Node &node, const Tensor &x, Axes sizes) {
  Slides slides = readSlides(node, x, sizes);
  Integers extra = readList(node, "output_padding", std::ssize(slides), 0);
  Integers wanted = node.integers("output_shape");
  require(wanted.empty() || wanted.size() == slides.size() ||
              wanted.size() == slides.size() + 2,
          "its output_shape must have an entry for each spatial axis");
  for (auto [i, slide] : llvm::enumerate(slides)) {
    Expr full = (slide.input - 1) * slide.stride + slide.reach() + extra[i];
    if (wanted.empty() && !autoPad(node).starts_with("SAME")) {
      slide.output = max(full - slide.before - slide.after, 0);
      continue;
    }
    slide.output = wanted.empty() ? min(slide.input * slide.stride, full)
                                  : Axes(wanted).take_back(slides.size())[i];
    checkShape(slide.output);
    sharePadding(node, slide, max(full - slide.output, 0));
  }
  return slides;
}

/// From [C, O / groups, window...] to [O, reversed window..., C / groups].
static Tensor transposedFilter(Tensor filter, int64_t groups) {
  requireMultiple(filter.graph(), filter.extent(0), groups,
                  "{0} channels do not make {1} groups", filter.extent(0),
                  groups);
  for (int64_t axis : range(2, filter.rank()))
    filter = filter.reverse(axis);
  Shape grouped = filter.shape();
  grouped[0] = floorDiv(grouped[0], groups);
  grouped.insert(grouped.begin(), groups);
  filter = channelsLast(filter.reshape(grouped));
  Shape merged = filter.shape();
  *merged.erase(merged.begin()) *= groups;
  return filter.reshape(merged);
}

/// A plain convolution of the input, spread out by the strides.
static Results convTranspose(const Node &node) {
  Tensor x = node.input(0), filter = node.input(1);
  Slides slides = transposedSlides(node, x, filterSizes(node, x, filter));
  x = channelsLast(x);
  Shape low(x.rank()), shape = x.shape();
  Integers steps(x.rank(), 1);
  for (auto [i, slide] : llvm::enumerate(slides)) {
    low[i + 1] = slide.reach() - 1 - std::exchange(slide.before, 0);
    shape[i + 1] = slide.output + slide.reach() - 1;
    steps[i + 1] = std::exchange(slide.stride, 1);
  }
  x = x.pad(0, low, shape, steps);
  filter = transposedFilter(filter, node.integer("group"));
  return addBias(node, 2, channelsFirst(convolveLast(node, x, filter, slides)));
}

//===----------------------------------------------------------------------===//
// Pools
//===----------------------------------------------------------------------===//

static Slides poolSlides(const Node &node) {
  Tensor x = node.input(0);
  return slideOver(node, x, readList(node, "kernel_shape", spatialRank(x), 1),
                   /*isPool=*/true);
}

/// Takes and returns channels-last tensors.
static Tensor poolAtOnce(ReduceKind kind, Tensor x, const Slides &slides) {
  double lowest = x.isFloat() ? -std::numeric_limits<double>::infinity()
                  : x.element().isUnsignedInteger()
                      ? 0
                      : std::numeric_limits<int8_t>::min();
  Window window = toWindow(slides, x, kind == ReduceKind::Max ? lowest : 0);
  auto enclose = [](auto list, const auto &first, const auto &last) {
    list.insert(list.begin(), first);
    list.push_back(last);
    return list;
  };
  Integers sizes = llvm::map_to_vector<4>(slides, std::mem_fn(&Slide::size));
  return x.pool(kind, enclose(sizes, 1, 1),
                {enclose(window.strides, 1, 1), enclose(window.dilations, 1, 1),
                 enclose(window.padding, 0, 0)},
                enclose(outputExtents(slides), x.extent(0), x.extent(-1)));
}

/// Large windows that overlap are reduced an axis at a time: 13 + 13 reads for
/// each result, in the place of 13 * 13.
static Tensor pool(ReduceKind kind, Tensor x, const Slides &slides) {
  // Each further pass also stores its results, and takes a launch.
  constexpr double minSaving = 3;
  Slides unmoved;
  double atOnce = 1, inPasses = 0, results = 1;
  for (const Slide &slide : slides) {
    unmoved.push_back({1, 1, 1, slide.input, 0, 0, slide.input});
    // Both are in proportion to the input's size.
    results *= double(slide.output.hint()) /
               double(std::max<int64_t>(slide.input.hint(), 1));
    inPasses += results * double(slide.size);
    atOnce *= double(slide.size);
  }
  if (results * atOnce <= minSaving * inPasses)
    return poolAtOnce(kind, x, slides);
  for (auto [slide, still] : llvm::zip_equal(slides, unmoved)) {
    still = slide;
    x = poolAtOnce(kind, x, unmoved);
    still = {1, 1, 1, slide.output, 0, 0, slide.output};
  }
  return x;
}

/// How many elements of each window along an axis count toward its average.
static Tensor countTaps(const Node &node, const Slide &slide) {
  bool withPadding = node.integer("count_include_pad");
  Expr first = withPadding ? -slide.before : 0;
  Expr end = slide.input + (withPadding ? slide.after : 0);
  Expr covered =
      (slide.output - 1) * slide.stride + slide.reach() - slide.before;
  if (first == -slide.before && provablyAtMost(covered, end))
    return node.graph.size(slide.size).reshape({1});
  Tensor starts = node.graph.iota(slide.output) * slide.stride - slide.before;
  auto tapsBelow = [&](const Expr &limit) {
    Tensor distance = (starts.like(limit) - starts).atLeast(0);
    return ((distance + (slide.dilation - 1)) / slide.dilation)
        .atMost(slide.size);
  };
  // A dilated window may lie wholly in the padding. Its average is then 0.
  return (tapsBelow(end) - tapsBelow(first)).atLeast(1);
}

Tensor sumWindows(const Node &node) {
  Slides slides = poolSlides(node);
  return channelsFirst(
      pool(ReduceKind::Sum, channelsLast(node.input(0)), slides));
}

static Results averagePool(const Node &node) {
  Slides slides = poolSlides(node);
  Tensor x = channelsLast(node.input(0));
  Tensor sum = pool(ReduceKind::Sum, x.upcast(), slides);
  Tensor count = node.graph.size(1);
  for (int64_t i : range(0, std::ssize(slides)))
    count = count * countTaps(node, slides[i]).along(i + 1, x.rank());
  return channelsFirst(
      (sum / count.cast(sum.element()).folded()).convert(x.element()));
}

static Results lpPool(const Node &node) {
  auto p = static_cast<double>(node.integer("p"));
  require(p >= 1, "its p must be positive");
  Slides slides = poolSlides(node);
  Tensor x = channelsLast(node.input(0));
  Tensor powers = x.upcast().apply(UnaryKind::Abs).apply(BinaryKind::Pow, p);
  Tensor norm =
      pool(ReduceKind::Sum, powers, slides).apply(BinaryKind::Pow, 1 / p);
  return channelsFirst(norm.convert(x.element()));
}

/// The offset in `x` of the first element of each window that equals its peak.
static Tensor peakOffsets(const Node &node, const Tensor &x,
                          const Tensor &peaks, const Slides &slides) {
  // Windows are [N, C, outputs..., taps...].
  Graph &graph = node.graph;
  int64_t rank = x.rank() + std::ssize(slides);
  llvm::SmallVector<Tensor> coordinates{graph.iota(x.extent(0)).along(0, rank),
                                        graph.iota(x.extent(1)).along(1, rank)};
  Tensor isInside = graph.scalar(graph.builder.getI1Type(), 1);
  Tensor offset = coordinates[0] * x.extent(1) + coordinates[1];
  for (int64_t i : range(0, std::ssize(slides))) {
    const Slide &slide = slides[i];
    Tensor start = graph.iota(slide.output) * slide.stride - slide.before;
    Tensor tap = graph.iota(slide.size) * slide.dilation;
    Tensor position = start.along(i + 2, rank) + tap.along(i + x.rank(), rank);
    isInside = isInside & (position >= 0) & (position < slide.input);
    coordinates.push_back(position.atLeast(0).atMost(slide.input - 1));
    offset = offset * slide.input + position;
  }
  Shape aligned = peaks.shape();
  aligned.resize(rank, 1);
  Tensor values = gatherAt(x, coordinates);
  Tensor isPeak = values.equals(peaks.reshape(aligned)) |
                  values.compare(CompareKind::Ne, values);
  return offset.where(isInside & isPeak, product(x.shape()) - 1)
      .reduce(ReduceKind::Min, range(x.rank(), rank))
      .reshape(peaks.shape());
}

/// Renumbers offsets as if the spatial axes were stored in reverse order.
static Tensor columnMajor(Tensor offset, const Slides &slides) {
  Tensor spatial = offset.like(0);
  Expr area = 1;
  for (const Slide &slide : llvm::reverse(slides)) {
    spatial = spatial * slide.input + offset % slide.input;
    offset = offset / slide.input;
    area *= slide.input;
  }
  return offset * area + spatial;
}

static Results maxPool(const Node &node) {
  Slides slides = poolSlides(node);
  Tensor x = node.wantsOutput(1) ? node.input(0).rounded() : node.input(0);
  Tensor peaks = channelsFirst(pool(ReduceKind::Max, channelsLast(x), slides));
  if (!node.wantsOutput(1))
    return peaks;
  Tensor offsets = peakOffsets(node, x, peaks, slides);
  return {peaks, node.integer("storage_order") ? columnMajor(offsets, slides)
                                               : offsets};
}

/// The indices count through `output_shape`, as a MaxPool's of that shape do.
static Results maxUnpool(const Node &node) {
  Tensor x = node.input(0),
         indices = conform(node.input(1), x.shape(),
                           "its input and indices differ in shape");
  Shape shape = x.shape();
  for (auto [i, slide] : llvm::enumerate(readSlides(
           node, x, readList(node, "kernel_shape", spatialRank(x), 1))))
    shape[i + 2] = (slide.input - 1) * slide.stride + slide.size -
                   slide.before - slide.after;
  if (node.optionalInput(2))
    shape = node.input(2).asShape();
  require(std::ssize(shape) == x.rank(), "its output_shape needs {0} extents",
          x.rank());
  checkShape(shape);
  Expr count = product(x.shape());
  indices = indices.assertBetween(0, product(shape) - 1, "an index");
  return scatterSlices(x.like(0).broadcastTo({1, product(shape), 1}),
                       indices.reshape({1, count}), x.reshape({1, count, 1}))
      .reshape(shape);
}

OperatorTable windowOperators() {
  return {
      {"AveragePool", averagePool},
      {"Col2Im", col2Im},
      {"Conv", conv},
      {"ConvTranspose", convTranspose},
      {"DeformConv", deformConv},
      {"LpPool", lpPool},
      {"MaxPool", maxPool},
      {"MaxUnpool", maxUnpool},
      {"com.microsoft.CausalConvWithState", causalConv},
  };
}

} // namespace atlas::importer
