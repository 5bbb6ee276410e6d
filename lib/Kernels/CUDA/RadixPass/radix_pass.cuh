// One pass of a radix sort: a block moves a tile of words to their places. A
// word's place is the number of words in its row with a lesser digit, and then
// of those with the same digit in earlier tiles, warps and lanes. Op has:
//
//   length(), tiles()
//   word(row, position)
//   total(row, digit, tile)   the words with that digit, up to that tile's end
//   write(row, place, word)
#pragma once

#include "prefix.cuh"

namespace atlas {

template <int Threads, int Items, int Shift, int DigitBits>
class RadixPass {
public:
  template <typename Op>
  ATLAS_DEVICE void run(const Op &op) {
    using Index = typename Op::Index;
    for (int i = threadIdx.x; i < warps * radix; i += Threads)
      counters[i] = 0;
    releaseConsumers();
    waitForProducers();

    Index row = blockIndex<Index>() / op.tiles();
    Index tile = blockIndex<Index>() % op.tiles();
    // A warp has a run of the tile, and takes 32 words of that at a time.
    Index first = (tile * warps + warp) * (32 * Items) + lane;
    i64 words[Items];
#pragma unroll
    for (int i = 0; i < Items; ++i)
      words[i] =
          first + 32 * i < op.length() ? op.word(row, first + 32 * i) : 0;
    __syncthreads();

    u32 ranks[Items];
#pragma unroll
    for (int i = 0; i < Items; ++i)
      ranks[i] = rankInWarp(digitOf(words[i]), first + 32 * i < op.length());
    __syncthreads();
    findStarts(op, row, tile);
    __syncthreads();

#pragma unroll
    for (int i = 0; i < Items; ++i) {
      u32 place = counters[warp * radix + digitOf(words[i])] + ranks[i];
      if (first + 32 * i < op.length() && place < u32(op.length()))
        op.write(row, place, words[i]);
    }
  }

private:
  static constexpr int warps = Threads / 32, radix = 1 << DigitBits;

  static ATLAS_DEVICE int digitOf(i64 word) {
    return int(u64(word) >> Shift) & (radix - 1);
  }

  /// How many of the warp's words so far have this digit. Counts this one too.
  ATLAS_DEVICE u32 rankInWarp(int digit, bool exists) {
    u32 peers = __ballot_sync(~0U, exists);
#pragma unroll
    for (int bit = 0; bit < DigitBits; ++bit) {
      bool isSet = digit >> bit & 1;
      u32 set = __ballot_sync(~0U, isSet);
      peers &= isSet ? set : ~set;
    }
    u32 &counter = counters[warp * radix + digit];
    u32 rank = counter + __popc(peers & ((1U << lane) - 1));
    __syncwarp();
    if (peers >> lane == 1) // The last of the peers.
      counter = rank + 1;
    __syncwarp();
    return rank;
  }

  /// Turns each warp's count of a digit into the place of its first such word.
  template <typename Op, typename Index>
  ATLAS_DEVICE void findStarts(const Op &op, Index row, Index tile) {
    constexpr int digits = ceilDiv(radix, Threads);
    int first = threadIdx.x * digits;
    u32 inRow[digits] = {}, inEarlierTiles[digits] = {}, sum = 0;
#pragma unroll
    for (int i = 0; i < digits && first < radix; ++i) {
      inRow[i] = op.total(row, first + i, op.tiles() - 1);
      inEarlierTiles[i] = tile > 0 ? op.total(row, first + i, tile - 1) : 0;
      sum += inRow[i];
    }
    u32 lesser =
        LineThreads<Threads, 1, false>::template scan<Sum>(i32(sum), 0).before;
#pragma unroll
    for (int i = 0; i < digits && first < radix; ++i) {
      u32 start = lesser + inEarlierTiles[i];
#pragma unroll
      for (int other = 0; other < warps; ++other) {
        u32 &counter = counters[other * radix + first + i];
        u32 count = counter;
        counter = start;
        start += count;
      }
      lesser += inRow[i];
    }
  }

  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  /// [warps][radix]
  u32 *counters = reinterpret_cast<u32 *>(sharedMemory());
};

} // namespace atlas
