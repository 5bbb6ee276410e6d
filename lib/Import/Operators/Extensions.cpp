//===- Extensions.cpp - ONNX Runtime's additions to ONNX ------------------===//
//
// Exporters write these where ONNX has no such operator, or had none then.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/Control.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sampling.h"

namespace atlas::importer {

using enum UnaryKind;

static Results arange(const Node &node) {
  Tensor start = node.input(0);
  return convertAs(
      "Range",
      node.withInputs({start, node.input(1),
                       node.optionalInput(2).value_or(start.like(1))}));
}

/// In the order of appearance, and without the positions of first appearances.
static Results unique(const Node &node) {
  Results results = (*findConverter("Unique"))(node);
  results.erase(results.begin() + 1);
  return results;
}

static Results matMulInteger16(const Node &node) {
  mlir::Type i32 = node.graph.builder.getI32Type();
  return matmul(node.input(0).cast(i32), node.input(1).cast(i32));
}

/// The distance of each row of one matrix from each row of another.
static Results distances(const Node &node) {
  Tensor a = node.input(0), b = node.input(1);
  require(a.rank() == 2 && b.rank() == 2, "its inputs must be matrices");
  Tensor differences = a.upcast().unsqueeze(1) - b.upcast();
  Tensor squares =
      (differences * differences).reduce(ReduceKind::Sum, {2}).squeeze({2});
  bool isSquared =
      node.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return (isSquared ? squares : squares.apply(Sqrt)).convert(a.element());
}

/// Gauss-Jordan elimination with partial pivoting, of [A | I].
static Results inverse(const Node &node) {
  Graph &graph = node.graph;
  Tensor x = node.input(0).upcast();
  Shape shape = x.shape();
  Expr n = shape[x.axis(-2)];
  shape.back() = n;
  x = conform(x, shape, "its matrices {0} are not square", toString(x.shape()));
  Expr count = product(Sizes(shape).drop_back(2));
  Tensor matrices = graph.iota(count).along(0, 2), rows = graph.iota(n);

  auto eliminate = [&](const Tensor &k, const Tensors &state) {
    Tensor chosen =
        argExtreme(state[0].gather(k, 2).apply(Abs).where(rows >= k, -1),
                   ReduceKind::Max, 1, /*last=*/false);
    Tensor swapped =
        chosen.where(rows.equals(k), k.where(rows.equals(chosen), rows));
    Tensor a = gatherAt(state[0], {matrices, swapped});
    Tensor row = a.gather(k, 1).unsqueeze(1);
    row = row / row.gather(k, 2).unsqueeze(2);
    return Tensors{row.where(rows.equals(k).along(0, 2),
                             a - a.gather(k, 2).unsqueeze(2) * row)};
  };
  Tensor identity = rows.equals(rows.along(0, 2)).cast(x.element());
  Tensor both = concat(
      {x.reshape({count, n, n}), identity.broadcastTo({count, n, n})}, 2);
  return repeat(graph, n, {both}, eliminate)[0]
      .slice(2, n, n)
      .reshape(shape)
      .convert(node.input(0).element());
}

/// PyTorch's Tensor.unfold: windows along an axis, with their elements last.
static Results unfold(const Node &node) {
  Tensor x = node.input(0);
  int64_t axis = x.axis(node.integer("dim")), size = node.integer("size"),
          step = node.integer("step");
  require(size >= 1 && size <= maxElements && step >= 1 && step <= maxElements,
          "its size and step cannot be {0} and {1}", size, step);
  checkAtMost(node.graph, size, x.extent(axis),
              {"needs at least {0} elements to unfold, not {1}"});
  Expr count = floorDiv(max(x.extent(axis) - size, 0), step) + 1;
  Tensor starts = node.graph.iota(count).along(0, 2) * step;
  return x.gather(starts + node.graph.iota(size), axis).moveAxis(axis + 1, -1);
}

/// TensorFlow's: a region is y1, x1, y2 and x2, where 0 and 1 are the centres
/// of the outermost pixels. The first and last samples lie on its edges.
static Results cropAndResize(const Node &node) {
  Graph &graph = node.graph;
  Tensor x = node.input(0), regions = node.input(1).upcast();
  Shape size = node.input(3).asShape();
  require(x.rank() == 4 && regions.rank() == 2 && regions.extent(1) == 4 &&
              size.size() == 2,
          "it needs images of rank 4, regions of 4 numbers and a size of 2");
  Tensor images = node.input(2)
                      .reshape(regions.extent(0))
                      .assertBetween(0, x.extent(0) - 1, "a batch index");
  bool isNearest = node.choice("mode", {"bilinear", "nearest"}) == "nearest";

  llvm::SmallVector<Taps, 2> axes;
  Tensor isInside = graph.scalar(graph.builder.getI1Type(), 1);
  for (int64_t i : range(0, 2)) {
    Expr last = x.extent(2 + i) - 1, steps = size[i] - 1;
    Tensor start = regions.gather(graph.size(i), 1).along(0, 3),
           end = regions.gather(graph.size(i + 2), 1).along(0, 3);
    Tensor index = graph.iota(size[i]).along(1 + i, 3);
    Tensor position = start * last + index.cast(start.element()) *
                                         ((end - start) * last / max(steps, 1));
    position = (end * last).where(index.equals(steps), position);
    position = ((start + end) * 0.5 * last)
                   .where(graph.size(steps).equals(0), position);
    isInside = isInside & (position >= 0) & (position <= last);
    axes.push_back(linearTaps(
        isNearest ? (position + 0.5).apply(Floor) : position, last + 1));
  }
  return sample(ReduceKind::Sum, x, images.along(0, 3), axes)
      .where(isInside.unsqueeze(3), node.real("extrapolation_value"))
      .moveAxis(3, 1);
}

OperatorTable extensionOperators() {
  auto as = [](llvm::StringRef name) {
    return std::bind_front(convertAs, name);
  };
  return {
      {"MemcpyFromHost", as("Identity")},
      {"MemcpyToHost", as("Identity")},
      {"com.microsoft.CDist", distances},
      {"com.microsoft.CropAndResize", cropAndResize},
      {"com.microsoft.ExpandDims", as("Unsqueeze")},
      {"com.microsoft.GatherND", as("GatherND")},
      {"com.microsoft.GridSample", as("GridSample")},
      {"com.microsoft.Inverse", inverse},
      {"com.microsoft.MatMulInteger16", matMulInteger16},
      {"com.microsoft.Pad", as("Pad")},
      {"com.microsoft.Range", arange},
      {"com.microsoft.TransposeMatMul", as("com.microsoft.FusedMatMul")},
      {"com.microsoft.Trilu", as("Trilu")},
      {"com.microsoft.UnfoldTensor", unfold},
      {"com.microsoft.Unique", unique},
  };
}

} // namespace atlas::importer
