// The least keys of a row, in order, by one block. A word is a key above its
// position, so all words differ, and their order is that of a stable sort.
//
// The block streams the row, and appends to shared memory the words that are
// under a limit. When enough have gathered, it sorts them, keeps the least, and
// lowers the limit to the last of those. In a long row, most words then cost
// one comparison. Op has:
//
//   length(), kept()
//   key(row, position)
//   write(row, rank, position)
#pragma once

#include "prefix.cuh"

namespace atlas {

/// Shared memory holds Capacity words, a power of two: the whole row, or else
/// those that are kept and a chunk of Threads * Items. If SeedLanes is not 0,
/// there are as many groups of that many threads as words are kept, or more.
/// With Selects, the first limit comes from a radix select instead.
template <int Threads, int Items, int Capacity, int SeedLanes, bool Selects>
class BlockSort {
public:
  template <typename Op>
  ATLAS_DEVICE void run(const Op &op) {
    using Index = typename Op::Index;
    __shared__ int gathered;
    if (threadIdx.x == 0)
      gathered = 0;
    releaseConsumers();
    __syncthreads();
    waitForProducers();

    Index row = blockIndex<Index>();
    int kept = op.kept(), count = 0;
    // A short sort costs its barriers, so it waits for a few words at least.
    int enough = minimum(Capacity - chunk, maximum(2 * kept, Threads));
    i64 limit = absent - 1;
    if constexpr (Selects)
      if (kept > 0 && kept < op.length())
        limit = minimum(limit, select(op, row, kept));
    for (Index first = 0; first < op.length() && kept > 0; first += chunk) {
      i64 loaded[Items];
#pragma unroll
      for (int i = 0; i < Items; ++i) {
        Index position = first + i * Threads + threadIndex<Index>();
        loaded[i] = position < op.length()
                        ? i64(u64(op.key(row, position)) << 32 | u32(position))
                        : absent;
      }
      if constexpr (SeedLanes > 0)
        if (first == 0)
          limit = minimum(limit, seed(loaded));
#pragma unroll
      for (int i = 0; i < Items; ++i)
        if (loaded[i] <= limit)
          words[atomicAdd(&gathered, 1)] = loaded[i];
      __syncthreads();

      count = gathered;
      if (count > enough || op.length() - first <= chunk) {
        sort(count);
        if (count >= kept) {
          count = kept;
          limit = words[kept - 1];
        }
        if (threadIdx.x == 0)
          gathered = count;
      }
      __syncthreads();
    }
    for (int rank = threadIdx.x; rank < kept; rank += Threads)
      op.write(row, rank, rank < count ? i64(u32(words[rank])) : 0);
  }

private:
  static constexpr int chunk = Threads * Items;
  /// Greater than any word, as a position has 31 bits.
  static constexpr i64 absent = 0x7fffffffffffffffLL;

  /// A first limit: the greatest of the groups' least words. Each group has a
  /// word that is no greater, so none that is can be kept.
  ATLAS_DEVICE i64 seed(const i64 (&loaded)[Items]) const {
    i64 least = loaded[0];
#pragma unroll
    for (int i = 1; i < Items; ++i)
      least = minimum(least, loaded[i]);
    least = reduceLanes<Minimum, 1, SeedLanes>(least);
    return reduceRowMajor<Maximum, Threads, 1>(least);
  }

  /// A first limit that little more than `kept` words are under, unless the row
  /// is very long. Each pass counts one digit of the keys that have the digits
  /// found so far, and finds that of the last key to be kept.
  template <typename Op, typename Index>
  ATLAS_DEVICE i64 select(const Op &op, Index row, int kept) const {
    constexpr int digitBits = 11, digits = 1 << digitBits;
    constexpr int digitsEach = digits / Threads, maxKeys = 1 << 15;
    constexpr u32 signBit = 1u << 31;
    static_assert(digits % Threads == 0 && digits <= 2 * Capacity);
    __shared__ int found, rank, surplus;
    int *counts = reinterpret_cast<int *>(words);
    int *own = counts + threadIdx.x * digitsEach;
    int keys = op.length() < maxKeys ? op.length() : maxKeys, wanted = kept;

    // A key is taken as 33 unsigned bits, of which the last is 0. Those from
    // `shift` on are known of the last key to be kept.
    u64 known = 0;
    int shift = 3 * digitBits;
    do {
      shift -= digitBits;
      for (int i = 0; i < digitsEach; ++i)
        own[i] = 0;
      __syncthreads();
#pragma unroll 8
      for (int position = threadIdx.x; position < keys; position += Threads) {
        u64 leading = u64(u32(op.key(row, position)) ^ signBit) << 1 >> shift;
        if (leading >> digitBits == known)
          atomicAdd(&counts[leading % digits], 1);
      }
      __syncthreads();

      int total = 0;
      for (int i = 0; i < digitsEach; ++i)
        total += own[i];
      int before =
          LineThreads<Threads, 1, false>::template scan<Sum>(total, 0).before;
      for (int i = 0; i < digitsEach; before += own[i++])
        if (before < wanted && wanted <= before + own[i]) {
          found = threadIdx.x * digitsEach + i;
          rank = wanted - before;
          surplus = own[i] - rank;
        }
      __syncthreads();
      known = known << digitBits | found;
      wanted = rank;
    } while (shift > 0 && surplus > kept / 64);
    u32 greatest = u32((((known + 1) << shift) - 1) >> 1) ^ signBit;
    return i64(u64(greatest) << 32 | ~0u);
  }

  /// A bitonic sort of the first `count` words. It ends with a barrier.
  ATLAS_DEVICE void sort(int count) {
    int size = count > 1 ? 1 << (32 - __clz(count - 1)) : 1;
    for (int i = count + threadIdx.x; i < size; i += Threads)
      words[i] = absent;
    __syncthreads();
    for (int run = 2; run <= size; run *= 2) {
      for (int stride = run / 2; stride > 0; stride /= 2) {
        for (int pair = threadIdx.x; pair < size / 2; pair += Threads) {
          int low = 2 * pair - (pair & (stride - 1));
          i64 a = words[low], b = words[low + stride];
          if ((a > b) == ((low & run) == 0)) {
            words[low] = b;
            words[low + stride] = a;
          }
        }
        // Up to a stride of 32, a warp's pairs stay within the same 64 words.
        int next = stride > 1 ? stride / 2 : run;
        if (stride > 32 || next > 32 || next == size)
          __syncthreads();
        else
          __syncwarp();
      }
    }
  }

  i64 *words = reinterpret_cast<i64 *>(sharedMemory());
};

} // namespace atlas
