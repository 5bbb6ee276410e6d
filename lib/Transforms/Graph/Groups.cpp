//===- Groups.cpp - Narrow groups of a convolution, joined ----------------===//

#include "lib/Transforms/Graph/Groups.h"

#include "lib/Dialect/Builders.h"

using namespace mlir;

namespace atlas {

/// The filter of `conv` for groups `factor` times as wide, in which each output
/// has zeros for the channels of the other groups.
static Value blockDiagonal(TensorBuilder &b, ConvOp conv, int64_t factor) {
  Shape filter = shapeOf(conv.getFilter());
  auto groups = int64_t(conv.getGroups());
  Shape split{groups / factor, factor, floorDiv(filter.front(), groups),
              product(ArrayRef(filter).drop_front().drop_back()),
              filter.back()};
  Shape spread = split;
  spread.insert(spread.end() - 1, factor);
  auto position = [&](int64_t axis) {
    return b.broadcast(b.iota(factor), spread, {axis});
  };
  Value diagonal = b.select(
      b.compare(CompareKind::Eq, position(1), position(4)),
      b.broadcast(b.reshape(conv.getFilter(), split), spread, {0, 1, 2, 3, 5}),
      b.scalar(elementTypeOf(conv.getFilter()), 0));
  filter.back() *= factor;
  return b.reshape(diagonal, filter);
}

void joinGroups(ConvOp conv, int64_t factor) {
  TensorBuilder b(conv);
  conv.getFilterMutable().set(blockDiagonal(b, conv, factor));
  conv.setGroups(conv.getGroups() / factor);
  conv.setBlocks(factor * conv.getBlocks().value_or(1));
}

} // namespace atlas
