// Merges the partial results of split-KV attention, in which an item's keys are
// shared out among the Op::KeyWarps warps of a block and among Op::SplitKv
// blocks.
//
// Each of these parts ends with unnormalised rows of O, and their softmax
// maxima and sums. Parts in one block or one cluster are merged in shared
// memory, and others in global memory. Either way they are added in a fixed
// order, so that results are deterministic.
#pragma once

#include "attention_rows.cuh"
#include "hopper.cuh"

namespace atlas {

/// One part's result for one row.
template <typename Op>
struct PartialRow {
  static constexpr int Parts = Op::KeyWarps * Op::SplitKv;
  static constexpr int Vectors = Op::PaddedHeadDimV / 4;

  Vec<float, 4> columns[Vectors];
  /// The maximum and the sum.
  Vec<float, 4> state;

  /// Calls send(row, place, x) for each piece of a warp's results. `parts(row)`
  /// is the array of that row's parts.
  template <typename Find, typename Send>
  static ATLAS_DEVICE void scatter(const OnlineSoftmax<Op> &rows,
                                   const float (&out)[Op::PaddedHeadDimV / 2],
                                   int keyWarp, Find parts, Send send) {
    int part = blockIdx.x % Op::SplitKv * Op::KeyWarps + keyWarp;
    rows.forEachOutput(out, [&](int row, int column, Vec<float, 4> x,
                                float maximum, float sum) {
      send(row, &parts(row)[part].columns[column / 4], x);
      if (column == 0)
        send(row, &parts(row)[part].state, Vec<float, 4>{maximum, sum});
    });
  }

  /// Runs the epilogue on one vector of the sum of a row's parts.
  static ATLAS_DEVICE void add(const Op &op, int batch, int row, int vector,
                               const PartialRow *parts) {
    float maximum = -infinity<float>(), sum = 0.f;
#pragma unroll
    for (int part = 0; part < Parts; ++part)
      maximum = fmaxf(maximum, parts[part].state[0]);
    Vec<float, 4> total = {};
#pragma unroll
    for (int part = 0; part < Parts; ++part) {
      Vec<float, 2> state = load<2>(parts[part].state.lanes);
      Vec<float, 4> x = load<4>(parts[part].columns[vector].lanes);
      float factor = 1.f;
      if constexpr (Op::Softmax)
        factor =
            OnlineSoftmax<Op>::exponential(state[0] - softmaxShift(maximum));
      sum += factor * state[1];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        total[i] += factor * x[i];
    }
    finishColumns(op, batch, row, 4 * vector, total, sum);
  }
};

/// Block s of the cluster owns the tile's rows r with r % SplitKv == s. Their
/// parts arrive in its shared memory at Op::MergeOffset, followed by an
/// mbarrier that counts the bytes. Op::MergeRows bounds the rows of a tile.
template <typename Op>
class SharedMerge {
  using Row = PartialRow<Op>;

public:
  static ATLAS_DEVICE void prepare() {
    if (threadIdx.x == 0) {
      arrivals().initialize(1);
      publishBarriers();
    }
    __syncwarp();
    arriveCluster<true>();
    waitForCluster();
  }

  static ATLAS_DEVICE void finish(const Op &op, const WorkItem &item,
                                  const OnlineSoftmax<Op> &rows,
                                  const float (&out)[Op::PaddedHeadDimV / 2],
                                  int keyWarp) {
    Row::scatter(
        rows, out, keyWarp,
        [&](int row) { return slot(u32(row - item.row) / Op::SplitKv); },
        [&](int row, Vec<float, 4> *place, Vec<float, 4> x) {
          send(u32(row - item.row) % Op::SplitKv, place, x);
        });
    int split = blockIdx.x % Op::SplitKv;
    int owned =
        ceilDiv(min(op.rows() - item.row, Op::RowTile) - split, Op::SplitKv);
    receive(owned);
    constexpr int Threads = 2 * Op::RowTile * Op::KeyWarps;
    for (int i = threadIdx.x; i < owned * Row::Vectors; i += Threads)
      Row::add(op, item.batch,
               item.row + i / Row::Vectors * Op::SplitKv + split,
               i % Row::Vectors, slot(i / Row::Vectors));
  }

private:
  static ATLAS_DEVICE Row *slot(int index) {
    return reinterpret_cast<Row *>(sharedMemory() + Op::MergeOffset) +
           index * Row::Parts;
  }

  static ATLAS_DEVICE Barrier arrivals() {
    return {sharedAddress(slot(ceilDiv(Op::MergeRows, Op::SplitKv)))};
  }

  static ATLAS_DEVICE void send(u32 owner, Vec<float, 4> *place,
                                Vec<float, 4> x) {
    if constexpr (Op::SplitKv > 1)
      storeToBlock(owner, sharedAddress(place), x, arrivals());
    else
      store(place->lanes, x);
  }

  static ATLAS_DEVICE void receive(int owned) {
    if constexpr (Op::SplitKv > 1) {
      if (threadIdx.x == 0)
        arrivals().arriveExpecting(owned * Row::Parts * sizeof(Row));
      arrivals().wait(0);
    } else {
      __syncthreads();
    }
  }
};

/// Global memory for the parts of blocks that form no cluster.
struct MergeMemory {
  u8 *scratch;
  u32 *counters;
};

/// Every 16 rows have an atomic counter. The last warp to arrive merges them.
template <typename Op>
ATLAS_DEVICE void
mergeInGlobalMemory(const Op &op, const WorkItem &item,
                    const OnlineSoftmax<Op> &rows,
                    const float (&out)[Op::PaddedHeadDimV / 2], int keyWarp,
                    MergeMemory memory) {
  using Row = PartialRow<Op>;
  auto parts = [&](int row) {
    return reinterpret_cast<Row *>(memory.scratch) +
           (item.batch * op.rows() + row) * Row::Parts;
  };
  int first = item.row + threadIdx.x / 32 / Op::KeyWarps * 16;
  int count = min(op.rows() - first, 16), lane = threadIdx.x % 32;
  if (count <= 0)
    return;
  Row::scatter(rows, out, keyWarp, parts,
               [](int, Vec<float, 4> *place, Vec<float, 4> x) {
                 store(place->lanes, x);
               });
  __threadfence();
  __syncwarp();
  u32 *counter =
      memory.counters + item.batch * ceilDiv(op.rows(), 16) + first / 16;
  if (!__any_sync(~0u, lane == 0 && atomicInc(counter, Row::Parts - 1) ==
                                        Row::Parts - 1))
    return;
  __threadfence();
  __syncwarp();
#pragma unroll 2
  for (int i = lane; i < count * Row::Vectors; i += 32)
    Row::add(op, item.batch, first + i / Row::Vectors, i % Row::Vectors,
             parts(first + i / Row::Vectors));
}

/// Every thread calls this once, before its work.
template <typename Op>
ATLAS_DEVICE void prepareToMerge() {
  if constexpr (Op::Cluster)
    SharedMerge<Op>::prepare();
}

/// Runs the epilogue on the sum of all the parts' `out`.
template <typename Op>
ATLAS_DEVICE void finishWorkItem(const Op &op, const WorkItem &item,
                                 const OnlineSoftmax<Op> &rows,
                                 const float (&out)[Op::PaddedHeadDimV / 2],
                                 int keyWarp, MergeMemory memory) {
  if constexpr (PartialRow<Op>::Parts == 1)
    rows.finish(out);
  else if constexpr (Op::SplitKv == 1 || Op::Cluster)
    SharedMerge<Op>::finish(op, item, rows, out, keyWarp);
  else
    mergeInGlobalMemory(op, item, rows, out, keyWarp, memory);
}

} // namespace atlas
