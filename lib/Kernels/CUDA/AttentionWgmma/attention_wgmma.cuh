// Warp-specialised attention on TMA and `wgmma`, as in FlashAttention-3.
//
// A block has Op::RowTile / 64 consumer warp groups, and one producer thread
// that runs ahead of them, filling shared-memory pipelines of Q, K and V tiles.
// Persistent blocks loop over work items, so that the next item's loads overlap
// this one's epilogue.
//
// The matmuls and the softmax take about equally long, and two options overlap
// them. With Op::Overlap, a warp group computes the softmax of tile t while its
// P V of tile t - 1 is in flight. With Op::PingPong, named barriers make the
// warp groups issue their matmuls in rotation, so that one's softmax runs
// during another's matmuls.
//
// Each operand has a tensor map of three dimensions: its matrix's two, and an
// offset in steps of 16 bytes. The operand's hook returns the last coordinate.
#pragma once

#include "attention_merge.cuh"
#include "wgmma.cuh"

namespace atlas {

/// One operand's shared-memory pipeline. A tile is a row of panels with a
/// 128-byte swizzle, each of which holds 64 elements along the contiguous
/// dimension.
template <typename Op, Role R>
class TilePipeline {
  using Source = Operand<Op, R>;
  static constexpr int Tokens = R == Role::Query ? Op::RowTile : Op::KeyTile;
  static constexpr int Features =
      R == Role::Value ? Op::PaddedHeadDimV : Op::PaddedHeadDim;
  static constexpr int Stages = R == Role::Query ? Op::QueryStages : Op::Stages;
  static constexpr int Panels =
      ceilDiv(Source::Transposed ? Tokens : Features, 64);
  static constexpr int PanelBytes =
      (Source::Transposed ? Features : Tokens) * 128;
  static constexpr int TileBytes = Panels * PanelBytes;
  static constexpr int Offset = R == Role::Query ? 0
                                : R == Role::Key ? Op::KeyOffset
                                                 : Op::ValueOffset;
  static_assert(Offset + Stages * TileBytes <= (R == Role::Query ? Op::KeyOffset
                                                : R == Role::Key
                                                    ? Op::ValueOffset
                                                    : Op::BarrierOffset));

public:
  /// Queries and keys are contracted along their features, values along their
  /// tokens.
  static constexpr Major Layout =
      (R == Role::Value) == Source::Transposed ? Major::K : Major::MN;

  static ATLAS_DEVICE void initialize() {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      full()[stage].initialize(1);
      empty()[stage].initialize(Op::RowTile / 16);
    }
  }

  /// The producer's side: fills the next stage, once it is free.
  ATLAS_DEVICE void fill(const Op &op, const TensorMap &map, int batch,
                         int token) {
    int origin = Source::at(op, batch, 0, 0);
    empty()[at.stage].wait(at.parity ^ 1);
    full()[at.stage].arriveExpecting(TileBytes);
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      loadBox(tile() + panel * PanelBytes, map, full()[at.stage],
              {(Source::Transposed ? token : 0) + 64 * panel,
               Source::Transposed ? 0 : token, origin});
    at.advance();
  }

  /// Waits for the oldest tile that is not released, or for the one after it.
  ATLAS_DEVICE void wait(bool next = false) const {
    PipelineState<Stages> position = at;
    if (next)
      position.advance();
    full()[position.stage].wait(position.parity);
  }

  /// Every consumer warp calls this when its `wgmma`s have read the tile.
  ATLAS_DEVICE void release() {
    if (threadIdx.x % 32 == 0)
      empty()[at.stage].arrive();
    at.advance();
  }

  /// The descriptor of one k step of the tile; for Q, of one warp group's rows.
  ATLAS_DEVICE MatrixDescriptor describe(int step, int group = 0) const {
    if constexpr (Layout == Major::K)
      return describeKMajor<128>(tile() + group * 64 * 128) +
             (step / 4 * PanelBytes + step % 4 * 32);
    else
      return describeMNMajor<128>(tile() + group * PanelBytes, PanelBytes) +
             step * 16 * 128;
  }

private:
  static ATLAS_DEVICE Barrier full() {
    return Barrier{sharedAddress(sharedMemory()) +
                   Op::BarrierOffset}[int(R) * 2 * Op::Stages];
  }

  static ATLAS_DEVICE Barrier empty() { return full()[Stages]; }

  ATLAS_DEVICE u32 tile() const {
    return sharedAddress(sharedMemory()) + Offset + at.stage * TileBytes;
  }

  PipelineState<Stages> at;
};

/// Calls `visit` on this block's work items. Odd waves assign them to the
/// blocks in reverse, which balances items that are sorted by cost.
template <typename Op, typename Visit>
ATLAS_DEVICE void forEachWorkItem(const Op &op, Visit visit) {
  if constexpr (Op::Persistent) {
    u32 place = blockIdx.x, count = countWorkItems(op);
#pragma unroll 1
    for (u32 first = 0; first + place < count; first += gridDim.x) {
      visit(findWorkItem(op, first + place, 0));
      place = gridDim.x - 1 - place;
    }
  } else {
    visit(findWorkItem(op, blockIdx.x / Op::SplitKv, blockIdx.x % Op::SplitKv));
  }
}

template <typename Op>
class AttentionConsumer {
  using T = typename Op::Element;
  using Rows = OnlineSoftmax<Op>;
  static constexpr int Groups = Op::RowTile / 64;

public:
  ATLAS_DEVICE AttentionConsumer(const Op &op, int warp) : op(op), warp(warp) {
    if (warp / 4 == Groups - 1)
      signalPingPong();
  }

  ATLAS_DEVICE void run(const WorkItem &item, MergeMemory memory) {
    Rows rows(op, item, item.row + 16 * warp);
    rows.fetchKeyMask(item.key);
#pragma unroll
    for (float &x : out)
      x = 0.f;
    queries.wait();
    if constexpr (Op::Overlap)
      runOverlapped(rows, item);
    else
      runInOrder(rows, item);
    finishWorkItem(op, item, rows, out, 0, memory);
  }

private:
  ATLAS_DEVICE void runInOrder(Rows &rows, const WorkItem &item) {
#pragma unroll 1
    for (int tile = 0; tile < item.tiles; ++tile) {
      keys.wait();
      waitForPingPong();
      issueQK();
      signalPingPong();
      int key = item.key + tile * Op::KeyTile;
      softmax<0>(rows, key, rows.fetchScoreInputs(key));
      rows.rescale(out);
      pack();
      values.wait();
      issuePV();
      waitForPV();
    }
    queries.release();
  }

  ATLAS_DEVICE void runOverlapped(Rows &rows, const WorkItem &item) {
    keys.wait();
    issueQK();
    softmax<0>(rows, item.key, rows.fetchScoreInputs(item.key));
    // Where there are registers to spare, the score function's loads for a tile
    // are issued as soon as the last tile's are used. Later, they would stall
    // the matmuls.
    ScoreInputs<Op> inputs;
    int last = item.key + (item.tiles - 1) * Op::KeyTile;
    if constexpr (Groups == 2)
      inputs = rows.fetchScoreInputs(min(item.key + Op::KeyTile, last));
    pack();
    values.wait();
#pragma unroll 1
    for (int tile = 1; tile < item.tiles; ++tile) {
      int key = item.key + tile * Op::KeyTile;
      keys.wait();
      waitForPingPong();
      issueQK();
      issuePV();
      signalPingPong();
      if constexpr (Groups != 2)
        inputs = rows.fetchScoreInputs(key);
      softmax<1>(rows, key, inputs);
      if constexpr (Groups == 2)
        inputs = rows.fetchScoreInputs(min(key + Op::KeyTile, last));
      // This spin loop also keeps ptxas from hoisting the next wait over the
      // softmax.
      values.wait(/*next=*/true);
      waitForPV();
      rows.rescale(out);
      pack();
    }
    queries.release();
    issuePV();
    waitForPV();
  }

  ATLAS_DEVICE void issueQK() {
    beginWgmma();
#pragma unroll
    for (int step = 0; step < Op::PaddedHeadDim / 16; ++step)
      wgmma<T, decltype(queries)::Layout, decltype(keys)::Layout>(
          scores, queries.describe(step, warp / 4), keys.describe(step),
          step > 0);
    commitWgmma();
  }

  /// `Pending` groups of `wgmma` were committed after Q K^T.
  template <int Pending>
  ATLAS_DEVICE void softmax(Rows &rows, int key,
                            const ScoreInputs<Op> &inputs) {
    waitForWgmma<Pending>();
    pinRegisters(scores);
    keys.release();
    rows.softmax(scores, key, inputs);
    pinRegisters(scores);
  }

  ATLAS_DEVICE void pack() {
#pragma unroll
    for (int step = 0; step < Op::KeyTile / 16; ++step)
      probabilities[step] = packProbabilities<T>(scores, step);
  }

  ATLAS_DEVICE void issuePV() {
    pinRegisters(out);
    beginWgmma();
#pragma unroll
    for (int step = 0; step < Op::KeyTile / 16; ++step)
      wgmma<T, decltype(values)::Layout>(out, probabilities[step],
                                         values.describe(step), true);
    commitWgmma();
  }

  ATLAS_DEVICE void waitForPV() {
    waitForWgmma<0>();
    pinRegisters(out);
    values.release();
  }

  ATLAS_DEVICE void waitForPingPong() const {
    if constexpr (Op::PingPong)
      syncThreads(1 + warp / 4, 256);
  }

  ATLAS_DEVICE void signalPingPong() const {
    if constexpr (Op::PingPong)
      arriveThreads(1 + (warp / 4 + 1) % Groups, 256);
  }

  const Op &op;
  int warp;
  TilePipeline<Op, Role::Query> queries;
  TilePipeline<Op, Role::Key> keys;
  TilePipeline<Op, Role::Value> values;
  float scores[Rows::Scores];
  Vec<u32, 4> probabilities[Op::KeyTile / 16];
  float out[Rows::Outputs];
};

template <typename Op>
ATLAS_DEVICE void produceTiles(const Op &op, const TensorMap &queryMap,
                               const TensorMap &keyMap,
                               const TensorMap &valueMap) {
  TilePipeline<Op, Role::Query> queries;
  TilePipeline<Op, Role::Key> keys;
  TilePipeline<Op, Role::Value> values;
  forEachWorkItem(op, [&](const WorkItem &item) {
    keys.fill(op, keyMap, item.batch, item.key);
    queries.fill(op, queryMap, item.batch, item.row);
    values.fill(op, valueMap, item.batch, item.key);
#pragma unroll 1
    for (int tile = 1; tile < item.tiles; ++tile) {
      keys.fill(op, keyMap, item.batch, item.key + tile * Op::KeyTile);
      values.fill(op, valueMap, item.batch, item.key + tile * Op::KeyTile);
    }
  });
}

/// If Op::ConsumerRegisters is not 0, the producer has a whole warp group,
/// which gives its registers to the consumers; else it has one warp.
template <typename Op>
ATLAS_DEVICE void
wgmmaAttention(const Op &op, const TensorMap &queryMap, const TensorMap &keyMap,
               const TensorMap &valueMap, MergeMemory memory = {}) {
  constexpr int ConsumerWarps = Op::RowTile / 16;
  int warp = warpIndex();
  if (warp == ConsumerWarps && electLane()) {
    prefetchTensorMap(queryMap);
    prefetchTensorMap(keyMap);
    prefetchTensorMap(valueMap);
    TilePipeline<Op, Role::Query>::initialize();
    TilePipeline<Op, Role::Key>::initialize();
    TilePipeline<Op, Role::Value>::initialize();
    publishBarriers();
  }
  __syncthreads();
  prepareToMerge<Op>();
  releaseConsumers();

  if (warp >= ConsumerWarps) {
    if constexpr (Op::ConsumerRegisters != 0)
      shrinkRegisters<24>();
    waitForProducers();
    if (warp == ConsumerWarps && electLane())
      produceTiles(op, queryMap, keyMap, valueMap);
  } else {
    if constexpr (Op::ConsumerRegisters != 0)
      growRegisters<Op::ConsumerRegisters>();
    AttentionConsumer<Op> consumer(op, warp);
    waitForProducers();
    forEachWorkItem(op,
                    [&](const WorkItem &item) { consumer.run(item, memory); });
  }
}

} // namespace atlas
