//===- PointSet.h - Points that are known as the graph is built -----------===//
//
// The choice of a kernel operator looks at them: for a grid, and to find how
// far off each approximation would be. An error here is that of the matrix,
// relative, in the Frobenius norm. It is also the error to expect of a product
// with random values.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_LIBRARY_POINTSET_H
#define ATLAS_LIB_LIBRARY_POINTSET_H

#include "lib/Dialect/Constants.h"
#include "lib/Library/Kernels.h"

namespace atlas::builder {

/// What `points` is a cast of, or else `points`.
Tensor beforeCast(const Tensor &points);

class PointSet {
public:
  /// None unless `points` is a constant, or a view or a cast of one.
  static std::optional<PointSet> read(const Tensor &points);

  /// The grid whose points these are, in order. Its axes may point any way, so
  /// long as they are at right angles.
  std::optional<Grid> findGrid() const;

  /// The greatest squared distance of a point from the origin.
  double maxSquaredNorm() const;
  /// The furthest that a point moves when it is rounded to `type`.
  double roundingError(Type type) const;

  /// These take the points for a sample of `problem`'s. None if they are too
  /// few to tell.
  std::optional<double> randomFeatureError(const Problem &problem) const;
  std::optional<double> nystromError(const Problem &problem) const;

private:
  using Point = std::vector<double>;

  explicit PointSet(ConstantOp constant) : data(constant) {}

  Point at(int64_t row) const;
  /// Some of the points at random, but none of the rows `excluded`.
  std::vector<Point> probes(llvm::ArrayRef<int64_t> excluded = {}) const;

  ConstantData data;
  int64_t count = 0, dimensions = 0;
  /// Where a coordinate is in `data`.
  int64_t first = 0, rowStride = 0, axisStride = 0;
  /// The relative gap between neighbouring numbers of `data`'s type.
  double epsilon = 0;
};

} // namespace atlas::builder

#endif // ATLAS_LIB_LIBRARY_POINTSET_H
