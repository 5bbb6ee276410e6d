//===- Features.cpp - What this processor can run -------------------------===//

#include "runtime/cpu/Features.h"

#include "runtime/support/Memory.h"
#include "runtime/support/System.h"

#include <algorithm>
#include <array>
#include <cpuid.h>

namespace atlas::rt {
namespace {

enum Register : uint8_t { Eax, Ebx, Ecx, Edx };

/// The bits of XCR0 that an extension's registers need.
enum SavedState : uint8_t { None = 0, Ymm = 0x06, Zmm = 0xe6 };

/// Where CPUID reports an extension.
struct Feature {
  std::string_view name;
  uint32_t leaf;
  uint32_t subleaf;
  Register word;
  unsigned bit;
  SavedState state;
};

constexpr uint32_t extended = 0x80000001;

// clang-format off
constexpr Feature features[] = {
    {"sse",         1, 0, Edx, 25, None}, {"sse2",       1, 0, Edx, 26, None},
    {"sse3",        1, 0, Ecx,  0, None}, {"ssse3",      1, 0, Ecx,  9, None},
    {"sse4.1",      1, 0, Ecx, 19, None}, {"sse4.2",     1, 0, Ecx, 20, None},
    {"cx16",        1, 0, Ecx, 13, None}, {"movbe",      1, 0, Ecx, 22, None},
    {"popcnt",      1, 0, Ecx, 23, None}, {"xsave",      1, 0, Ecx, 26, None},
    {"bmi",         7, 0, Ebx,  3, None}, {"bmi2",       7, 0, Ebx,  8, None},
    {"sahf", extended, 0, Ecx,  0, None}, {"lzcnt", extended, 0, Ecx, 5, None},
    {"avx",         1, 0, Ecx, 28, Ymm},  {"avx2",       7, 0, Ebx,  5, Ymm},
    {"fma",         1, 0, Ecx, 12, Ymm},  {"f16c",       1, 0, Ecx, 29, Ymm},
    {"avxvnni",     7, 1, Eax,  4, Ymm},  {"avx512f",    7, 0, Ebx, 16, Zmm},
    {"avx512dq",    7, 0, Ebx, 17, Zmm},  {"avx512cd",   7, 0, Ebx, 28, Zmm},
    {"avx512bw",    7, 0, Ebx, 30, Zmm},  {"avx512vl",   7, 0, Ebx, 31, Zmm},
    {"avx512vbmi",  7, 0, Ecx,  1, Zmm},  {"avx512vnni", 7, 0, Ecx, 11, Zmm},
    {"avx512bf16",  7, 1, Eax,  5, Zmm},  {"avx512fp16", 7, 0, Edx, 23, Zmm},
};
// clang-format on

/// Zeros for a leaf that the processor lacks.
std::array<uint32_t, 4> cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  std::array<uint32_t, 4> words{};
  __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx],
                    &words[Edx]);
  return words;
}

uint32_t savedState() {
  if (!(cpuid(1)[Ecx] & bit_OSXSAVE))
    return None;
  uint32_t low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

bool isHidden(std::string_view name) {
  return concat(",", environment("ATLAS_HIDE_CPU_FEATURES"), ",")
             .find(concat(",", name, ",")) != std::string::npos;
}

} // namespace

bool hasCpuFeature(std::string_view name) {
  const Feature *feature = std::ranges::find(features, name, &Feature::name);
  if (feature == std::end(features) || isHidden(name))
    return false;
  uint32_t word = cpuid(feature->leaf, feature->subleaf)[feature->word];
  return (word >> feature->bit & 1) &&
         (savedState() & feature->state) == feature->state;
}

std::string cpuName() {
  std::array words = {cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004)};
  std::string name(asText(bytesOf(words)));
  name.erase(std::min(name.find('\0'), name.size()));
  name.erase(name.find_last_not_of(' ') + 1);
  name.erase(0, name.find_first_not_of(' '));
  return name.empty() ? "x86-64" : name;
}

} // namespace atlas::rt
