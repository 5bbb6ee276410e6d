// Portable attention in fp32 without tensor cores, for any sizes.
//
// A block of 16 x 16 threads takes Op::RowTile rows, Op::ColumnTile columns of
// O (blockIdx.y says which) and 64 keys at a time. Thread (y, x) has the rows
// y + 16r. Of S it has the keys x + 16c, and of O a few neighbouring columns.
// An operand's hook returns a Vec of up to 4 elements.
#pragma once

#include "attention.cuh"

namespace atlas {

template <typename Op>
class SimtAttention {
  static constexpr int Side = 16, Threads = Side * Side;
  static constexpr int Rows = Op::RowTile / Side;
  static constexpr int Keys = Op::KeyTile / Side;
  static constexpr int Columns = Op::ColumnTile / Side;
  /// The step of both matmuls along their contracted axis.
  static constexpr int Step = 32;

  /// Floats, with rows padded against bank conflicts.
  template <int Tokens, int Features>
  struct alignas(16) Tile {
    float at[Tokens][Features + 4];
  };

public:
  struct Shared {
    Tile<Op::RowTile, Op::KeyTile> probabilities;
    union {
      struct {
        Tile<Op::RowTile, Step> queries;
        Tile<Op::KeyTile, Step> keys;
      } first;
      Tile<Step, Op::ColumnTile> values;
    };
  };

  ATLAS_DEVICE SimtAttention(const Op &op, Shared &shared)
      : op(op), shared(shared), item(findWorkItem(op, blockIdx.x, 0)) {}

  ATLAS_DEVICE void run() {
#pragma unroll
    for (float &value : maximum)
      value = -infinity<float>();
    for (int key = 0; key < item.tiles * Op::KeyTile; key += Op::KeyTile) {
      float scores[Rows][Keys] = {};
      for (int feature = 0; feature < op.headDim(); feature += Step)
        accumulateQK(scores, key, feature);
#pragma unroll
      for (int r = 0; r < Rows; ++r)
        softmax(scores[r], r, key);
      for (int step = 0; step < Op::KeyTile; step += Step)
        accumulatePV(key, step);
    }
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      float total = sum[r];
      if constexpr (Op::Softmax)
        total = acrossRow(total, [](float a, float b) { return a + b; });
      if (int row = item.row + y + Side * r; row < op.rows())
        finishColumns(op, item.batch, row, firstColumn + x * Columns, out[r],
                      total);
    }
  }

private:
  template <typename Combine>
  static ATLAS_DEVICE float acrossRow(float value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < Side; distance *= 2)
      value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
  }

  /// Fills a tile from (token, feature) on, with zeros outside the operand.
  template <Role R, int Tokens, int Features>
  ATLAS_DEVICE void fill(Tile<Tokens, Features> &tile, int token,
                         int feature) const {
    using Source = Operand<Op, R>;
    using Piece = decltype(toVec(Source::at(op, 0, 0, 0)));
    constexpr bool Transposed = Source::Transposed;
    constexpr int Width = sizeof(Piece) / sizeof(typename Op::Element);
    constexpr int Length = Transposed ? Tokens : Features;
#pragma unroll 4
    for (int i = threadIdx.x * Width; i < Tokens * Features;
         i += Threads * Width) {
      int t = Transposed ? i % Length : i / Length;
      int f = Transposed ? i / Length : i % Length;
      Piece piece = {};
      if (token + t < Source::tokens(op) && feature + f < Source::features(op))
        piece = toVec(Source::at(op, item.batch, token + t, feature + f));
#pragma unroll
      for (int lane = 0; lane < Width; ++lane)
        tile.at[Transposed ? t + lane : t][Transposed ? f : f + lane] =
            convert<float>(piece[lane]);
    }
  }

  ATLAS_DEVICE void accumulateQK(float (&scores)[Rows][Keys], int key,
                                 int feature) {
    fill<Role::Query>(shared.first.queries, item.row, feature);
    fill<Role::Key>(shared.first.keys, key, feature);
    __syncthreads();
#pragma unroll 2
    for (int f = 0; f < min(Step, op.headDim()); f += 4) {
#pragma unroll
      for (int c = 0; c < Keys; ++c) {
        Vec<float, 4> k = load<4>(&shared.first.keys.at[x + Side * c][f]);
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
          Vec<float, 4> q = load<4>(&shared.first.queries.at[y + Side * r][f]);
#pragma unroll
          for (int i = 0; i < 4; ++i)
            scores[r][c] +=
                Op::Distances ? (q[i] - k[i]) * (q[i] - k[i]) : q[i] * k[i];
        }
      }
    }
    __syncthreads();
  }

  ATLAS_DEVICE float score(float product, int row, int key) const {
    if (row >= op.rows() || key >= visibleKeys(op, item, row))
      return Op::Softmax ? -infinity<float>() : 0.f;
    if constexpr (Op::Scored)
      return op.score(item.batch, row, key, product,
                      op.fetchScore(item.batch, row, key));
    else
      return product * Op::Scale;
  }

  /// Stores this thread's r-th row of P, not yet normalised.
  ATLAS_DEVICE void softmax(float (&scores)[Keys], int r, int key) {
#pragma unroll
    for (int c = 0; c < Keys; ++c)
      scores[c] = score(scores[c], item.row + y + Side * r, key + x + Side * c);
    if constexpr (Op::Softmax)
      exponentiate(scores, r);
#pragma unroll
    for (int c = 0; c < Keys; ++c)
      shared.probabilities.at[y + Side * r][x + Side * c] = scores[c];
  }

  ATLAS_DEVICE void exponentiate(float (&scores)[Keys], int r) {
    float next = maximum[r];
#pragma unroll
    for (float score : scores)
      next = fmaxf(next, score);
    next = acrossRow(next, [](float a, float b) { return fmaxf(a, b); });
    float correction = expf(maximum[r] - softmaxShift(next));
    maximum[r] = next;
    sum[r] *= correction;
#pragma unroll
    for (int n = 0; n < Columns; ++n)
      out[r][n] *= correction;
#pragma unroll
    for (float &score : scores) {
      score = expf(score - softmaxShift(next));
      sum[r] += score;
    }
  }

  ATLAS_DEVICE void accumulatePV(int key, int step) {
    fill<Role::Value>(shared.values, key + step, firstColumn);
    __syncthreads();
    // Summing each step apart keeps a large total from absorbing small terms.
    Vec<float, Columns> part[Rows] = {};
#pragma unroll 2
    for (int j = 0; j < Step; j += 4) {
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        Vec<float, 4> w =
            load<4>(&shared.probabilities.at[y + Side * r][step + j]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          auto v = load<Columns>(&shared.values.at[j + i][x * Columns]);
#pragma unroll
          for (int n = 0; n < Columns; ++n)
            part[r][n] += w[i] * v[n];
        }
      }
    }
#pragma unroll
    for (int r = 0; r < Rows; ++r)
      out[r] = out[r] + part[r];
    __syncthreads();
  }

  const Op &op;
  Shared &shared;
  WorkItem item;
  int x = threadIdx.x % Side, y = threadIdx.x / Side;
  int firstColumn = blockIdx.y * Op::ColumnTile;
  float maximum[Rows];
  /// Of this thread's elements of P alone.
  float sum[Rows] = {};
  Vec<float, Columns> out[Rows] = {};
};

template <typename Op>
ATLAS_DEVICE void simtAttention(const Op &op) {
  __shared__ typename SimtAttention<Op>::Shared shared;
  releaseConsumers();
  waitForProducers();
  SimtAttention<Op>(op, shared).run();
}

} // namespace atlas
