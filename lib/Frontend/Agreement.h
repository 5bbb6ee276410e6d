//===- Agreement.h - Extents that a node needs to be equal ----------------===//
//
// Two extents may be equal in every run that makes sense, yet not as
// expressions: a U-Net's `floordiv(h, 2) * 2` and `h`, or the counts of two
// masks. A guard then checks them in each run, and a view gives one tensor the
// other's extent. Only extents that can never agree are refused.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_AGREEMENT_H
#define ATLAS_LIB_FRONTEND_AGREEMENT_H

#include "lib/Frontend/Guards.h"

namespace atlas::importer {

bool comesFromData(const Expr &size);

/// Of two extents that are to be equal, the one to go on with: a number, or
/// else the one that is known sooner, or the shorter.
const Expr &simpler(const Expr &a, const Expr &b);

/// `x` as a tensor of `shape`, which a guard has shown to be its own.
Tensor respell(const Tensor &x, Sizes shape);

/// `x` with each extent of `shape` that may equal its own. The run checks them.
Tensor conform(const Tensor &x, Sizes shape);

/// Likewise, but refuses a tensor that never has `shape`. Takes a format and
/// its arguments, as llvm::formatv does.
template <typename... Arguments>
[[nodiscard]] Tensor conform(const Tensor &x, Sizes shape, const char *format,
                             const Arguments &...arguments) {
  require(mayBeEqual(x.shape(), shape), format, arguments...);
  return conform(x, shape);
}

/// Guards `size` to be a multiple of `factor`, or refuses one that never is.
template <typename... Arguments>
void requireMultiple(Graph &graph, const Expr &size, int64_t factor,
                     const char *format, const Arguments &...arguments) {
  require(factor >= 1 && !Guard{Guard::MultipleOf, size, factor}.neverHolds(),
          format, arguments...);
  checkMultiple(graph, size, factor);
}

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_AGREEMENT_H
