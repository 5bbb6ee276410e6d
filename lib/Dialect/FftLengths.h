//===- FftLengths.h - The lengths that `atlas.fft` takes ------------------===//

#ifndef ATLAS_LIB_DIALECT_FFTLENGTHS_H
#define ATLAS_LIB_DIALECT_FFTLENGTHS_H

#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace atlas {

/// A butterfly's work grows with the square of a prime radix.
constexpr int64_t maxFftPrime = 13;

/// The prime factors of a positive `length`, from the least; none if one of
/// them is over maxFftPrime.
inline std::optional<llvm::SmallVector<int64_t>> smallPrimesOf(int64_t length) {
  llvm::SmallVector<int64_t> primes;
  for (int64_t prime = 2; prime <= maxFftPrime; ++prime)
    for (; length > 1 && length % prime == 0; length /= prime)
      primes.push_back(prime);
  return length == 1 ? std::optional(primes) : std::nullopt;
}

/// The largest divisor of `length` that is at most `limit`, which is positive.
inline int64_t largestDivisor(int64_t length, int64_t limit) {
  while (length % limit != 0)
    --limit;
  return limit;
}

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_FFTLENGTHS_H
