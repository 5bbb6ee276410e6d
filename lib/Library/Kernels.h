//===- Kernels.h - Radial kernels, and the ways to multiply by them -------===//

#ifndef ATLAS_LIB_LIBRARY_KERNELS_H
#define ATLAS_LIB_LIBRARY_KERNELS_H

#include "lib/Library/Library.h"

namespace atlas {
struct Device;
} // namespace atlas

namespace atlas::builder {

/// A function of the distance between two points, from the options `kernel` and
/// `bandwidth`.
struct RadialKernel {
  enum Kind : uint8_t { Gaussian, Laplacian, Cauchy };

  explicit RadialKernel(const Call &call);

  /// These take the distance's square.
  Tensor at(const Tensor &squared) const;
  double at(double squared) const;
  /// What a standard normal vector is multiplied by, to become a sample of the
  /// kernel's spectrum.
  double drawFrequencyScale(Random &random) const;

  Kind kind = Gaussian;
  double bandwidth;
};

/// Points, and the kernel and the hardware that the options describe.
struct Problem {
  Problem(const Request &request, Tensor points);

  double count() const { return static_cast<double>(points.extent(0).max()); }
  bool isLargeCard() const;
  double memoryBytes() const;
  int64_t featureCount() const;
  int64_t landmarkCount() const {
    return request.count("landmarks",
                         std::clamp<int64_t>(points.extent(0).max(), 1, 100));
  }
  /// A third input of other points, if there is one. `what` names it.
  std::optional<Tensor> otherPoints(llvm::StringRef what) const;

  const Request &request;
  Tensor points;
  int64_t dimensions;
  RadialKernel kernel;
  const Device *target = nullptr;
};

/// The input at `position`, which has a row for each of `sources`.
Tensor readValues(const Request &request, size_t position,
                  const Tensor &sources);

//===----------------------------------------------------------------------===//
// On scattered points
//===----------------------------------------------------------------------===//

/// How Direct finds the squared distances.
enum class Distances : uint8_t {
  /// The sum of (x - y)^2.
  Differences,
  /// |x|^2 + |y|^2 - 2 x.y on the tensor cores, for known points so near the
  /// origin that cancellation costs less than their type's own rounding.
  SafeProducts,
  /// The same for any points, which the option `exact=false` asks for.
  Products
};

Distances chooseDistances(const Problem &problem, const Tensor &sources);
Tensor direct(const Problem &problem, Tensor sources, const Tensor &values,
              Distances distances);
/// The squared distance between each row of `x` and each of `y`.
Tensor distancesByDifferences(const Tensor &x, const Tensor &y);

Tensor byRandomFeatures(const Problem &problem, const Tensor &values);

/// What is added to the diagonal of the landmarks' matrix.
constexpr double nystromRidge = 1e-6;
/// The steps that invert that matrix.
int64_t stepsToInvert(int64_t order);
Tensor pickLandmarks(const Problem &problem);
Tensor nystrom(const Problem &problem, const Tensor &given,
               const Tensor &values);

//===----------------------------------------------------------------------===//
// On a grid
//===----------------------------------------------------------------------===//

struct Grid {
  static constexpr size_t maxAxes = 3;
  /// That of transforms in float32.
  static constexpr double error = 0x1p-22;

  std::vector<int64_t> extents;
  /// For each axis, or one for all.
  std::vector<double> spacing;
  /// How far from their places the points that it was found in lie, at most.
  double miss = 0;
};

/// The option `spacing`.
std::vector<double> spacingOf(const Request &request);
/// K V for `values` of [grid..., columns].
Tensor convolveOnGrid(const Request &request, const Tensor &values,
                      std::vector<double> spacing);

/// K V by the method that suits the problem.
Tensors kernelOperator(Request &request);

} // namespace atlas::builder

#endif // ATLAS_LIB_LIBRARY_KERNELS_H
