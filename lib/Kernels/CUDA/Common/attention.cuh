// What the attention kernels share. As in FlashAttention, they compute
//
//   S = score(Q K^T)      P = softmax(S), or just S      O = P V
//
// one tile of keys at a time, so that S and P are never stored. b numbers the
// batches, i the queries (the rows of S) and j the keys. The generated `Op`
// describes the problem:
//
//   Element                     the type of Q, K and V
//   batches(), rows(), keys()   the extents of b, i and j
//   headDim(), headDimV()       the head dimension of Q and K, and that of V
//   Softmax                     whether P is the softmax of S
//   ZeroUndefined               a row whose softmax is NaN gives zeros
//   Causal, diagonal()          row i sees only the keys j <= i + diagonal()
//   Scored                      whether there is a score function, whose hooks
//                               take ScoreWidth keys at once:
//     fetchScore(b, i, j)         issues its loads, and returns a ScoreReads
//     score(b, i, j, x, reads)    maps elements of Q K^T to those of S
//   Scale                       otherwise, S is Q K^T times this positive
//   factor KeyMask                     the score function only adds maskOf(b,
//   j) to the
//                               scaled products or, if MaskSelects, replaces
//                               them with it where it is not 0
//   MaskHasDiagonal             the causal mask is part of the score function,
//                               and fills with a finite value, not with -inf
//   epilogue(b, i, n, x)        takes OutputWidth columns of O
//
// Each of Q, K and V is a matrix of tokens by features. It is Transposed if its
// tokens, not its features, are neighbours in memory. Hooks are only ever
// called inside the problem's bounds.
#pragma once

#include "math.cuh"

namespace atlas {

// For score hooks, which fold their own constants into these functions'
// arguments.
ATLAS_LIFT(approxExp2)
ATLAS_LIFT(approxSin)
ATLAS_LIFT(approxCos)

enum class Role { Query, Key, Value };

/// Q, K or V, behind one interface.
template <typename Op, Role R>
struct Operand {
  static constexpr bool Transposed = R == Role::Query ? Op::QueryTransposed
                                     : R == Role::Key ? Op::KeyTransposed
                                                      : Op::ValueTransposed;

  static ATLAS_DEVICE int tokens(const Op &op) {
    return R == Role::Query ? op.rows() : op.keys();
  }

  static ATLAS_DEVICE int features(const Op &op) {
    return R == Role::Value ? op.headDimV() : op.headDim();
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

/// Normalises N columns of a row of O by the softmax's denominator `sum`, and
/// gives them to the epilogue. The softmax is undefined where `sum` is 0 or
/// NaN.
template <typename Op, int N>
ATLAS_DEVICE void finishColumns(const Op &op, int batch, int row, int column,
                                Vec<float, N> x, float sum) {
  if constexpr (Op::Softmax) {
    float inverse =
        is16BitFloat<typename Op::Element> ? approxReciprocal(sum) : 1.f / sum;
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
    if (column + first < op.headDimV())
      op.epilogue(batch, row, column + first, fromVec(piece));
  }
}

/// A block's work: RowTile rows from `row`, against `tiles` tiles of KeyTile
/// keys from `key`. If the Op is Causal, the keys after `diagonal` are masked.
struct WorkItem {
  int batch, row, diagonal, key, tiles;
};

/// How many keys a row of the item sees. The result may be negative.
template <typename Op>
ATLAS_DEVICE int visibleKeys(const Op &op, const WorkItem &item, int row) {
  if constexpr (Op::Causal)
    return min(op.keys(), row + item.diagonal + 1);
  else
    return op.keys();
}

/// The diagonal after which the item may skip keys. A finite fill vanishes in
/// the softmax only if its row has an unmasked key, so skipping needs proof of
/// one. With padding at either end, that is mostly the first key or the row's
/// own.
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
/// Causal items differ in cost, so they are sorted by it, within sections of
/// SectionBatches batches whose K and V fit in L2 together. The last section
/// ends with its cheapest, and the others alternate in direction, so that
/// consecutive items always cost about the same.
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
  int share = ceilDiv(tiles, Op::SplitKv);
  item.key = split * share * Op::KeyTile;
  item.tiles = max(min(share, tiles - split * share), 1);
  return item;
}

} // namespace atlas
