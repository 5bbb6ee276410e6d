//===- Lanes.h - Values that step evenly from lane to lane ----------------===//

#ifndef ATLAS_LIB_CODEGEN_LANES_H
#define ATLAS_LIB_CODEGEN_LANES_H

#include "lib/Codegen/IndexEmitter.h"

namespace atlas {

/// `first`, `first + step`... in the type of the scalar `first`.
mlir::Value emitSteps(CodeBuilder &b, mlir::Value first, int64_t step,
                      int64_t lanes);

/// How far `value` moves from one lane to the next, if that is a number.
std::optional<int64_t> laneStride(const Expr &value);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_LANES_H
