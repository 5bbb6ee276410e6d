//===- Rounds.h - Algorithms whose rounds grow with a length --------------===//
//
// A Fourier transform of n points takes log2(n) rounds. Where n is fixed or has
// a modest bound, each round is built on its own, for that bound. Otherwise one
// round is the body of a loop, whose trips follow from the real n. So neither
// the code nor the work depends on how large n might have been.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_OPERATORS_ROUNDS_H
#define ATLAS_LIB_IMPORT_OPERATORS_ROUNDS_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// Whether to build the rounds for the upper bound of `length`.
bool unrollsRounds(const Expr &length);

/// The least r for which `radix` to the power r is at least `length`.
Expr roundsToCover(const Expr &length, int64_t radix);

/// `x` after so many `rounds` of a loop. A round may change its extents.
Tensor iterate(const Tensor &x, const Expr &rounds,
               llvm::function_ref<Tensor(const Tensor &)> round);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_OPERATORS_ROUNDS_H
