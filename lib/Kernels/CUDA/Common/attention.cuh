// What the attention kernels share. They all compute
//
//   out[b][i][:] = sum over j of weight(b, i, j) * value[b][j][:]
//
// one tile of keys at a time, so that the matrix of weights is never stored. A
// weight is the score of query[b][i] . key[b][j], or the softmax of a
// row's scores. The generated `Op` describes the problem:
//
//   Element                     the type of query, key and value
//   batches(), rows(), keys()   how many b, i and j there are
//   depth(), width()            the length of a key, and of a value
//   Softmax                     whether the scores are normalised
//   ZeroUndefined               a row whose softmax is NaN gives zeros
//   Causal, diagonal()          row i sees only the keys j <= i + diagonal()
//   Scored                      whether there are score hooks, which take
//                               ScoreWidth keys at once:
//     fetchScore(b, i, j)         makes all the loads, and returns a ScoreReads
//     score(b, i, j, x, reads)    maps products to scores
//   Scale                       else the positive factor that does so
//   KeyMask                     the hooks just add maskOf(b, j) to the scaled
//                               products or, if MaskSelects, put it in their
//                               place unless it is 0
//   MaskHasDiagonal             the diagonal too is the hooks' doing, and only
//                               makes the scores after it very low
//   epilogue(b, i, n, x)        takes OutputWidth columns of the result
//
// Each of query, key and value is a matrix of tokens by features. It is
// Transposed if its tokens, not its features, are neighbours in memory. Hooks
// are only ever called inside the problem's bounds.
#pragma once

#include "math.cuh"

namespace atlas {

// For score hooks, which fold their own constants into these functions'
// arguments.
ATLAS_LIFT(approxExp2)
ATLAS_LIFT(approxSin)
ATLAS_LIFT(approxCos)

enum class Role { Query, Key, Value };

/// One of the three operands, whichever it is.
template <typename Op, Role R>
struct Operand {
  static constexpr bool Transposed = R == Role::Query ? Op::QueryTransposed
                                     : R == Role::Key ? Op::KeyTransposed
                                                      : Op::ValueTransposed;

  static ATLAS_DEVICE int tokens(const Op &op) {
    return R == Role::Query ? op.rows() : op.keys();
  }

  static ATLAS_DEVICE int features(const Op &op) {
    return R == Role::Value ? op.width() : op.depth();
  }

  /// Calls the operand's hook. What that returns is up to the kernel.
  static ATLAS_DEVICE auto at(const Op &op, int batch, int token, int feature) {
    if constexpr (R == Role::Query)
      return op.query(batch, token, feature);
    else if constexpr (R == Role::Key)
      return op.key(batch, token, feature);
    else
      return op.value(batch, token, feature);
  }
};

/// What to subtract from a row's scores, given their maximum so far. While all
/// of them are masked, subtracting the maximum itself would give NaN.
ATLAS_DEVICE float softmaxShift(float maximum) {
  return maximum == -infinity<float>() ? 0.f : maximum;
}

/// Gives the epilogue N columns of a row, whose unnormalised weights add up to
/// `sum`. The softmax is undefined just where that is zero or NaN.
template <typename Op, int N>
ATLAS_DEVICE void finishColumns(const Op &op, int batch, int row, int column,
                                Vec<float, N> x, float sum) {
  if constexpr (Op::Softmax) {
    float inverse =
        isNarrow<typename Op::Element> ? approxReciprocal(sum) : 1.f / sum;
#pragma unroll
    for (int i = 0; i < N; ++i)
      x[i] = Op::ZeroUndefined && !(sum > 0.f) ? 0.f : x[i] * inverse;
  }
#pragma unroll
  for (int first = 0; first < N; first += Op::OutputWidth) {
    Vec<float, Op::OutputWidth> piece;
#pragma unroll
    for (int i = 0; i < Op::OutputWidth; ++i)
      piece[i] = x[first + i];
    if (column + first < op.width())
      op.epilogue(batch, row, column + first, fromVec(piece));
  }
}

/// A block's piece of work: RowTile rows against a run of tiles of KeyTile
/// keys. The rows leave out the keys after `diagonal`, if the Op is Causal.
struct WorkItem {
  int batch, row, diagonal, key, tiles;
};

/// How many keys a row of the item sees; perhaps fewer than none.
template <typename Op>
ATLAS_DEVICE int visibleKeys(const Op &op, const WorkItem &item, int row) {
  if constexpr (Op::Causal)
    return min(op.keys(), row + item.diagonal + 1);
  else
    return op.keys();
}

/// Very low scores weigh nothing only in a row that has an ordinary one. With
/// padding at either end, most rows keep their first key or their last.
template <typename Op>
ATLAS_DEVICE int findDiagonal(const Op &op, int batch, int row) {
  if constexpr (Op::MaskHasDiagonal) {
    int last = min(row + op.diagonal(), op.keys() - 1);
    float first = op.maskOf(batch, 0), own = op.maskOf(batch, max(last, 0));
    if (last < 0 || (first != 0.f && own != 0.f))
      return op.keys();
  }
  return op.diagonal();
}

template <typename Op>
ATLAS_DEVICE int countWorkItems(const Op &op) {
  return op.batches() * ceilDiv(op.rows(), Op::RowTile);
}

/// The item numbered `index`, with the part `split` of its keys. That has at
/// least one tile, even if no row sees any of it.
///
/// Causal items differ in cost. They are ordered by cost within sections of
/// SectionBatches batches, whose keys and values fit in L2 together. The last
/// section ends with its cheapest, and the others alternate in direction, so
/// that neighbours always cost about the same.
template <typename Op>
ATLAS_DEVICE WorkItem findWorkItem(const Op &op, u32 index, int split) {
  u32 rowTiles = ceilDiv(op.rows(), Op::RowTile);
  u32 batch = index / rowTiles, rowTile = index % rowTiles;
  if constexpr (Op::Causal) {
    u32 first = batch - batch % Op::SectionBatches;
    u32 left = op.batches() - first;
    u32 size = min(left, u32(Op::SectionBatches));
    u32 within = index - first * rowTiles;
    bool descending = (left - 1) / Op::SectionBatches % 2 == 0;
    batch = first + within % size;
    rowTile = descending ? rowTiles - 1 - within / size : within / size;
  }
  WorkItem item{int(batch), int(rowTile * Op::RowTile)};
  item.diagonal = findDiagonal(op, item.batch, item.row);
  int tiles = ceilDiv(max(visibleKeys(op, item, item.row + Op::RowTile - 1), 1),
                      Op::KeyTile);
  int share = ceilDiv(tiles, Op::Splits);
  item.key = split * share * Op::KeyTile;
  item.tiles = max(min(share, tiles - split * share), 1);
  return item;
}

} // namespace atlas
