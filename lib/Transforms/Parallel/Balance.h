//===- Balance.h - Where to cut a sequence of work into stages ------------===//

#ifndef ATLAS_LIB_TRANSFORMS_PARALLEL_BALANCE_H
#define ATLAS_LIB_TRANSFORMS_PARALLEL_BALANCE_H

#include "lib/Device/Device.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

namespace atlas {

/// A tensor that a later step reads too. A stage that has both holds it once.
struct SharedWeight {
  double bytes = 0;
  size_t nextReader = 0;
};

struct Work {
  double seconds = 0;
  /// What it holds for the whole run: weights, and the model's inputs and
  /// outputs.
  double weightBytes = 0;
  llvm::SmallVector<SharedWeight, 0> shared;
  /// What a cut after this step would have to send.
  double liveBytes = 0;
  /// Whether that cut would also cost a launch.
  bool isFused = false;
};

/// The first step of each stage, and then the number of steps.
///
/// A pipeline runs at the pace of its slowest stage, and needs the memory of
/// its largest. With no `maxBytes` (0), the cuts minimise the larger of those
/// two shares. Otherwise they minimise the time, among those that keep each
/// stage's weights and tensors within it.
llvm::Expected<llvm::SmallVector<size_t>>
balanceStages(llvm::ArrayRef<Work> steps, size_t stages, int64_t maxBytes,
              const Device &device);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_PARALLEL_BALANCE_H
