//===- Rounds.cpp - Algorithms whose rounds grow with a length ------------===//

#include "lib/Import/Operators/Rounds.h"

#include "lib/Frontend/Agreement.h"
#include "lib/Frontend/Control.h"

namespace atlas::importer {

bool unrollsRounds(const Expr &length) {
  // Unrolled rounds pad a short input to about the bound, but keep a model in
  // one segment. A size from data has cut it in any case.
  int64_t limit = comesFromData(length) ? 1 << 8 : 1 << 16;
  return length.isConstant() || length.upperBound() <= limit;
}

Expr roundsToCover(const Expr &length, int64_t radix) {
  Expr rounds, last = max(length - 1, 0);
  for (int64_t covered = 1; covered <= maxElements; covered *= radix)
    rounds += min(floorDiv(last, covered), 1);
  return rounds;
}

Tensor iterate(const Tensor &x, const Expr &rounds,
               llvm::function_ref<Tensor(const Tensor &)> round) {
  LoopBuilder loop(x.graph(), rounds, {x});
  std::optional<Tensors> last;
  while (!last)
    last = loop.finish({round(loop.variables().front())});
  return last->front();
}

} // namespace atlas::importer
