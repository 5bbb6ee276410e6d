//===- ExprLength.h - How long expressions have grown ---------------------===//
//
// An op may use its operand's size or index twice, so a chain of ops whose
// divisions don't cancel doubles the expression at each step. Whatever composes
// expressions along a graph has to stop somewhere, and measures them with this.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_SUPPORT_EXPRLENGTH_H
#define ATLAS_LIB_SUPPORT_EXPRLENGTH_H

#include "lib/Support/Expr.h"

namespace atlas {

/// The number of variables and operations that `values` are written with, apart
/// from sums and products.
inline int64_t lengthOf(llvm::ArrayRef<Expr> values) {
  int64_t length = 0;
  for (const Expr &value : values)
    for (const Term &term : value.terms())
      for (const AtomRef &atom : term.factors)
        length +=
            1 + (atom->isVariable() ? 0 : lengthOf({atom->lhs, atom->rhs}));
  return length;
}

} // namespace atlas

#endif // ATLAS_LIB_SUPPORT_EXPRLENGTH_H
