//===- WindowProducts.cpp - Convolutions as a matmul and an overlap-add ---===//

#include "lib/Transforms/Graph/WindowProducts.h"

#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {
namespace {

class WindowProducts {
public:
  WindowProducts(ConvOp conv, Value pixels, ArrayRef<Overlap> axes);
  Value build();

private:
  // Each gives `[N, G, O, extents...]`, or a reshape of that.

  /// With one channel in a group, there is nothing to sum but the overlaps.
  Value scaleAndAdd(bool channelsLast);
  /// The products are stored with their positions, or their filters, last.
  Value multiplyPlanesAndAdd();
  Value multiplyPixelsAndAdd();

  Value matmul(Value lhs, Value rhs);
  /// `products` holds `[batches, planes, taps, positions]`.
  Value add(Value products, const Expr &batches, const Expr &planes,
            bool channelsLast);

  ConvOp conv;
  TensorBuilder b;
  ArrayRef<Overlap> axes;
  Type sumType;
  /// The extents of the filter's window, and then those of the input.
  Shape spatial;
  /// N, G, and for one group C and O.
  Expr images, groups, channels, outputs;
  Expr taps, positions;
  /// `[N, positions, G, C]`, and `[G, O, taps, C]` with the last tap first.
  Value x, filter;
};

} // namespace

WindowProducts::WindowProducts(ConvOp conv, Value pixels,
                               ArrayRef<Overlap> axes)
    : conv(conv), b(conv), axes(axes), sumType(elementTypeOf(conv)),
      groups(conv.getGroupsAttr().getInt()) {
  if (is16BitFloat(sumType))
    sumType = b.getF32Type();
  Shape input = shapeOf(pixels), weights = shapeOf(conv.getFilter());
  ArrayRef<Expr> window = ArrayRef(weights).slice(1, axes.size());
  ArrayRef<Expr> image = ArrayRef(input).slice(1, axes.size());
  llvm::append_range(spatial, llvm::concat<const Expr>(window, image));
  images = input.front();
  channels = weights.back();
  outputs = floorDiv(weights.front(), groups);
  taps = product(window);
  positions = product(image);
  x = b.reshape(pixels, {images, positions, groups, channels});
  Shape grouped{groups, outputs, taps, channels};
  filter = b.slice(b.reshape(conv.getFilter(), grouped), {0, 0, taps - 1, 0},
                   grouped, {1, 1, -1, 1});
}

Value WindowProducts::matmul(Value lhs, Value rhs) {
  Value products = b.matmul(lhs, rhs, sumType);
  products.getDefiningOp<MatmulOp>().setTf32(conv.getTf32());
  return products;
}

Value WindowProducts::add(Value products, const Expr &batches,
                          const Expr &planes, bool channelsLast) {
  Shape windows{batches, planes};
  windows.append(spatial);
  return overlapAdd(b, b.reshape(products, windows), axes, channelsLast);
}

Value WindowProducts::scaleAndAdd(bool channelsLast) {
  Shape shape{images, groups * outputs, taps, positions};
  Value pixels = b.reshape(x, {images, positions, groups});
  Value weights = b.reshape(filter, {groups * outputs, taps});
  if (channelsLast) {
    pixels = b.materialize(pixels);
    weights = b.transpose(b.materialize(b.transpose(weights, {1, 0})), {1, 0});
  }
  pixels = b.broadcast(b.transpose(b.cast(pixels, sumType), {0, 2, 1}),
                       {images, groups, outputs, positions}, {0, 1, 3});
  pixels = b.reshape(pixels, {images, shape[1], positions});
  return add(b.mul(b.broadcast(pixels, shape, {0, 1, 3}),
                   b.broadcast(b.cast(weights, sumType), shape, {1, 2})),
             images, shape[1], channelsLast);
}

Value WindowProducts::multiplyPlanesAndAdd() {
  Shape lhs{images, groups, outputs * taps, channels};
  Value products =
      matmul(b.broadcastTo(b.reshape(filter, ArrayRef(lhs).drop_front()), lhs),
             b.transpose(x, {0, 2, 3, 1}));
  return add(products, images, groups * outputs, /*channelsLast=*/false);
}

Value WindowProducts::multiplyPixelsAndAdd() {
  Shape lhs{groups, images * positions, channels};
  Shape rhs{groups, channels, taps * outputs};
  size_t first = groups == 1 ? 1 : 0;
  Value products = matmul(
      b.reshape(b.transpose(x, {2, 0, 1, 3}), ArrayRef(lhs).drop_front(first)),
      b.reshape(b.transpose(filter, {0, 3, 2, 1}),
                ArrayRef(rhs).drop_front(first)));
  products = b.reshape(products, {groups * images, positions, taps, outputs});
  Value sums =
      add(b.transpose(products, {0, 3, 2, 1}), groups * images, outputs,
          /*channelsLast=*/true);
  Shape split = shapeOf(sums);
  split.front() = images;
  split.insert(split.begin(), groups);
  auto order = llvm::to_vector(llvm::seq(std::ssize(split)));
  std::swap(order[0], order[1]);
  return b.transpose(b.reshape(sums, split), order);
}

Value WindowProducts::build() {
  // Enough neighbouring channels to fill a vector.
  constexpr int64_t minChannels = 16;
  bool isWide = outputs.hint() >= minChannels;
  Value sums = channels == 1
                   ? scaleAndAdd(isWide ||
                                 (outputs == 1 && groups.hint() >= minChannels))
               : isWide ? multiplyPixelsAndAdd()
                        : multiplyPlanesAndAdd();
  Shape shape = shapeOf(conv);
  auto order = llvm::to_vector<4>(llvm::seq(std::ssize(shape)));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  sums = b.reshape(sums, permute(shape, sortingOrder(order)));
  return b.cast(b.transpose(sums, order), elementTypeOf(conv),
                /*relaxed=*/true);
}

Value addWindowProducts(ConvOp conv, Value pixels, ArrayRef<Overlap> axes) {
  return WindowProducts(conv, pixels, axes).build();
}

} // namespace atlas
