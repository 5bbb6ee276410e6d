//===- Features.h - What this processor can run -----------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CPU_FEATURES_H
#define ATLAS_RUNTIME_CPU_FEATURES_H

#include <string>
#include <string_view>

namespace atlas::rt {

/// Whether the processor has an extension, by LLVM's name, and the operating
/// system saves its registers. False for a name that the runtime doesn't know,
/// and for those in the comma-separated ATLAS_HIDE_CPU_FEATURES.
bool hasCpuFeature(std::string_view name);

std::string cpuName();

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CPU_FEATURES_H
