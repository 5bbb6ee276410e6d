//===- Phases.cpp - Transposed convolutions without their zeros -----------===//

#include "lib/Transforms/Graph/Phases.h"

#include "lib/Transforms/Graph/WindowProducts.h"
#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {
namespace {

/// One spatial axis. Result `o` is phase `(o + skipped) mod step` of the new
/// result `(o + skipped) / step`.
struct PhasedAxis {
  int64_t step, taps, padding, skipped;
  Expr extent;
};

} // namespace

/// Where the taps of each element of the input of `pad` land. `order` takes the
/// axes of `pad` to those of the convolution's input.
static std::optional<SmallVector<Overlap>>
findOverlaps(ConvOp conv, PadOp pad, ArrayRef<int64_t> order) {
  Shape low = permute(pad.getLow().getValues(), order);
  Shape bare = permute(shapeOf(pad.getInput()), order);
  Permutation steps = permute(pad.getSteps(), order);
  Shape padded = shapeOf(conv.getInput()), filter = shapeOf(conv.getFilter());
  Shape result = shapeOf(conv);
  SmallVector<Overlap> axes;
  for (auto [axis, step] : llvm::enumerate(steps)) {
    if (axis == 0 || axis + 1 == steps.size()) {
      if (step != 1 || low[axis] != 0 || bare[axis] != padded[axis])
        return std::nullopt;
      continue;
    }
    int64_t dilation = conv.getDilations()[axis - 1];
    Expr last = (filter[axis] - 1) * dilation;
    if (conv.getStrides()[axis - 1] != 1 || conv.getPadding()[axis - 1] != 0 ||
        !filter[axis].isConstant() ||
        !provablyAtMost(result[axis] + last, padded[axis]))
      return std::nullopt;
    axes.push_back({step, dilation, last - low[axis], result[axis]});
  }
  return axes;
}

/// None unless every phase has as many taps, and all meet the same channels.
static std::optional<SmallVector<PhasedAxis>>
findPhases(ConvOp conv, ArrayRef<Overlap> overlaps) {
  if (conv.getGroups() != 1 || 2 * overlaps.size() + 2 > maxRank)
    return std::nullopt;
  Shape filter = shapeOf(conv.getFilter());
  SmallVector<PhasedAxis> axes;
  for (auto [axis, overlap] : llvm::enumerate(overlaps)) {
    int64_t step = overlap.stride, taps = filter[axis + 1].constantTerm();
    std::optional<int64_t> low = (taps - 1 - overlap.skipped).asConstant();
    if (overlap.dilation != 1 || !low || *low < 0 || taps % step != 0)
      return std::nullopt;
    int64_t skipped = step - 1 - *low % step;
    axes.push_back({step, taps / step, *low / step, skipped,
                    ceilDiv(overlap.extent + skipped, step)});
  }
  return axes;
}

/// [O, window..., C] as [phases... * O, taps..., C]. The first phase takes the
/// last tap of each step.
static Value phaseFilters(TensorBuilder &b, Value filter,
                          ArrayRef<PhasedAxis> axes) {
  Shape shape = shapeOf(filter), split{shape.front()}, starts{0};
  Permutation directions{1}, phases, others{0};
  for (auto [number, axis] : llvm::enumerate(axes)) {
    others.push_back(std::ssize(split));
    phases.push_back(std::ssize(split) + 1);
    split.append({axis.taps, axis.step});
    starts.append({0, axis.step - 1});
    directions.append({1, -1});
    shape.front() *= axis.step;
    shape[number + 1] = axis.taps;
  }
  others.push_back(std::ssize(split));
  split.push_back(shape.back());
  starts.push_back(0);
  directions.push_back(1);
  phases.append(others);
  Value reversed = b.slice(b.reshape(filter, split), starts, split, directions);
  return b.reshape(b.transpose(reversed, phases), shape);
}

/// [N, extents..., phases... * O] as a result of `shape`.
static Value interleavePhases(TensorBuilder &b, Value phased,
                              ArrayRef<PhasedAxis> axes, ArrayRef<Expr> shape) {
  Shape split = shapeOf(phased), whole(shape), starts(shape.size(), 0);
  split.pop_back();
  Permutation order{0};
  for (int64_t number = 1; const PhasedAxis &axis : axes) {
    order.append({number, std::ssize(split)});
    split.push_back(axis.step);
    whole[number] = axis.extent * axis.step;
    starts[number++] = axis.skipped;
  }
  order.push_back(std::ssize(split));
  split.push_back(shape.back());
  Value pixels = b.reshape(b.transpose(b.reshape(phased, split), order), whole);
  return b.slice(pixels, starts, shape, Permutation(shape.size(), 1));
}

static Value convolvePhases(ConvOp conv, Value pixels,
                            ArrayRef<PhasedAxis> axes) {
  Window window;
  Shape extents;
  for (const PhasedAxis &axis : axes) {
    window.strides.push_back(1);
    window.dilations.push_back(1);
    window.padding.push_back(axis.padding);
    extents.push_back(axis.extent);
  }
  TensorBuilder b(conv);
  Value phased = b.conv(pixels, phaseFilters(b, conv.getFilter(), axes), window,
                        1, extents, elementTypeOf(conv));
  phased.getDefiningOp<ConvOp>().setTf32(conv.getTf32());
  return interleavePhases(b, phased, axes, shapeOf(conv));
}

static bool suitsOverlapAdd(ConvOp conv, ArrayRef<Overlap> axes) {
  return !elementTypeOf(conv).isInteger() && axes.size() <= maxOverlapAxes &&
         elementCount(conv).upperBound() > 0 &&
         elementCount(conv.getFilter()).lowerBound() > 0 &&
         llvm::all_of(axes, [](const Overlap &axis) {
           return axis.skipped.lowerBound() >= 0;
         });
}

void splitIntoPhases(ConvOp conv) {
  Value input = conv.getInput();
  auto order = llvm::to_vector<4>(llvm::seq(rankOf(input)));
  if (auto transpose = input.getDefiningOp<TransposeOp>()) {
    order = Permutation(transpose.getPermutation());
    input = transpose.getInput();
  }
  auto pad = input.getDefiningOp<PadOp>();
  if (!pad || *llvm::max_element(pad.getSteps()) == 1 ||
      matchScalar(pad.getFill()) != 0.0)
    return;
  std::optional<SmallVector<Overlap>> axes = findOverlaps(conv, pad, order);
  if (!axes)
    return;
  Value pixels = TensorBuilder(conv).transpose(pad.getInput(), order);
  if (auto phases = findPhases(conv, *axes))
    conv.replaceAllUsesWith(convolvePhases(conv, pixels, *phases));
  else if (suitsOverlapAdd(conv, *axes))
    conv.replaceAllUsesWith(addWindowProducts(conv, pixels, *axes));
}

} // namespace atlas
