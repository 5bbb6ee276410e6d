//===- PointSet.cpp - Points that are known as the graph is built ---------===//

#include "lib/Library/PointSet.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Builder/Builder.h"
#include "runtime/support/Floats.h"
#include "llvm/ADT/DenseSet.h"

#include <cmath>
#include <numeric>

namespace atlas::builder {

using Vector = std::vector<double>;

static double dot(const Vector &a, const Vector &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

static double squaredDistance(const Vector &a, const Vector &b) {
  return std::inner_product(
      a.begin(), a.end(), b.begin(), 0.0, std::plus(),
      [](double x, double y) { return (x - y) * (x - y); });
}

/// a += factor * b
static void addScaled(Vector &a, const Vector &b, double factor) {
  for (auto [sum, term] : llvm::zip_equal(a, b))
    sum += factor * term;
}

Tensor beforeCast(const Tensor &points) {
  Builder &builder = *points.graph().get();
  auto cast = builder.lookUp(points.get()).value().getDefiningOp<CastOp>();
  if (!cast)
    return points;
  return {points.graph(), builder.number({builder.graph, cast.getInput()})};
}

std::optional<PointSet> PointSet::read(const Tensor &points) {
  mlir::Value value =
      points.graph().get()->lookUp(beforeCast(points).get()).value();
  Index index = identityIndex(shapeOf(value));
  Access access = resolveViews(value, index);
  auto constant = access.tensor.getDefiningOp<ConstantOp>();
  if (!constant || !points.extent(0).isFixed())
    return std::nullopt;

  PointSet set(constant);
  set.count = points.extent(0).max();
  set.dimensions = points.extent(1).max();
  auto offsetOf = [&](int64_t row, int64_t axis) {
    return resolveViews(value, {row, axis}).offset().constantTerm();
  };
  set.first = offsetOf(0, 0);
  set.rowStride = offsetOf(set.count > 1, 0) - set.first;
  set.axisStride = offsetOf(0, set.dimensions > 1) - set.first;
  if (access.offset() !=
      index[0] * set.rowStride + index[1] * set.axisStride + set.first)
    return std::nullopt;
  if (auto type = mlir::dyn_cast<mlir::FloatType>(elementTypeOf(constant)))
    set.epsilon = std::ldexp(2, -static_cast<int>(type.getFPMantissaWidth()));
  return set;
}

auto PointSet::at(int64_t row) const -> Point {
  Point point(dimensions);
  for (int64_t axis : llvm::seq(dimensions))
    point[axis] = data.asDouble(first + row * rowStride + axis * axisStride);
  return point;
}

double PointSet::maxSquaredNorm() const {
  double greatest = 0;
  for (int64_t row : llvm::seq(count)) {
    Point point = at(row);
    greatest = std::max(greatest, dot(point, point));
  }
  return greatest;
}

double PointSet::roundingError(Type type) const {
  auto round = [&](double x) -> double {
    if (type == float16)
      return static_cast<rt::Float16>(x);
    auto single = static_cast<float>(x);
    return type == float32 ? single : static_cast<float>(rt::BFloat16(single));
  };
  double greatest = 0;
  for (int64_t row : llvm::seq(type == float64 ? 0 : count)) {
    Point point = at(row), rounded = point;
    llvm::transform(point, rounded.begin(), round);
    greatest = std::max(greatest, squaredDistance(point, rounded));
  }
  return std::sqrt(greatest);
}

//===----------------------------------------------------------------------===//
// Grids
//===----------------------------------------------------------------------===//

std::optional<Grid> PointSet::findGrid() const {
  if (count < 2)
    return std::nullopt;
  // From the fastest axis on, each runs until a step is unlike its first.
  Grid grid;
  Point origin = at(0);
  std::vector<Vector> steps;
  for (int64_t stride = 1, extent; stride < count; stride *= extent) {
    Vector step = at(stride);
    addScaled(step, origin, -1);
    for (extent = 2; extent * stride < count; ++extent) {
      Point expected = at((extent - 1) * stride);
      addScaled(expected, step, 1);
      if (!(4 * squaredDistance(at(extent * stride), expected) <
            dot(step, step)))
        break;
    }
    if (count % (stride * extent) != 0 || steps.size() == Grid::maxAxes)
      return std::nullopt;
    // The ends give the step best. Any slant to the earlier axes is taken out,
    // and so shows in the points' misses.
    double share = 1 / static_cast<double>(extent - 1);
    step.assign(dimensions, 0);
    addScaled(step, at((extent - 1) * stride), 1);
    addScaled(step, origin, -1);
    for (double &coordinate : step)
      coordinate *= share;
    for (const Vector &earlier : steps)
      addScaled(step, earlier, -dot(step, earlier) / dot(earlier, earlier));
    grid.extents.push_back(extent);
    grid.spacing.push_back(std::sqrt(dot(step, step)));
    if (!std::isnormal(grid.spacing.back()))
      return std::nullopt;
    steps.push_back(std::move(step));
  }

  // A point may miss by its own rounding and by that of the FFT's float32, but
  // by no more than a small part of a step.
  constexpr double maxOfAStep = 1e-3;
  double diagonal = std::sqrt(squaredDistance(at(count - 1), origin));
  double reach = std::sqrt(dot(origin, origin)) + diagonal;
  double slack = std::min(2 * epsilon * reach + Grid::error * diagonal,
                          maxOfAStep * *llvm::min_element(grid.spacing));
  for (int64_t row : llvm::seq(count)) {
    Point ideal = origin;
    for (int64_t rest = row;
         auto [step, extent] : llvm::zip_equal(steps, grid.extents)) {
      addScaled(ideal, step, static_cast<double>(rest % extent));
      rest /= extent;
    }
    double miss = std::sqrt(squaredDistance(at(row), ideal));
    if (!(miss <= slack))
      return std::nullopt;
    grid.miss = std::max(grid.miss, miss);
  }
  std::ranges::reverse(grid.extents);
  std::ranges::reverse(grid.spacing);
  return grid;
}

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

constexpr size_t minProbes = 32;
constexpr int64_t maxProbes = 512;

auto PointSet::probes(llvm::ArrayRef<int64_t> excluded) const
    -> std::vector<Point> {
  llvm::DenseSet<int64_t> skipped(excluded.begin(), excluded.end());
  std::vector<Point> points;
  for (int64_t row :
       Random(~uint64_t(0))
           .pick(std::min(count, maxProbes + std::ssize(excluded)), count))
    if (!skipped.contains(row))
      points.push_back(at(row));
  return points;
}

/// The error of a matrix of `problem`'s size, from that of each entry between
/// two probes: `miss(i, j, exact)`.
static std::optional<double>
matrixError(const Problem &problem, const std::vector<Vector> &probes,
            llvm::function_ref<double(size_t, size_t, double)> miss) {
  if (probes.size() < minProbes)
    return std::nullopt;
  // What an entry off the diagonal stands for, beside one on it.
  double weight =
      2 * (problem.count() - 1) / static_cast<double>(probes.size() - 1);
  double misses = 0, entries = 0;
  for (size_t i : llvm::seq(probes.size()))
    for (size_t j : llvm::seq(i + 1)) {
      double exact = problem.kernel.at(squaredDistance(probes[i], probes[j]));
      double off = miss(i, j, exact);
      misses += (i == j ? 1 : weight) * off * off;
      entries += (i == j ? 1 : weight) * exact * exact;
    }
  double error = std::sqrt(misses / entries);
  return std::isfinite(error) ? std::optional(error) : std::nullopt;
}

std::optional<double>
PointSet::randomFeatureError(const Problem &problem) const {
  double miss = 1 / std::sqrt(static_cast<double>(problem.featureCount()));
  return matrixError(problem, probes(),
                     [&](size_t, size_t, double) { return miss; });
}

/// With L the Cholesky factor of the landmarks' matrix, an entry is the product
/// of two points' features: L^-1 times their kernel with each landmark.
std::optional<double> PointSet::nystromError(const Problem &problem) const {
  // Past this many, the first give an error that the rest can only lower.
  constexpr size_t maxLandmarks = 1024;
  if (problem.landmarkCount() > count)
    return std::nullopt;
  std::vector<int64_t> rows =
      Random(problem.request.seed()).pick(problem.landmarkCount(), count);
  rows.resize(std::min(rows.size(), maxLandmarks));

  std::vector<Point> landmarks;
  std::vector<Vector> factor;
  auto featuresOf = [&](const Point &point) {
    Vector features;
    for (auto [landmark, row] : llvm::zip_equal(landmarks, factor))
      features.push_back((problem.kernel.at(squaredDistance(point, landmark)) -
                          dot(features, row)) /
                         row.back());
    return features;
  };
  for (int64_t row : rows) {
    Vector features = featuresOf(at(row));
    features.push_back(std::sqrt(1 + nystromRidge - dot(features, features)));
    factor.push_back(std::move(features));
    landmarks.push_back(at(row));
  }
  std::vector<Point> points = probes(rows);
  auto features = llvm::map_to_vector(points, featuresOf);
  return matrixError(problem, points, [&](size_t i, size_t j, double exact) {
    return exact - dot(features[i], features[j]);
  });
}

} // namespace atlas::builder
