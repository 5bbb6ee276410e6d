//===- SharedSchedules.h - Spares the kernels that gain little ------------===//
//
// Each size class is tiled by itself, so one fusion may have another schedule,
// and with it another kernel, in each. Many are barely faster than a kernel
// that is compiled anyway, and each costs a tenth of a second in NVRTC:
//
//   plan        its own schedule         that of the plan for a batch of 64
//   batch 8     tile_m=64     2.31 us    tile_m=128    2.35 us     taken
//   batch 1     split_k=4     2.60 us    tile_m=128    5.10 us
//
// So kernels are given up, those that save their plans the least first, until
// a plan's estimate would grow by more than 3%. The last plan never changes.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_SHAREDSCHEDULES_H
#define ATLAS_LIB_COMPILER_SHAREDSCHEDULES_H

#include "lib/Artifact/Variant.h"

namespace atlas {

/// Whether it is for a GPU, and its last plan has many kernels.
bool takesLongToCompile(const Variant &variant);

/// Planned classes that may replace some of a variant's, by their positions.
using Substitutes = std::map<size_t, SizeClass>;

/// Changes schedules in the size classes of `variant`, which has no kernels
/// yet, and plans those again. It takes the `substitutes` that are about as
/// fast as the classes that they are for, if that spares enough kernels.
mlir::LogicalResult shareSchedules(Variant &variant, Substitutes substitutes);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_SHAREDSCHEDULES_H
