// The online softmax between attention's two matmuls, on tensor cores.
//
// `mma` and `wgmma` lay accumulators out alike: a warp has 16 rows, and element
// 4j + 2h + c of lane 4g + t is row g + 8h, column 8j + 2t + c. A warp holds
// Op::WarpKeys columns of S at a time, and Op::PaddedHeadDimV columns of O.
// Op::Ragged is false if every tile of keys lies inside the problem.
#pragma once

#include "attention.cuh"
#include "mma.cuh"

namespace atlas {

/// The score function's inputs, prefetched for a lane's part of a tile.
template <typename Op, bool = Op::Scored && !Op::KeyMask>
struct ScoreInputs {};

template <typename Op>
struct ScoreInputs<Op, true> {
  typename Op::ScoreReads fetched[Op::WarpKeys / 2 / Op::ScoreWidth];
};

/// The running maxima and sums of a warp's 16 rows.
template <typename Op>
class OnlineSoftmax {
public:
  static constexpr int Scores = Op::WarpKeys / 2;
  static constexpr int Outputs = Op::PaddedHeadDimV / 2;

  ATLAS_DEVICE OnlineSoftmax(const Op &op, const WorkItem &item, int firstRow)
      : op(op), item(item), firstRow(firstRow) {}

  /// Loads the key mask of the tile at `key`, ahead of its softmax().
  ATLAS_DEVICE void fetchKeyMask(int key) {
    if constexpr (Op::KeyMask) {
#pragma unroll
      for (int i = 0; i < MaskValues; ++i)
        keyMask[i] =
            op.maskOf(item.batch,
                      min(key + 32 * i + int(threadIdx.x % 32), op.keys() - 1));
    }
  }

  /// Issues the score function's loads for the tile at `key`, so that they
  /// overlap Q K^T.
  ATLAS_DEVICE ScoreInputs<Op> fetchScoreInputs(int key) const {
    if constexpr (!Op::Scored || Op::KeyMask)
      return {};
    else if (Op::Ragged && key + Op::WarpKeys > op.keys())
      return fetchTile<true>(key);
    else
      return fetchTile<false>(key);
  }

  /// Turns Q K^T for the tile at `key` into P, not yet normalised. Call
  /// rescale() before adding P V to O.
  ATLAS_DEVICE void softmax(float (&x)[Scores], int key,
                            const ScoreInputs<Op> &inputs) {
    bool scored = Op::Scored;
    if constexpr (Op::KeyMask)
      scored = applyKeyMask(x, key);
    else if constexpr (Op::Scored)
      score(x, key, inputs);
    if ((Op::Causal || Op::Ragged) &&
        key + Op::WarpKeys > visibleKeys(op, item, firstRow))
      mask(x, key);
    if constexpr (Op::Softmax) {
      updateMaximum(x, scored ? 1.f : PlainUnit);
      exponentiate(x, key, scored);
    }
  }

  /// Rescales O to the latest row maxima.
  ATLAS_DEVICE void rescale(float (&out)[Outputs]) const {
    if (Op::Softmax && needsRescale) {
#pragma unroll
      for (int i = 0; i < Outputs; ++i)
        out[i] *= correction[half(i)];
    }
  }

  /// Calls visit(row, column, Vec<float, 4>, maximum, sum) over O. Neighbouring
  /// lanes first exchange pairs, so that four lanes store a whole 32-byte
  /// sector.
  template <typename Visit>
  ATLAS_DEVICE void forEachOutput(const float (&out)[Outputs],
                                  Visit visit) const {
    bool odd = threadIdx.x & 1;
    int column = (threadIdx.x & 2) * 2 + odd * 8;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float total = sum[h] + __shfl_xor_sync(~0u, sum[h], 1);
      total += __shfl_xor_sync(~0u, total, 2);
      Vec<float, 4> pieces[Outputs / 8];
#pragma unroll
      for (int i = 0; i < Outputs / 8; ++i)
        pieces[i] = exchangePairs(out + 8 * i + 2 * h, odd);
      if (row(h) < op.rows()) {
#pragma unroll
        for (int i = 0; i < Outputs / 8; ++i)
          visit(row(h), 16 * i + column, pieces[i], maximum[h], total);
      }
    }
  }

  ATLAS_DEVICE void finish(const float (&out)[Outputs]) const {
    forEachOutput(
        out, [&](int row, int column, Vec<float, 4> x, float, float total) {
          finishColumns(op, item.batch, row, column, x, total);
        });
  }

  /// The exponential of a score that lies `difference` above the maximum.
  static ATLAS_DEVICE float exponential(float difference) {
    return approxExp2(Op::Scored ? difference * Log2E : difference);
  }

private:
  static constexpr float Log2E = 1.4426950408889634f;
  static constexpr int MaskValues = ceilDiv(Op::WarpKeys, 32);

  /// How far a score may exceed `maximum` before O is rescaled. P is as precise
  /// up to 256 as up to 1, so after the first few tiles a rescaling is rare.
  static constexpr float RescaleThreshold = Op::Scored ? 8 / Log2E : 8;

  /// Scales Q K^T to the unit of `maximum`: that of the score function if there
  /// is one, else base-2 exponents.
  static constexpr float PlainUnit = Op::Scale * (Op::Scored ? 1.f : Log2E);

  static ATLAS_DEVICE int half(int i) { return i / 2 % 2; }
  static ATLAS_DEVICE int keyOffset(int i) { return i / 4 * 8 + i % 2; }
  static ATLAS_DEVICE int laneKey() { return threadIdx.x % 4 * 2; }

  ATLAS_DEVICE int row(int h) const {
    return firstRow + threadIdx.x % 32 / 4 + 8 * h;
  }

  ATLAS_DEVICE int rowInside(int h) const { return min(row(h), op.rows() - 1); }

  /// Of the pairs at x and x + 4, even lanes collect the first and odd lanes
  /// the second.
  static ATLAS_DEVICE Vec<float, 4> exchangePairs(const float *x, bool odd) {
    Vec<float, 4> result;
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float received = __shfl_xor_sync(~0u, odd ? x[c] : x[4 + c], 1);
      result[c] = odd ? received : x[c];
      result[2 + c] = odd ? x[4 + c] : received;
    }
    return result;
  }

  template <bool Clamp>
  ATLAS_DEVICE ScoreInputs<Op> fetchTile(int key) const {
    ScoreInputs<Op> inputs;
#pragma unroll
    for (int i = 0; i < Scores; i += Op::ScoreWidth) {
      int j = key + laneKey() + keyOffset(i);
      inputs.fetched[i / Op::ScoreWidth] =
          op.fetchScore(item.batch, rowInside(half(i)),
                        Clamp ? min(j, op.keys() - Op::ScoreWidth) : j);
    }
    return inputs;
  }

  ATLAS_DEVICE void score(float (&x)[Scores], int key,
                          const ScoreInputs<Op> &inputs) const {
#pragma unroll
    for (int i = 0; i < Scores; i += Op::ScoreWidth) {
      Vec<float, Op::ScoreWidth> piece;
#pragma unroll
      for (int c = 0; c < Op::ScoreWidth; ++c)
        piece[c] = x[i + c];
      int row = rowInside(half(i)), j = key + laneKey() + keyOffset(i);
      if (Op::Ragged)
        j = min(j, op.keys() - Op::ScoreWidth);
      typename Op::ScoreReads reads;
      if constexpr (Op::KeyMask)
        reads = op.fetchScore(item.batch, row, j);
      else
        reads = inputs.fetched[i / Op::ScoreWidth];
      piece = toVec(op.score(item.batch, row, j, fromVec(piece), reads));
#pragma unroll
      for (int c = 0; c < Op::ScoreWidth; ++c)
        x[i + c] = piece[c];
    }
  }

  /// Returns false, and leaves the products unscaled, if no key is masked.
  ATLAS_DEVICE bool applyKeyMask(float (&x)[Scores], int key) const {
    if constexpr (Op::MaskHasDiagonal) {
      if (item.diagonal != op.diagonal()) {
        score(x, key, {});
        return true;
      }
    }
    bool masks = false;
#pragma unroll
    for (float value : keyMask)
      masks |= value != 0.f;
    if (!__any_sync(~0u, masks))
      return false;
#pragma unroll
    for (int i = 0; i < Scores; ++i) {
      if (half(i) == 1)
        continue;
      float value = __shfl_sync(~0u, keyMask[keyOffset(i) / 32],
                                keyOffset(i) % 32 + laneKey());
#pragma unroll
      for (int j = i; j < i + 4; j += 2)
        x[j] = Op::MaskSelects && value != 0.f ? value
                                               : fmaf(x[j], Op::Scale, value);
    }
    return true;
  }

  ATLAS_DEVICE void mask(float (&x)[Scores], int key) const {
#pragma unroll
    for (int i = 0; i < Scores; ++i)
      if (keyOffset(i) >= visibleKeys(op, item, row(half(i))) - key - laneKey())
        x[i] = Op::Softmax ? -infinity<float>() : 0.f;
  }

  ATLAS_DEVICE void updateMaximum(const float (&x)[Scores], float unit) {
    float top[4] = {x[0], x[1], x[2], x[3]};
#pragma unroll
    for (int i = 4; i < Scores; ++i)
      top[i % 4] = fmaxf(top[i % 4], x[i]);
    float tops[2] = {fmaxf(top[0], top[1]) * unit,
                     fmaxf(top[2], top[3]) * unit};
    needsRescale = __any_sync(~0u, tops[0] > maximum[0] + RescaleThreshold ||
                                       tops[1] > maximum[1] + RescaleThreshold);
    if (!needsRescale)
      return;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float next = fmaxf(tops[h], maximum[h]);
      next = fmaxf(next, __shfl_xor_sync(~0u, next, 1));
      next = fmaxf(next, __shfl_xor_sync(~0u, next, 2));
      correction[h] = exponential(maximum[h] - softmaxShift(next));
      sum[h] *= correction[h];
      maximum[h] = next;
    }
  }

  /// Unscored products are scaled and shifted by one FMA. A score function's
  /// results may hold a huge finite mask, so their maximum is subtracted first,
  /// exactly.
  ATLAS_DEVICE void exponentiate(float (&x)[Scores], int key, bool scored) {
    float shift[2] = {softmaxShift(maximum[0]), softmaxShift(maximum[1])};
    if (scored) {
#pragma unroll
      for (int i = 0; i < Scores; ++i)
        x[i] -= shift[half(i)];
    }
    if constexpr (Op::Scored) {
#pragma unroll
      for (float &value : shift)
        value = scored ? 0.f : fmaxf(value, -1e38f) * Log2E;
    }
    fetchKeyMask(key + Op::KeyTile);
    float factor = scored ? Log2E : Op::Scale * Log2E;
#pragma unroll
    for (int i = 0; i < Scores; ++i) {
      x[i] = approxExp2(fmaf(x[i], factor, -shift[half(i)]));
      sum[half(i)] += x[i];
    }
  }

  const Op &op;
  const WorkItem &item;
  int firstRow;
  /// The next tile's mask, spread over the lanes.
  float keyMask[MaskValues];
  float maximum[2] = {-infinity<float>(), -infinity<float>()};
  /// Of this lane's elements of P alone.
  float sum[2] = {};
  float correction[2] = {};
  bool needsRescale = false;
};

/// How many keys or features one tensor-core instruction contracts.
template <typename T>
inline constexpr int StepLength = 32 / sizeof(T);

/// The tensor cores truncate to TF32. This adds the mean truncation error, and
/// never a whole ulp, in one instruction where rounding takes three.
ATLAS_DEVICE u32 biasForTF32(float x) {
  return bitCast<u32>(x * (1.f + 0.72f / 2048));
}

/// One k step of P, as the A operand of P V. For TF32, positions t and t + 4 of
/// a step stand for the keys 2t and 2t + 1.
template <typename T, int Scores>
ATLAS_DEVICE Vec<u32, 4> packProbabilities(const float (&x)[Scores], int step) {
  Vec<u32, 4> a;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (is16BitFloat<T>)
      a[i] = roundPair<T>(x[8 * step + 2 * i], x[8 * step + 2 * i + 1]);
    else
      a[i] = biasForTF32(x[4 * step + i % 2 * 2 + i / 2]);
  }
  return a;
}

} // namespace atlas
