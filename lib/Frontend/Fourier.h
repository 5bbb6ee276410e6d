//===- Fourier.h - Transforms whose length has small factors --------------===//

#ifndef ATLAS_LIB_FRONTEND_FOURIER_H
#define ATLAS_LIB_FRONTEND_FOURIER_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// The longest transform whose angles are exact enough in f32.
constexpr int64_t maxFftLength = 1 << 24;

struct FftOptions {
  int64_t length;
  /// The number of bins to return.
  Expr bins;
  bool inverse = false;
  /// Whether to return the real parts alone.
  bool real = false;
};

/// Whether one `atlas.fft`, or two in a row, can transform so many points.
bool isFftLength(int64_t length);

/// As `atlas.fft`, but along any axis of [..., 1 or 2] but the last, and for
/// any such length.
Tensor fft(const Tensor &x, int64_t axis, const FftOptions &options);

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_FOURIER_H
