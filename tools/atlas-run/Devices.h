//===- Devices.h - What this machine can run models on ----------*- C++ -*-===//

#ifndef ATLAS_RUN_DEVICES_H
#define ATLAS_RUN_DEVICES_H

#include <string>

namespace atlas::run {

/// A table, or a JSON list. Where there is no GPU, a note on stderr says why.
std::string describeDevices(bool asJson);

/// For "auto", limits every device that it may choose.
void limitMemory(const std::string &device, size_t bytes);

} // namespace atlas::run

#endif // ATLAS_RUN_DEVICES_H
