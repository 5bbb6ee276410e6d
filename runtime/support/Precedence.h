//===- Precedence.h - Which steps finish before which -----------*- C++ -*-===//
//
// Steps come in order, and each waits for some earlier ones. To keep time and
// memory linear, only paths among the latest `window` steps are followed. An
// edge from further back is taken to be needed, which is always safe.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SUPPORT_PRECEDENCE_H
#define ATLAS_RUNTIME_SUPPORT_PRECEDENCE_H

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <deque>
#include <vector>

namespace atlas::rt {

class Precedence {
public:
  static constexpr uint32_t window = 2048;

  /// Adds the next step. Returns those of `after` that imply the rest, the
  /// latest first.
  const std::vector<uint32_t> &add(std::vector<uint32_t> after) {
    // Only a later step can imply an earlier one.
    std::ranges::sort(after, std::greater());
    after.erase(std::ranges::unique(after).begin(), after.end());
    Ancestors reached;
    edges.clear();
    for (uint32_t earlier : after) {
      if (uint32_t distance = count - earlier; distance < window) {
        if (reached[distance])
          continue;
        reached |= recent[distance - 1] << distance;
        reached[distance] = true;
      }
      edges.push_back(earlier);
    }
    recent.push_front(reached);
    if (++count > window)
      recent.pop_back();
    return edges;
  }

  /// Whether the step that was added last is known to follow `earlier`.
  bool lastFollows(uint32_t earlier) const {
    uint32_t distance = count - 1 - earlier;
    return distance < window
               ? recent.front()[distance]
               : std::ranges::binary_search(edges, earlier, std::greater());
  }

private:
  /// Bit d says whether a step follows the one that is d places before it.
  using Ancestors = std::bitset<window>;

  uint32_t count = 0;
  /// The latest first.
  std::deque<Ancestors> recent;
  /// Those of the last step.
  std::vector<uint32_t> edges;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_PRECEDENCE_H
