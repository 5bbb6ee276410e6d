//===- Pools.cpp - Pools over sliding windows -----------------------------===//

#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sorting.h"
#include "lib/Import/Operators/Windows.h"

namespace atlas::importer {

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

OperatorTable poolOperators() {
  return {
      {"AveragePool", averagePool},
      {"LpPool", lpPool},
      {"MaxPool", maxPool},
      {"MaxUnpool", maxUnpool},
  };
}

} // namespace atlas::importer
