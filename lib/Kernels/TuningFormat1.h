//===- TuningFormat1.h - Reads tuning files of format 1 -------------------===//
//
// Format 1 named a fusion by a hash of its printed IR. A hash cannot be
// converted, so such an entry keeps its key until a compile meets its fusion.
// This module prints a fusion as the IR then stood, and serves nothing else.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_TUNINGFORMAT1_H
#define ATLAS_LIB_KERNELS_TUNINGFORMAT1_H

#include "lib/Dialect/Ops.h"

namespace atlas::format1 {

/// The keys that a file of format 1 may have for the fusion.
llvm::SmallVector<std::string> tuningKeys(FusionOp fusion);

/// One of its schedules, with today's names for the family and the fields.
std::string migrateSchedule(llvm::StringRef text);

/// For tuningKeys: copies of the fusion in the forms that it may then have had.
/// They are in no block, and are fit only for printing.
llvm::SmallVector<mlir::OwningOpRef<FusionOp>> rebuild(FusionOp fusion);

} // namespace atlas::format1

#endif // ATLAS_LIB_KERNELS_TUNINGFORMAT1_H
