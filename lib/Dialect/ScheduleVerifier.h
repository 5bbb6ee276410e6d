//===- ScheduleVerifier.h - Checks the names in a schedule ----------------===//
//
// The dialect knows no kernel family. The registry of families attaches this
// interface to it.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_SCHEDULEVERIFIER_H
#define ATLAS_LIB_DIALECT_SCHEDULEVERIFIER_H

#include "lib/Dialect/Ops.h"
#include "mlir/IR/DialectInterface.h"

namespace atlas {

class ScheduleVerifier : public mlir::DialectInterface::Base<ScheduleVerifier> {
public:
  explicit ScheduleVerifier(mlir::Dialect *dialect) : Base(dialect) {}

  static const ScheduleVerifier &of(mlir::MLIRContext *context) {
    return *context->getLoadedDialect<AtlasDialect>()
                ->getRegisteredInterface<ScheduleVerifier>();
  }

  /// What is wrong with the family's name or a field's; empty if nothing is.
  virtual std::string findFault(ScheduleAttr schedule) const = 0;
};

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_SCHEDULEVERIFIER_H
