//===- Kernels.h - Radial kernels, and their convolution on a grid --------===//

#ifndef ATLAS_LIB_LIBRARY_KERNELS_H
#define ATLAS_LIB_LIBRARY_KERNELS_H

#include "Library.h"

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

/// K V for `values` of [grid..., columns].
Tensor convolveOnGrid(const Request &request, const Tensor &values);

} // namespace atlas::builder

#endif // ATLAS_LIB_LIBRARY_KERNELS_H
