//===- Convolutions.cpp - Convolutions and Col2Im -------------------------===//

#include "lib/Dialect/OverlapAdd.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sampling.h"
#include "lib/Import/Operators/Windows.h"

namespace atlas::importer {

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

OperatorTable convolutionOperators() {
  return {
      {"Col2Im", col2Im},
      {"Conv", conv},
      {"ConvTranspose", convTranspose},
      {"DeformConv", deformConv},
      {"com.microsoft.CausalConvWithState", causalConv},
  };
}

} // namespace atlas::importer
