// Attention on `mma.sync`, as in FlashAttention-2: f16, bf16 or TF32.
//
// A block's warps form a grid. Op::RowTile / 16 of them share out the rows, and
// Op::KeyWarps each tile's keys. Many rows want the former. Few rows, as in
// decoding, want the latter, and split-KV too.
//
// An operand's hook returns either the address of 16 bytes, which `cp.async`
// copies, or a Vec of up to 16 bytes, which it may compute in any way.
#pragma once

#include "attention_merge.cuh"

namespace atlas {

template <typename T>
inline constexpr bool isPointer = false;
template <typename T>
inline constexpr bool isPointer<T *> = true;

/// One operand's tile in shared memory, with the same axis contiguous as in
/// global memory. Its rows are padded so that fragments load without bank
/// conflicts.
template <typename Op, Role R>
class PaddedTile {
  using T = typename Op::Element;
  using Source = Operand<Op, R>;
  using Piece =
      decltype(Source::at(*static_cast<const Op *>(nullptr), 0, 0, 0));
  static constexpr int Threads = Op::RowTile * 2 * Op::KeyWarps;
  static constexpr int Tokens = R == Role::Query ? Op::RowTile : Op::KeyTile;
  static constexpr int Features =
      R == Role::Value ? Op::PaddedHeadDimV : Op::PaddedHeadDim;
  static constexpr int Rows = Source::Transposed ? Features : Tokens;
  static constexpr int Columns = Source::Transposed ? Tokens : Features;
  static constexpr bool ContractsRows =
      (R == Role::Value) != Source::Transposed;
  static constexpr int Pitch =
      Columns + (is16BitFloat<T> || !ContractsRows ? 8 : 4);
  static constexpr int Chunk = 16 / sizeof(T);
  static constexpr int Chunks = Rows * Columns / Chunk;
  static constexpr int Iterations = ceilDiv(Chunks, Threads);
  static constexpr int Offset = R == Role::Query ? 0
                                : R == Role::Key ? Op::KeyOffset
                                                 : Op::ValueOffset;
  static_assert(Offset + (R == Role::Query ? 1 : Op::Stages) * Rows * Pitch *
                             sizeof(T) <=
                (R == Role::Query ? Op::KeyOffset
                 : R == Role::Key ? Op::ValueOffset
                                  : Op::MergeOffset));

public:
  ATLAS_DEVICE explicit PaddedTile(int stage = 0)
      : data(reinterpret_cast<T *>(sharedMemory() + Offset) +
             stage * Rows * Pitch) {}

  /// Starts filling the tile from the token `first` on, with zeros outside the
  /// operand. Several tiles' loads can be in flight before their finishFill().
  ATLAS_DEVICE void startFill(const Op &op, int batch, int first) {
    forEachChunk([&](int iteration, int row, int column) {
      if constexpr (isPointer<Piece>) {
        bool inside = contains(op, first, row, column);
        copyAsync<16>(sharedAddress(data + row * Pitch + column),
                      inside ? read(op, batch, first, row, column)
                             : Source::at(op, 0, 0, 0),
                      inside);
      } else {
        constexpr int Width = sizeof(Piece) / sizeof(T);
        Piece pieces[Chunk / Width] = {};
#pragma unroll
        for (int i = 0; i < Chunk; i += Width)
          if (contains(op, first, row, column + i))
            pieces[i / Width] = read(op, batch, first, row, column + i);
        staged[iteration] = bitCast<Vec<u32, 4>>(pieces);
      }
    });
  }

  ATLAS_DEVICE void finishFill() const {
    if constexpr (!isPointer<Piece>)
      forEachChunk([&](int iteration, int row, int column) {
        store(reinterpret_cast<u32 *>(data + row * Pitch + column),
              staged[iteration]);
      });
  }

  /// The fragment for one k step from `inner`, and 16 of the other index from
  /// `outer`. For Q it is an A operand of `mma`; for K and V, two B operands.
  ATLAS_DEVICE Vec<u32, 4> fragment(int outer, int inner) const {
    int lane = threadIdx.x % 32;
    auto outerHalf = [](int i) { return R == Role::Query ? i % 2 : i / 2; };
    auto innerHalf = [](int i) { return R == Role::Query ? i / 2 : i % 2; };
    if constexpr (is16BitFloat<T>) {
      const T *corner = element(outer + 8 * outerHalf(lane / 8),
                                inner + 8 * innerHalf(lane / 8));
      return loadMatrices<ContractsRows>(
          sharedAddress(corner + lane % 8 * Pitch));
    } else {
      Vec<u32, 4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words[i] = biasForTF32(*element(outer + 8 * outerHalf(i) + lane / 4,
                                        inner + lane % 4 * 2 + innerHalf(i)));
      return words;
    }
  }

private:
  template <typename Visit>
  static ATLAS_DEVICE void forEachChunk(Visit visit) {
#pragma unroll
    for (int iteration = 0; iteration < Iterations; ++iteration) {
      u32 chunk = iteration * Threads + threadIdx.x % Threads;
      if (chunk < Chunks)
        visit(iteration, chunk / (Columns / Chunk),
              chunk % (Columns / Chunk) * Chunk);
    }
  }

  static ATLAS_DEVICE bool contains(const Op &op, int first, int row,
                                    int column) {
    return first + (Source::Transposed ? column : row) < Source::tokens(op) &&
           (Source::Transposed ? row : column) < Source::features(op);
  }

  static ATLAS_DEVICE Piece read(const Op &op, int batch, int first, int row,
                                 int column) {
    return Source::Transposed ? Source::at(op, batch, first + column, row)
                              : Source::at(op, batch, first + row, column);
  }

  ATLAS_DEVICE const T *element(int outer, int inner) const {
    return data +
           (ContractsRows ? inner * Pitch + outer : outer * Pitch + inner);
  }

  T *data;
  Vec<u32, 4> staged[Iterations];
};

template <typename Op>
ATLAS_DEVICE void fillKeysAndValues(const Op &op, const WorkItem &item,
                                    int tile) {
  PaddedTile<Op, Role::Key> keys(tile % Op::Stages);
  PaddedTile<Op, Role::Value> values(tile % Op::Stages);
  keys.startFill(op, item.batch, item.key + tile * Op::KeyTile);
  values.startFill(op, item.batch, item.key + tile * Op::KeyTile);
  keys.finishFill();
  values.finishFill();
}

/// Loads Q, K and V together, so that a short problem waits for memory only
/// once.
template <typename Op>
ATLAS_DEVICE void fillFirstTiles(const Op &op, const WorkItem &item) {
  PaddedTile<Op, Role::Query> queries;
  PaddedTile<Op, Role::Key> keys;
  PaddedTile<Op, Role::Value> values;
  keys.startFill(op, item.batch, item.key);
  values.startFill(op, item.batch, item.key);
  queries.startFill(op, item.batch, item.row);
  keys.finishFill();
  values.finishFill();
  queries.finishFill();
}

/// d += a * the Size / 8 pairs of B fragments that `right(outer)` reads.
template <typename T, int Size, typename Right>
ATLAS_DEVICE void multiplyStep(float (&d)[Size], const Vec<u32, 4> &a,
                               Right right) {
#pragma unroll
  for (int i = 0; i < Size; i += 8) {
    Vec<u32, 4> b = right(2 * i);
    mma<T>(d + i, a, b[0], b[1]);
    mma<T>(d + i + 4, a, b[2], b[3]);
  }
}

/// Adds P V to `out`, for the 16 rows at `row` of the Q tile and the WarpKeys
/// keys at `column` of a stage. Those are the problem's keys from `key` on.
template <typename Op>
ATLAS_DEVICE void attendToTile(OnlineSoftmax<Op> &rows,
                               float (&out)[Op::PaddedHeadDimV / 2], int stage,
                               int row, int column, int key) {
  using T = typename Op::Element;
  PaddedTile<Op, Role::Query> queries;
  PaddedTile<Op, Role::Key> keys(stage);
  PaddedTile<Op, Role::Value> values(stage);

  ScoreInputs<Op> inputs = rows.fetchScoreInputs(key);
  float scores[Op::WarpKeys / 2] = {};
#pragma unroll
  for (int inner = 0; inner < Op::PaddedHeadDim; inner += StepLength<T>)
    multiplyStep<T>(scores, queries.fragment(row, inner), [&](int outer) {
      return keys.fragment(column + outer, inner);
    });
  rows.softmax(scores, key, inputs);
  rows.rescale(out);
#pragma unroll
  for (int step = 0; step < Op::WarpKeys / StepLength<T>; ++step)
    multiplyStep<T>(out, packProbabilities<T>(scores, step), [&](int outer) {
      return values.fragment(outer, column + step * StepLength<T>);
    });
}

/// Op::Stages is 2, or 1 if no work item has more than one tile.
template <typename Op>
ATLAS_DEVICE void mmaAttention(const Op &op, MergeMemory memory = {}) {
  prepareToMerge<Op>();
  releaseConsumers();
  waitForProducers();
  WorkItem item =
      findWorkItem(op, blockIdx.x / Op::SplitKv, blockIdx.x % Op::SplitKv);
  int keyWarp = threadIdx.x / 32 % Op::KeyWarps;
  int row = threadIdx.x / 32 / Op::KeyWarps * 16;
  OnlineSoftmax<Op> rows(op, item, item.row + row);
  float out[Op::PaddedHeadDimV / 2] = {};
  int end = item.row + row < op.rows()
                ? visibleKeys(op, item, item.row + row + 15)
                : 0;
  int tiles = Op::Stages == 1 ? 1 : item.tiles;

  int column = keyWarp * Op::WarpKeys;
  rows.fetchKeyMask(item.key + column);
  fillFirstTiles(op, item);
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    commitCopies();
    waitForCopies<0>();
    __syncthreads();
    if (tile + 1 < tiles)
      fillKeysAndValues(op, item, tile + 1);
    int key = item.key + tile * Op::KeyTile + column;
    if (key < end)
      attendToTile(rows, out, tile % Op::Stages, row, column, key);
  }
  finishWorkItem(op, item, rows, out, keyWarp, memory);
}

} // namespace atlas
