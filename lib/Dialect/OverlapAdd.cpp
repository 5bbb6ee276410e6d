//===- OverlapAdd.cpp - Overlapping windows, summed into an image ---------===//

#include "lib/Dialect/OverlapAdd.h"

#include "lib/Support/Permutation.h"

using namespace mlir;

namespace atlas {
namespace {
/// An axis of the pool. By default, one that it leaves alone.
struct PoolAxis {
  Expr input, output;
  /// The rows of taps, and the positions between two that meet.
  int64_t rows = 1, shift = 1;
};
} // namespace

static Value sumDiagonals(TensorBuilder &b, Value x, ArrayRef<PoolAxis> axes) {
  Shape merged, result;
  Window window;
  for (const PoolAxis &axis : axes) {
    merged.push_back(axis.input * axis.rows);
    result.push_back(axis.output);
    window.strides.push_back(axis.rows);
    window.dilations.push_back(
        std::max<int64_t>(axis.shift * axis.rows - 1, 1));
    window.padding.push_back((axis.rows - 1) * window.dilations.back());
  }
  return b.pool(ReduceKind::Sum, b.reshape(x, merged), window.strides, window,
                result);
}

Value overlapAdd(TensorBuilder &b, Value windows, ArrayRef<Overlap> axes,
                 bool channelsLast) {
  // [N, C, (rows, phases)..., positions...] has the same elements.
  Shape padded = shapeOf(windows), split{padded[0], padded[1]};
  Shape whole = split, starts(2), extents = split;
  Permutation spread(padded.size(), 1);
  SmallVector<PoolAxis> pooled{{padded[0], padded[0]}, {padded[1], padded[1]}};
  for (auto [i, axis] : llvm::enumerate(axes)) {
    // With one phase, the pool itself can step over a dilation's gaps.
    int64_t shift = axis.stride == 1 ? axis.dilation : 1;
    spread[i + 2] = axis.dilation / shift;
    int64_t rows =
        (padded[i + 2].constantTerm() - 1) * spread[i + 2] / axis.stride + 1;
    padded[i + 2] = rows * axis.stride;
    split.append({rows, axis.stride});
    Expr positions = ceilDiv(axis.skipped + axis.extent, axis.stride);
    pooled.push_back({padded[i + 2 + axes.size()], positions, rows, shift});
    pooled.push_back({axis.stride, axis.stride});
    whole.push_back(positions * axis.stride);
    starts.push_back(axis.skipped);
    extents.push_back(axis.extent);
  }
  llvm::append_range(split, ArrayRef(padded).take_back(axes.size()));
  Value x = b.pad(windows, b.scalar(elementTypeOf(windows), 0),
                  Shape(padded.size()), padded, spread);

  // `pooled` is [N, C, (positions, phases)...]. This is its order in the pool.
  auto order = llvm::to_vector<4>(llvm::seq(std::ssize(pooled)));
  if (channelsLast)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  else
    std::stable_partition(order.begin() + 1, order.end(),
                          [](int64_t axis) { return axis % 2 == 1; });
  Permutation sources;
  for (int64_t axis : order) {
    if (axis >= 2 && axis % 2 == 0)
      sources.push_back(std::ssize(pooled) + axis / 2 - 1);
    sources.push_back(axis);
  }
  Value sums = sumDiagonals(b, b.transpose(b.reshape(x, split), sources),
                            permute(pooled, order));
  // Fused with its readers, the pool would run in their order.
  if (llvm::any_of(axes, [](const Overlap &axis) { return axis.stride > 1; }))
    sums = b.materialize(sums);
  return b.slice(b.reshape(b.transpose(sums, sortingOrder(order)), whole),
                 starts, extents, Permutation(whole.size(), 1));
}

} // namespace atlas
