//===- Checks.cpp - Which functions can be split between devices ----------===//

#include "lib/Transforms/Parallel/Checks.h"

#include "lib/Analysis/State.h"
#include "lib/Dialect/ControlOps.h"

using namespace mlir;

namespace atlas {

LogicalResult checkPartition(func::FuncOp function, int64_t part,
                             int64_t parts) {
  if (parts < 2 || part < 0 || part >= parts || function.isExternal())
    return emitError(function.getLoc(), "there is no part ")
           << part << " of " << parts << "; a split has two parts at least";
  if (!stateTensors(function).empty())
    return emitError(
        function.getLoc(),
        "a model with state or random numbers cannot be split between devices");
  for (Operation &op : function.getOps())
    if (isControl(&op) || isa<FusionOp>(op))
      return emitError(op.getLoc(), "a model that has ")
             << op.getName() << " cannot be split between devices";
  return success();
}

} // namespace atlas
