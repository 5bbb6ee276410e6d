//===- LocalGpu.h - What `--target cuda` means ----------------------------===//

#ifndef ATLAS_LIB_DRIVER_LOCALGPU_H
#define ATLAS_LIB_DRIVER_LOCALGPU_H

#include "atlas/Analysis/Target.h"
#include "llvm/ADT/SmallVector.h"

namespace atlas {

/// The best target for this machine's first GPU; sm_90 and sm_80 if it has
/// none.
llvm::SmallVector<const Target *> localCudaTargets();

/// Whether this machine's first GPU can run the target's kernels. That is never
/// so for portable source, which has no kernels until it is loaded.
bool runsLocally(const Target &target);

} // namespace atlas

#endif // ATLAS_LIB_DRIVER_LOCALGPU_H
