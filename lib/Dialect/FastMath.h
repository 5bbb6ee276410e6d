//===- FastMath.h - Liberties that an op allows ---------------------------===//

#ifndef ATLAS_LIB_DIALECT_FASTMATH_H
#define ATLAS_LIB_DIALECT_FASTMATH_H

#include "llvm/ADT/StringRef.h"

namespace atlas {

/// On an addition whose left operand is a product that the model cannot see,
/// such as a step of a node's formula. The two may be one fused multiply-add.
constexpr llvm::StringLiteral contractAttribute = "atlas.contract";

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_FASTMATH_H
