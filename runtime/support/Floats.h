//===- Floats.h - Floating-point elements on the host -----------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SUPPORT_FLOATS_H
#define ATLAS_RUNTIME_SUPPORT_FLOATS_H

#include <bit>
#include <cmath>
#include <cstdint>

namespace atlas::rt {

using Float16 = _Float16;

class BFloat16 {
public:
  /// To nearest, ties to even.
  explicit BFloat16(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    bits =
        std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }

  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }

private:
  uint16_t bits;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_FLOATS_H
