//===- Sampling.cpp - Reads images at positions that are data -------------===//

#include "lib/Import/Operators/Sampling.h"

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

Tensor zerosOutside(const Tensor &positions, const Expr &extent) {
  return positions.where((positions >= 0) & (positions < extent), -1);
}

Taps linearTaps(const Tensor &positions, const Expr &extent) {
  Graph &graph = positions.graph();
  Tensor centres = positions.unsqueeze(-1);
  Tensor taps =
      centres.apply(UnaryKind::Floor) + graph.iota(2).cast(centres.element());
  return {taps.cast(graph.builder.getI64Type())
              .where((taps >= 0) & (taps < extent), -1),
          1.0 - (taps - centres).apply(UnaryKind::Abs)};
}

/// One axis's `table`, with its taps on the axis `axis` of `rank`.
static Tensor spread(const Tensor &table, int64_t axis, int64_t rank) {
  Shape shape = table.shape();
  Expr taps = shape.pop_back_val();
  shape.resize(rank, 1);
  shape[axis] = taps;
  return table.reshape(shape);
}

static Tensor asReal(const Tensor &pixels) {
  return pixels.isFloat() ? pixels.upcast()
                          : pixels.cast(pixels.graph().builder.getF64Type());
}

/// One gather, of [first points, C, other points..., taps...], and one
/// reduction. Each channel finds its taps again.
static Tensor sampleEachChannel(ReduceKind kind, const Tensor &x,
                                const Tensor &images,
                                llvm::ArrayRef<Taps> axes) {
  Graph &graph = x.graph();
  int64_t first = images.rank() + 1, rank = first + std::ssize(axes);
  Tensors coordinates{spread(images.unsqueeze(1).unsqueeze(-1), first, rank),
                      graph.iota(x.extent(1)).along(1, rank)};
  std::optional<Tensor> weights;
  Tensor isInside = graph.scalar(graph.builder.getI1Type(), 1);
  for (int64_t axis = first; const Taps &taps : axes) {
    coordinates.push_back(spread(taps.positions.unsqueeze(1), axis, rank));
    isInside = isInside & (coordinates.back() >= 0);
    if (taps.weights) {
      Tensor own = spread(taps.weights->unsqueeze(1), axis, rank);
      weights = weights ? *weights * own : own;
    }
    ++axis;
  }
  Tensor terms = asReal(gatherAt(x, coordinates));
  if (weights)
    terms = terms * weights->convert(terms.element());
  return terms.where(isInside, 0)
      .reduce(kind, range(first, rank))
      .squeeze(range(first, rank))
      .moveAxis(1, -1);
}

/// Reduces the last axis but one, as far as each point's count.
static Tensor reduceTaps(ReduceKind kind, const Tensor &terms,
                         const std::optional<Tensor> &counts) {
  Graph &graph = terms.graph();
  Shape points = terms.shape();
  points.pop_back();
  Expr taps = points.pop_back_val();
  Tensor ends =
      counts ? spread(counts->stored(), counts->rank() - 1, terms.rank() - 1)
                   .squeeze({terms.rank() - 2})
             : graph.size(taps);
  constexpr int64_t usualCount = 4;
  int64_t length = counts ? std::min(taps.hint(), usualCount) : taps.hint();
  return {graph,
          graph.builder.segmentReduce(
              kind, terms.value(), graph.size(0).broadcastTo(points).value(),
              ends.broadcastTo(points).value(), length)};
}

/// The taps are stored, and so is the image with its channels last, so that a
/// tap reads a run of memory. The gathered pixels, [points..., taps..., C], are
/// reduced an axis at a time, and only those that a point has are ever read.
static Tensor sampleAllChannels(ReduceKind kind, const Tensor &x,
                                const Tensor &images,
                                llvm::ArrayRef<Taps> axes) {
  mlir::Builder &types = x.graph().builder;
  int64_t first = images.rank(), rank = first + std::ssize(axes);
  Tensors positions, coordinates{spread(images.unsqueeze(-1), first, rank)};
  for (int64_t i : range(0, std::ssize(axes))) {
    bool isShort = llvm::isInt<32>(x.extent(i + 2).upperBound());
    positions.push_back(
        axes[i]
            .positions.cast(types.getIntegerType(isShort ? 32 : 64))
            .stored());
    coordinates.push_back(
        spread(positions.back().cast(types.getI64Type()), first + i, rank));
  }
  Tensor terms = asReal(gatherAt(x.moveAxis(1, -1).stored(), coordinates));
  for (int64_t i : llvm::reverse(llvm::seq(std::ssize(axes)))) {
    auto beside = [&](const Tensor &table) {
      return spread(table, first + i, terms.rank());
    };
    if (axes[i].weights)
      terms =
          terms * beside(axes[i].weights->stored().convert(terms.element()));
    terms = reduceTaps(kind, terms.where(beside(positions[i]) >= 0, 0),
                       axes[i].counts);
  }
  return terms;
}

Tensor sample(ReduceKind kind, const Tensor &x, const Tensor &images,
              llvm::ArrayRef<Taps> axes) {
  // With fewer, storing the taps costs more than finding them again.
  constexpr int64_t minSharingChannels = 8;
  bool isRagged =
      llvm::any_of(axes, [](const Taps &taps) { return taps.counts; });
  bool shares = isRagged || x.extent(1).hint() >= minSharingChannels;
  Tensor totals = shares ? sampleAllChannels(kind, x, images, axes)
                         : sampleEachChannel(kind, x, images, axes);
  if (kind == ReduceKind::Max)
    totals = totals.where(totals > -std::numeric_limits<double>::infinity(), 0);
  totals = totals.convert(x.element());
  return shares ? totals.stored() : totals;
}

} // namespace atlas::importer
