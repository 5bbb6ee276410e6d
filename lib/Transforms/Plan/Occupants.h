//===- Occupants.h - Which buffer last held each byte ---------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_PLAN_OCCUPANTS_H
#define ATLAS_LIB_TRANSFORMS_PLAN_OCCUPANTS_H

#include "llvm/ADT/SmallVector.h"

#include <map>
#include <optional>

namespace atlas {

class Occupants {
public:
  /// Gives [begin, end) to `buffer`, and returns those that it displaces.
  llvm::SmallVector<size_t> take(int64_t begin, int64_t end, size_t buffer) {
    auto first = cut(begin), last = cut(end);
    llvm::SmallVector<size_t> displaced;
    for (auto run = first; run != last; ++run)
      if (std::optional<size_t> occupant = run->second)
        displaced.push_back(*occupant);
    runs.erase(first, last);
    runs.try_emplace(begin, buffer);
    return displaced;
  }

private:
  using Runs = std::map<int64_t, std::optional<size_t>>;
  Runs::iterator cut(int64_t at) {
    return runs.try_emplace(at, std::prev(runs.upper_bound(at))->second).first;
  }

  Runs runs{{0, std::nullopt}};
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_PLAN_OCCUPANTS_H
