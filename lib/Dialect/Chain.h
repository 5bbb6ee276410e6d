//===- Chain.h - Fusions of several stages --------------------------------===//
//
// A fusion that is marked `atlas.chain` holds the work of several launches.
// Each of these stages ends in an `atlas.materialize`, whose result stays on
// the chip, and has a domain of its own: rows by columns. The rows are the same
// for all, and a stage reads earlier ones only in the row that it computes.
//
//   %x = atlas.materialize %in                   stage 0: [64, 784]
//   %p = atlas.matmul %x, %w
//   %h = atlas.materialize %p                    stage 1: [64, 10]
//   %s = atlas.reduce sum %h [1]
//   ...
//   %y = atlas.materialize %quotient             stage 2: [64, 10]
//   atlas.yield %y
//
// The map of a result starts from the domain of its stage.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_CHAIN_H
#define ATLAS_LIB_DIALECT_CHAIN_H

#include "lib/Dialect/Ops.h"

namespace atlas {

constexpr llvm::StringLiteral chainAttribute = "atlas.chain";

inline bool isChain(FusionOp fusion) { return fusion->hasAttr(chainAttribute); }

/// Marks a matmul's fusion whose reductions run along its left operand's rows.
constexpr llvm::StringLiteral prologueAttribute = "atlas.prologue";

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_CHAIN_H
