//===- ExprDetail.h - What Expr's implementation files share --------------===//

#ifndef ATLAS_LIB_SUPPORT_EXPRDETAIL_H
#define ATLAS_LIB_SUPPORT_EXPRDETAIL_H

#include "lib/Support/Expr.h"

namespace atlas::detail {

/// The atom as an Expr, or a constant if its bounds leave one value.
Expr makeAtom(Atom atom);
/// a + b, with no attempt to recombine.
Expr plainSum(const Expr &a, const Expr &b);
/// The same for any number of addends, in about linear time.
Expr plainSum(llvm::ArrayRef<Expr> addends);
/// Undoes delinearization: `x floordiv 8 * 8 + x mod 8` becomes x.
Expr recombine(const Expr &sum);
bool hasIndex(const Expr &expr);

} // namespace atlas::detail

#endif // ATLAS_LIB_SUPPORT_EXPRDETAIL_H
