//===- LocalGpu.h - This machine's GPUs, as targets -----------------------===//

#ifndef ATLAS_LIB_COMPILER_LOCALGPU_H
#define ATLAS_LIB_COMPILER_LOCALGPU_H

#include "lib/Device/Device.h"

#include <absl/status/statusor.h>

namespace atlas {

/// The device file of `cuda:gpu`, or else the default for its capability. Fails
/// if there is no such card.
absl::StatusOr<const Device *> localGpuTarget(int gpu);

/// Whether `cuda:gpu` can run the target's code, if need be compiled on load.
bool runsLocally(const Device &target, int gpu);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_LOCALGPU_H
