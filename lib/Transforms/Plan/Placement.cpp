//===- Placement.cpp - Offsets for buffers that come and go ---------------===//
//
// Placing the largest buffers first packs best, but looks at every pair that is
// live at once. Where a graph is so wide that the pairs far outnumber the
// buffers, those are placed as they come, as a heap would place them.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Plan/Placement.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVector.h"

#include <bit>
#include <map>
#include <set>

using llvm::ArrayRef;
using llvm::SmallVector;

namespace atlas {
namespace {

/// The buffers that are live, by their last times.
using Live = std::multimap<int64_t, size_t>;

/// Hands out the smallest gap that is large enough, or else grows.
class Heap {
public:
  int64_t take(int64_t bytes) {
    auto fitting = gapsBySize.lower_bound({bytes, 0});
    if (fitting == gapsBySize.end())
      return std::exchange(top, top + bytes);
    auto [size, offset] = *fitting;
    close(gaps.find(offset));
    if (size > bytes)
      open(offset + bytes, offset + size);
    return offset;
  }

  void release(int64_t begin, int64_t end) {
    if (auto above = gaps.find(end); above != gaps.end()) {
      end = above->second;
      close(above);
    }
    if (auto above = gaps.lower_bound(begin);
        above != gaps.begin() && std::prev(above)->second == begin) {
      begin = std::prev(above)->first;
      close(std::prev(above));
    }
    if (end == top)
      top = begin;
    else
      open(begin, end);
  }

private:
  using Gaps = std::map<int64_t, int64_t>;

  void open(int64_t begin, int64_t end) {
    gaps.emplace(begin, end);
    gapsBySize.emplace(end - begin, begin);
  }
  void close(Gaps::iterator gap) {
    gapsBySize.erase({gap->second - gap->first, gap->first});
    gaps.erase(gap);
  }

  /// The end of each gap below `top`, by its start.
  Gaps gaps;
  std::set<std::pair<int64_t, int64_t>> gapsBySize;
  int64_t top = 0;
};

} // namespace

/// Goes through time. Calls `start` with each buffer and those that are live
/// then, and `end` with each that has ceased to be.
static void sweep(ArrayRef<Lifetime> buffers,
                  llvm::function_ref<void(size_t, const Live &)> start,
                  llvm::function_ref<void(size_t)> end) {
  Live live;
  for (auto [position, buffer] : llvm::enumerate(buffers)) {
    for (; !live.empty() && live.begin()->first < buffer.first;
         live.erase(live.begin()))
      end(live.begin()->second);
    start(position, live);
    live.emplace(buffer.last, position);
  }
}

static Placement placeAsTheyCome(ArrayRef<Lifetime> buffers) {
  Placement placement{std::vector<int64_t>(buffers.size())};
  Heap heap;
  auto start = [&](size_t which, const Live &) {
    int64_t bytes = buffers[which].bytes;
    int64_t offset = placement.offsets[which] = bytes ? heap.take(bytes) : 0;
    placement.bytes = std::max(placement.bytes, offset + bytes);
  };
  sweep(buffers, start, [&](size_t which) {
    if (int64_t offset = placement.offsets[which]; buffers[which].bytes > 0)
      heap.release(offset, offset + buffers[which].bytes);
  });
  return placement;
}

/// For each buffer, those that are live at the same time.
using Conflicts = std::vector<SmallVector<size_t>>;

static Conflicts findConflicts(ArrayRef<Lifetime> buffers) {
  Conflicts conflicts(buffers.size());
  auto start = [&](size_t which, const Live &live) {
    for (size_t other : llvm::make_second_range(live)) {
      conflicts[other].push_back(which);
      conflicts[which].push_back(other);
    }
  };
  sweep(buffers, start, [](size_t) {});
  return conflicts;
}

/// Gives each buffer, in `order`, the lowest offset that is free for it.
static Placement placeInOrder(ArrayRef<Lifetime> buffers,
                              const Conflicts &conflicts,
                              ArrayRef<size_t> order) {
  Placement placement{std::vector<int64_t>(buffers.size(), -1)};
  for (size_t next : order) {
    SmallVector<std::pair<int64_t, int64_t>> taken;
    for (size_t other : conflicts[next])
      if (int64_t offset = placement.offsets[other]; offset >= 0)
        taken.emplace_back(offset, offset + buffers[other].bytes);
    llvm::sort(taken);
    int64_t offset = 0, bytes = buffers[next].bytes;
    for (auto [begin, end] : taken)
      if (begin < offset + bytes)
        offset = std::max(offset, end);
    placement.offsets[next] = offset;
    placement.bytes = std::max(placement.bytes, offset + bytes);
  }
  return placement;
}

/// Where that misses `bound`, the buffers that stick out past it go first on
/// another try.
static Placement placeLargestFirst(ArrayRef<Lifetime> buffers, int64_t bound,
                                   size_t tries) {
  Conflicts conflicts = findConflicts(buffers);
  auto order = llvm::to_vector(llvm::seq(buffers.size()));
  llvm::stable_sort(order, [&](size_t a, size_t b) {
    return buffers[a].bytes > buffers[b].bytes;
  });
  Placement best = placeInOrder(buffers, conflicts, order), last = best;
  while (--tries > 0 && best.bytes > bound) {
    std::stable_partition(order.begin(), order.end(), [&](size_t which) {
      return last.offsets[which] + buffers[which].bytes > bound;
    });
    last = placeInOrder(buffers, conflicts, order);
    if (last.bytes < best.bytes)
      best = last;
  }
  return best;
}

Placement placeBuffers(ArrayRef<Lifetime> buffers) {
  int64_t liveBytes = 0, bound = 0;
  size_t pairs = 1;
  auto start = [&](size_t which, const Live &live) {
    bound = std::max(bound, liveBytes += buffers[which].bytes);
    pairs += live.size();
  };
  sweep(buffers, start,
        [&](size_t which) { liveBytes -= buffers[which].bytes; });

  // The pairs that all the tries together may look at.
  size_t allowance = (1 << 22) + 64 * buffers.size();
  size_t tries = std::min<size_t>(allowance / pairs, 32);
  Placement placement = tries > 0 ? placeLargestFirst(buffers, bound, tries)
                                  : placeAsTheyCome(buffers);
  placement.lowerBound = bound;
  return placement;
}

Placement placeInSeparateBlocks(ArrayRef<Lifetime> buffers) {
  // Only buffers within a factor of two share a block, so that a small one that
  // lives long never keeps a large block from the next large one.
  std::map<int, SmallVector<size_t>> idleByMagnitude;
  auto idleFor = [&](size_t which) -> SmallVector<size_t> & {
    return idleByMagnitude[std::bit_width<uint64_t>(buffers[which].bytes - 1)];
  };
  Placement placement;
  std::vector<size_t> blockOf;
  std::vector<int64_t> blockBytes;
  int64_t liveBytes = 0;
  auto start = [&](size_t which, const Live &) {
    SmallVector<size_t> &idle = idleFor(which);
    if (idle.empty()) {
      idle.push_back(blockBytes.size());
      blockBytes.push_back(0);
    }
    int64_t &bytes = blockBytes[blockOf.emplace_back(idle.pop_back_val())];
    bytes = std::max(bytes, buffers[which].bytes);
    liveBytes += buffers[which].bytes;
    placement.lowerBound = std::max(placement.lowerBound, liveBytes);
  };
  sweep(buffers, start, [&](size_t which) {
    idleFor(which).push_back(blockOf[which]);
    liveBytes -= buffers[which].bytes;
  });

  std::vector<int64_t> starts;
  for (int64_t bytes : blockBytes)
    starts.push_back(std::exchange(placement.bytes, placement.bytes + bytes));
  for (size_t block : blockOf)
    placement.offsets.push_back(starts[block]);
  return placement;
}

} // namespace atlas
