//===- ContractionTiles.h - Contractions that read through hooks ----------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_CONTRACTIONTILES_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_CONTRACTIONTILES_H

#include "lib/Kernels/Unported.h"

namespace atlas {

/// A schedule with an estimate of its time, in any one unit.
struct RankedSchedule {
  double time;
  ScheduleAttr schedule;
};
/// The schedules, fastest first. Ties keep their order.
Schedules fastestFirst(llvm::SmallVector<RankedSchedule> candidates);

/// Whether that family can ask for B's lines before its producers have
/// finished.
bool canReadLinesEarly(const Contraction &contraction, const Device &target);

/// The shape of a block in the "skinny", "mma" and "fma" families.
struct ContractionBlock {
  int64_t threads, sharedBytes;

  static ContractionBlock of(const Contraction &contraction,
                             ScheduleAttr schedule);
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_CONTRACTIONTILES_H
