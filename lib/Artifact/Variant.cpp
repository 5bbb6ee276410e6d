//===- Variant.cpp - A model compiled for one target ----------------------===//

#include "lib/Artifact/Variant.h"

#include <numeric>
#include <set>

using namespace mlir;

namespace atlas {

std::vector<SizeLimit> Variant::guardsOf(ArrayRef<unsigned> kernels,
                                         const SizeRange &range) const {
  // Of those that differ only in a factor, the tightest will do.
  std::map<Expr, int64_t, Expr::Order> tightest;
  auto add = [&](const SizeLimit &guard) {
    int64_t factor = guard.size.constantTerm();
    for (const Term &term : guard.size.terms())
      factor = std::gcd(factor, term.coefficient);
    factor = std::max<int64_t>(factor, 1);
    int64_t limit = guard.limit / factor;
    int64_t &known =
        tightest.try_emplace(floorDiv(guard.size, factor), limit).first->second;
    known = std::min(known, limit);
  };
  if (range.work)
    add(*range.work);
  for (unsigned number : std::set(kernels.begin(), kernels.end()))
    llvm::for_each(kernel(number).guards, add);

  std::vector<SizeLimit> guards;
  guards.reserve(tightest.size());
  for (const auto &[size, limit] : tightest)
    guards.push_back({size, limit});
  return guards;
}

} // namespace atlas
