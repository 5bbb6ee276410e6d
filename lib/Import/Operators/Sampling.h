//===- Sampling.h - Reads images at positions that are data ---------------===//
//
// A point of the result weighs a few pixels along each axis of one image. Those
// are its taps, and all channels share them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_OPERATORS_SAMPLING_H
#define ATLAS_LIB_IMPORT_OPERATORS_SAMPLING_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// The taps along one axis. Each tensor has the points' axes, along which it
/// may broadcast, and then one for the taps.
struct Taps {
  /// Of i64. The position -1 reads a zero.
  Tensor positions;
  /// None for ones. They are not negative where a maximum is taken.
  std::optional<Tensor> weights = std::nullopt;
  /// How many of its first taps each point has, if not all. Its last extent
  /// is 1.
  std::optional<Tensor> counts = std::nullopt;
};

/// Integer `positions` on an axis of `extent`, with -1 for those outside it.
Tensor zerosOutside(const Tensor &positions, const Expr &extent);

/// The two pixels around each position, with zeros outside the axis.
Taps linearTaps(const Tensor &positions, const Expr &extent);

/// Reduces each point's weighted pixels, to [points..., C]. `x` is
/// [N, C, spatial...], `images` has each point's place in N, and `axes` has an
/// entry for each spatial axis. A point with no taps gets 0.
Tensor sample(ReduceKind kind, const Tensor &x, const Tensor &images,
              llvm::ArrayRef<Taps> axes);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_OPERATORS_SAMPLING_H
