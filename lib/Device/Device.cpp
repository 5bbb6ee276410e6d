//===- Device.cpp - What the compiler knows of a device -------------------===//

#include "lib/Device/Device.h"

#include <array>

namespace atlas {

constexpr int64_t kib = 1 << 10, mib = 1 << 20;

// sm_80 code also runs on later cards, some of which give a block only 99 KiB.
// compute_75 is sm_75's code as PTX alone, which any later card's driver takes.
// clang-format off
static constexpr std::array<Device, 11> targets{{
  // name        NVRTC         cc   SMs  block      SM         L2        bytes/s  FLOP/s
  {"cpu_avx512", "",           0,   1,   0,         0,         mib,      2e10,    0},
  {"cpu_avx2",   "",           0,   1,   0,         0,         mib,      2e10,    0},
  {"cpu_sse2",   "",           0,   1,   0,         0,         mib,      2e10,    0},
  {"portable",   "",           0,   80,  48 * kib,  64 * kib,  4 * mib,  9e11,    0},
  {"compute_75", "compute_75", 75,  40,  64 * kib,  64 * kib,  4 * mib,  3.2e11,  6.5e13},
  {"sm_75",      "sm_75",      75,  40,  64 * kib,  64 * kib,  4 * mib,  3.2e11,  6.5e13},
  {"sm_80",      "sm_80",      80,  108, 99 * kib,  164 * kib, 40 * mib, 1.9e12,  3.1e14},
  {"sm_86",      "sm_86",      86,  82,  99 * kib,  100 * kib, 6 * mib,  9.3e11,  7.1e13},
  {"sm_89",      "sm_89",      89,  128, 99 * kib,  100 * kib, 72 * mib, 1e12,    1.65e14},
  {"sm_90",      "sm_90a",     90,  132, 227 * kib, 228 * kib, 50 * mib, 3e12,    8e14},
  {"sm_120",     "sm_120",     120, 170, 99 * kib,  100 * kib, 96 * mib, 1.8e12,  2.1e14},
}};
// clang-format on

llvm::ArrayRef<Device> Device::all() { return targets; }

const Device *Device::lookup(llvm::StringRef name) {
  if (name == "cpu")
    return &targets.front();
  for (const Device &target : targets)
    if (!name.empty() && (target.name == name || target.architecture == name))
      return &target;
  return nullptr;
}

} // namespace atlas
