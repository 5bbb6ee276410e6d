//===- Schedules.h - Schedules as text ------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_SCHEDULES_H
#define ATLAS_LIB_DIALECT_SCHEDULES_H

#include "lib/Dialect/Ops.h"
#include "llvm/Support/Error.h"

namespace atlas {

/// `family:name=value,name=value`
std::string formatSchedule(ScheduleAttr schedule);
/// Reads that form. The schedule may lack any of its family's fields, but has
/// no others.
llvm::Expected<ScheduleAttr> parseSchedule(mlir::MLIRContext *context,
                                           llvm::StringRef text);
/// Whether `schedule` has the family and all the fields of `partial`.
bool matchesSchedule(ScheduleAttr schedule, ScheduleAttr partial);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_SCHEDULES_H
