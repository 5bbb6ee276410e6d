//===- Positions.cpp - Indices that are computed from sizes ---------------===//

#include "lib/Frontend/Positions.h"

#include "lib/Frontend/Guards.h"

using namespace mlir;

namespace atlas::importer {

/// Of the last few axes that are longer than 1, from the last element on.
static SmallVector<Index> cornersOf(ArrayRef<Expr> shape) {
  constexpr size_t maxCorners = 16;
  SmallVector<Index> corners{llvm::map_to_vector<4>(
      shape, [](const Expr &extent) { return extent - 1; })};
  for (size_t axis = shape.size(); axis-- > 0 && corners.size() < maxCorners;)
    if (shape[axis] != 1)
      for (size_t i : llvm::seq(corners.size()))
        corners.emplace_back(Index(corners[i]))[axis] = 0;
  return corners;
}

void checkPositions(const Tensor &indices, const Expr &extent) {
  Graph &graph = indices.graph();
  Expr isRead = min(elementCount(indices.value()), 1);
  if (isRead == 0)
    return;
  for (const Index &corner : cornersOf(indices.shape())) {
    std::optional<Number> number =
        graph.folder.evaluateAt(indices.value(), corner);
    std::optional<Expr> index = number ? number->asSize() : std::nullopt;
    if (!index)
      continue;
    bool isVast = index->upperBound() < -2 * maxElements ||
                  index->lowerBound() > 2 * maxElements;
    require(!isVast && (isRead != 1 || (!provablyAtMost(extent, *index) &&
                                        !provablyLess(*index, -extent))),
            "the index {0} is out of range for an axis of {1}", *index, extent);
    checkPremises(graph, *number);
    if (!provablyLess(*index, extent))
      checkAtMost(graph, (*index + 1) * isRead, extent,
                  {"would read {0} positions of an axis of {1}"});
    if (!provablyAtMost(-extent, *index))
      checkAtMost(graph, -*index * isRead, extent,
                  {"would read {0} positions back along an axis of {1}"});
  }
}

} // namespace atlas::importer
