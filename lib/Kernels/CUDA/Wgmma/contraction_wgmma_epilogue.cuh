// How the accumulators of contraction_wgmma.cuh leave their registers.
//
// wgmma gives a thread two neighbouring columns in every eight. For vectors of
// eight, B's tensor map permutes each 32 rows so that a thread's four pairs are
// neighbours, which costs nothing. Op::finish stores the epilogue's results, or
// returns them for a row epilogue or for the staging buffers. From those, TMA
// stores them, which frees the threads sooner and can transpose. Op has:
//
//   wholeM, wholeN   whether every tile lies inside the result along that axis
//   lookahead        the registers that fetched values may take
//   stagingBuffers   for each warp group; 0 if Op::finish stores
//   boxColumns       a buffer is 64 rows by up to 64 columns of 16 bits, in
//                    boxes of this many columns
//   stagingAxis      the axis along which the output is contiguous
//   boxOut(b, m, n)     a Box in the output's tensor map
//   boxMirror(b, m, n)  for a triangle, its mirror image
#pragma once

#include "contraction_wgmma_rows.cuh"
#include "wgmma.cuh"

namespace atlas {

/// Coordinates in a tensor map.
template <int Rank>
struct Box {
  int at[Rank];

  template <typename... Indices>
  ATLAS_DEVICE Box(Indices... indices) : at{int(indices)...} {}
};

/// Named barriers: one for each ping-pong set's turn, then one for each warp
/// group.
inline constexpr int turnBarrier = 1, groupBarrier = 3;

/// A warp group's accumulators, in blocks of 64 rows.
template <typename Op, int Columns = Op::tileN>
struct Accumulators {
  static constexpr int rows = Op::tileM / Op::warpGroups, blocks = rows / 64;
  float values[blocks][Columns / 2];

  /// The first of this thread's two rows in each block; the other is 8 below.
  static ATLAS_DEVICE int threadRow() {
    return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  }
};

/// The columns of those that this block finishes.
template <typename Op>
using OwnedAccumulators = Accumulators<Op, Op::tileN / Op::splitK>;

/// A warp group's staging buffers, which it uses in turn.
template <typename Op>
class StagingBuffers {
  int group;
  u32 next = 0;

  static ATLAS_DEVICE bool isLeader() { return threadIdx.x % 128 == 0; }

public:
  ATLAS_DEVICE explicit StagingBuffers(int group) : group(group) {}

  /// Waits until TMA has finished reading the next buffer.
  ATLAS_DEVICE u8 *acquire() const {
    if (isLeader())
      waitForStoreSources<Op::stagingBuffers - 1>();
    syncThreads(groupBarrier + group, 128);
    return sharedMemory() + Op::scratchOffset +
           (group * Op::stagingBuffers + next) * 64 * smaller(Op::tileN, 64) *
               2;
  }

  template <bool Mirror>
  ATLAS_DEVICE void send(const Op &op, const u8 *buffer, Tile at, int columns) {
    fenceSharedForAsync();
    syncThreads(groupBarrier + group, 128);
    if (isLeader()) {
#pragma unroll
      for (int column = 0; column < columns; column += Op::boxColumns) {
        u32 box = sharedAddress(buffer) + column * 64 * 2;
        if constexpr (Mirror)
          storeBox(*op.mapMirror, box,
                   op.boxMirror(at.b, at.m, at.n + column).at);
        else
          storeBox(*op.mapOut, box, op.boxOut(at.b, at.m, at.n + column).at);
      }
      commitStores();
    }
    next = (next + 1) % Op::stagingBuffers;
  }

  ATLAS_DEVICE void drain() const {
    if (Op::stagingBuffers > 0 && isLeader())
      waitForStoreSources<0>();
  }
};

/// The epilogue of a warp group's accumulators, one vector (a piece) at a time.
/// Pieces alternate between the thread's two rows, and cover a strip of 64
/// columns, a whole cache line, before the next. Under register pressure a
/// strip is one vector wide, so that per-column values such as a bias die
/// sooner. Loads are issued some pieces ahead, the first ones by the
/// constructor.
template <typename Op>
class RegisterEpilogue {
  using Acc = OwnedAccumulators<Op>;
  using Fetched = typename Op::Fetched;
  static constexpr int width = Op::output.width;
  /// The vectors that a thread has in each row, and in each row of a strip.
  static constexpr int runs = Op::tileN / Op::splitK / 4 / width;
  static constexpr bool crowded = sizeof(Acc) > 128 * sizeof(float);
  static constexpr int stripRuns =
      Op::stagingBuffers == 0 && crowded ? 1 : 16 / width;
  static constexpr int pieces = Acc::blocks * 2 * runs;
  static constexpr int ahead =
      smaller(pieces, ceilDiv<int>(4 * Op::lookahead, sizeof(Fetched)));
  static_assert(width == 1 || width == 2 || width == 8);

  const Op &op;
  Tile tile;
  Fetched fetched[pieces];

  struct Place {
    int block, run;
  };

  static ATLAS_DEVICE Place placeOf(int piece) {
    int first = piece / 2 / (Acc::blocks * stripRuns) * stripRuns;
    int inStrip = piece / 2 - first * Acc::blocks;
    int length = smaller(stripRuns, runs - first);
    return {inStrip / length, first + inStrip % length};
  }

  ATLAS_DEVICE int rowOf(int piece) const {
    return tile.m + Acc::threadRow() + placeOf(piece).block * 64 +
           piece % 2 * 8;
  }

  ATLAS_DEVICE int columnOf(int piece) const {
    int run = placeOf(piece).run, quad = threadIdx.x % 4;
    return tile.n + (width == 1 ? quad * 2 + (run / 2 * 8 + run % 2)
                                : quad * width + run * 4 * width);
  }

  ATLAS_DEVICE int clampedRow(int piece) const {
    return Op::wholeM ? rowOf(piece) : smaller(rowOf(piece), op.rows() - 1);
  }

  ATLAS_DEVICE int clampedColumn(int piece) const {
    return Op::wholeN ? columnOf(piece)
                      : smaller(columnOf(piece), op.columns() - width);
  }

  ATLAS_DEVICE void fetch(int piece) {
    if (piece < pieces)
      fetched[piece] =
          op.fetch(tile.b, clampedRow(piece), clampedColumn(piece));
  }

  static ATLAS_DEVICE auto accumulatorsOf(const Acc &acc, int piece) {
    Vec<float, width> result;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      int inRow = placeOf(piece).run * width + i;
      result[i] = acc.values[placeOf(piece).block]
                            [inRow / 2 * 4 + piece % 2 * 2 + inRow % 2];
    }
    return fromVec(result);
  }

  ATLAS_DEVICE auto resultOf(const Acc &acc, int piece) {
    fetch(piece + ahead);
    return op.finish(tile.b, clampedRow(piece), clampedColumn(piece),
                     accumulatorsOf(acc, piece), fetched[piece]);
  }

  /// The thread's eight results that start at `piece`.
  ATLAS_DEVICE Vec<u32, 4> eightResults(const Acc &acc, int piece) {
    if constexpr (width == 8) {
      return bitCast<Vec<u32, 4>>(resultOf(acc, piece));
    } else {
      Vec<u32, 4> pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = bitCast<u32>(resultOf(acc, piece + i));
      return pairs;
    }
  }

  /// Writes the `index`-th such eight to a staging buffer, in the layout of an
  /// output that is contiguous along the given axis.
  template <Axis Along>
  static ATLAS_DEVICE void stage(u8 *buffer, int index,
                                 const Vec<u32, 4> &results) {
    constexpr int rowBytes = 2 * Op::boxColumns;
    u32 lane = threadIdx.x % 32, top = threadIdx.x % 128 / 32 * 16;
    auto offsetOf = [](u32 row, u32 column, u32 bytesOn) {
      return column / Op::boxColumns * 64 * rowBytes +
             swizzle<rowBytes>(row * rowBytes + column % Op::boxColumns * 2 +
                               bytesOn);
    };
    if constexpr (width == 8)
      store(reinterpret_cast<u32 *>(buffer +
                                    offsetOf(Acc::threadRow() + index % 2 * 8,
                                             index / 2 * 32, lane % 4 * 16)),
            results);
    else if constexpr (Along == Axis::N)
      storeMatrices(sharedAddress(buffer) +
                        offsetOf(top + lane % 16, index * 16, lane / 16 * 16),
                    results);
    else
      storeMatrices</*Transpose=*/true>(
          sharedAddress(buffer) +
              swizzle<128>((index * 16 + lane / 16 * 8 + lane % 8) * 128 +
                           (top + (lane & 8)) * 2),
          results);
  }

  /// Finishes the buffer at a block of rows and a column.
  ATLAS_DEVICE void finishBuffer(const Acc &acc, StagingBuffers<Op> &staging,
                                 int block, int column) {
    int columns = smaller(Op::tileN - column, 64);
    Tile at{tile.b, tile.m + block * 64, tile.n + column};
    Vec<u32, 4> results[4];
    u8 *buffer = staging.acquire();
#pragma unroll
    for (int i = 0; i < columns / 16; ++i) {
      results[i] = eightResults(
          acc, ((column * Acc::blocks + block * columns) / 2 + i * 8) / width);
      stage<Op::stagingAxis>(buffer, i, results[i]);
    }
    staging.template send<false>(op, buffer, at, columns);
    if constexpr (Op::triangle) {
      buffer = staging.acquire();
#pragma unroll
      for (int i = 0; i < columns / 16; ++i)
        stage<Axis::M>(buffer, i, results[i]);
      staging.template send<true>(op, buffer, at, columns);
    }
  }

  /// Keeps the results in registers, for the stage that reduces their rows.
  ATLAS_DEVICE void finishRows(const Acc &acc) {
    using Row = RowEpilogue<Op, decltype(resultOf(acc, 0))>;
    Row rows[Acc::blocks * 2];
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      fetch(piece + ahead);
      auto [block, run] = placeOf(piece);
      if (run < Row::runs)
        rows[block * 2 + piece % 2].values[run] =
            Op::wholeM || rowOf(piece) < op.rows()
                ? op.finish(tile.b, rowOf(piece), columnOf(piece),
                            accumulatorsOf(acc, piece), fetched[piece])
                : typename Row::Vector{};
    }
#pragma unroll
    for (int i = 0; i < Acc::blocks * 2; ++i)
      rows[i].start(op, tile.b,
                    tile.m + Acc::threadRow() + i / 2 * 64 + i % 2 * 8);
#pragma unroll
    for (int i = 0; i < Acc::blocks * 2; ++i)
      rows[i].finish(op);
  }

public:
  ATLAS_DEVICE RegisterEpilogue(const Op &op, Tile tile) : op(op), tile(tile) {
#pragma unroll
    for (int piece = 0; piece < ahead; ++piece)
      fetch(piece);
  }

  ATLAS_DEVICE void finish(const Acc &acc, StagingBuffers<Op> &staging) {
    if constexpr (requires { Op::rowLength; }) {
      finishRows(acc);
    } else if constexpr (Op::stagingBuffers == 0) {
#pragma unroll
      for (int piece = 0; piece < pieces; ++piece) {
        fetch(piece + ahead);
        int m = rowOf(piece), n = columnOf(piece);
        if ((Op::wholeM || m < op.rows()) && (Op::wholeN || n < op.columns()))
          op.finish(tile.b, m, n, accumulatorsOf(acc, piece), fetched[piece]);
      }
    } else {
#pragma unroll
      for (int column = 0; column < Op::tileN; column += 64)
#pragma unroll
        for (int block = 0; block < Acc::blocks; ++block)
          finishBuffer(acc, staging, block, column);
    }
  }
};

/// Split-K's reduction through distributed shared memory. Each block owns some
/// of the tile's columns. A thread sends its partial sums of the other columns
/// to the same thread of their owner, which adds the parts in the order of k.
template <typename Op>
class SplitKReduction {
  using Four = Vec<float, 4>;
  static constexpr int threads = 128 * Op::warpGroups;
  static constexpr int perBlock = Op::tileN / Op::splitK / 8;
  static constexpr int fours = OwnedAccumulators<Op>::blocks * perBlock;

  u32 rank;
  Barrier arrived;

  /// Where `owner` keeps this thread's i-th four accumulators of another
  /// block's part.
  static ATLAS_DEVICE float *place(u32 owner, u32 part, int i) {
    u32 slot = part - (part > owner);
    return reinterpret_cast<float *>(sharedMemory() + Op::scratchOffset) +
           ((slot * fours + i) * threads + threadIdx.x) * 4;
  }

public:
  /// The bytes that each block is sent.
  static constexpr u32 bytes =
      (Op::splitK - 1) * fours * threads * sizeof(Four);

  ATLAS_DEVICE SplitKReduction(u32 rank, Barrier arrived)
      : rank(rank), arrived(arrived) {}

  ATLAS_DEVICE OwnedAccumulators<Op> add(const Accumulators<Op> &acc) const {
    Four own[fours] = {};
    waitForCluster(); // The other blocks have set up their barriers.
#pragma unroll
    for (int owner = 0; owner < Op::splitK; ++owner)
#pragma unroll
      for (int i = 0; i < fours; ++i) {
        const float *from =
            acc.values[i / perBlock] + (owner * perBlock + i % perBlock) * 4;
        Four four{from[0], from[1], from[2], from[3]};
        if (owner == rank)
          own[i] = four;
        else
          storeToBlock(owner, sharedAddress(place(owner, rank, i)), four,
                       arrived);
      }
    arrived.wait(0);

    OwnedAccumulators<Op> totals;
#pragma unroll
    for (int i = 0; i < fours; ++i) {
      Four total;
#pragma unroll
      for (int part = 0; part < Op::splitK; ++part) {
        Four term = part == rank ? own[i] : load<4>(place(rank, part, i));
        total = part == 0 ? term : total + term;
      }
#pragma unroll
      for (int j = 0; j < 4; ++j)
        totals.values[i / perBlock][i % perBlock * 4 + j] = total[j];
    }
    return totals;
  }
};

} // namespace atlas
