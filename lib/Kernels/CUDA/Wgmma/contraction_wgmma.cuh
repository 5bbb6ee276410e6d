// A persistent, warp-specialised contraction: TMA feeds wgmma.
//
// One thread, the producer, fills a shared-memory pipeline. Each stage holds
// one step: some of k for both operands. Warp groups consume the stages. A
// block takes every gridDim-th tile. With ping-pong, two sets of consumers take
// its tiles in turn, so that one's epilogue overlaps the other's main loop. A
// cluster's blocks either take tiles above one another and load half of B each
// (multicast), or share one tile's k (split-K). A kernel may take several Ops
// with one pipeline and no ping-pong; their tiles go to the blocks as one list.
// Besides what contraction.cuh lists, Op has:
//
//   warpGroups             the warp groups that share a tile
//   registers              what a consumer asks setmaxnreg for; 0 for nothing
//   stages, pingPong, multicast, splitK, triangle
//   majorA, majorB         the operands' layouts
//   constantB              whether B may be loaded before the dependency wait
//   prefetchB              whether to bring the rest of it into L2 meanwhile
//   steps()                the number of steps that k takes
//   stepBytes              the bytes of k in each row of a stage
//   taps, halo             a stage has a tile of B for each tap. Each reads A
//                          from some rows further on, and the last from `halo`
//   sources                the tensors that A is read from, one after another
//   withBoxA(b, m, step, f)   calls f with a source and its Box, or its Pixels
//   boxB(b, n, step, tap)  a Box
//   bytesLoaded            what a stage's boxes hold
//   shiftM, shiftN         whether the last tiles shift back inside the matrix
//   stageBytes             the distance between stages
//   scratchOffset, barrierOffset    what follows the pipeline in shared memory
#pragma once

#include "contraction_wgmma_epilogue.cuh"

namespace atlas {

/// The generated Op with the kernel's tensor maps.
template <typename Op>
struct WithMaps : Op {
  const TensorMap *mapsA[Op::sources], *mapB, *mapOut, *mapMirror;

  ATLAS_DEVICE void prefetchMaps() const {
#pragma unroll
    for (const TensorMap *map : mapsA)
      prefetchTensorMap(*map);
    prefetchTensorMap(*mapB);
    if constexpr (Op::stagingBuffers > 0)
      prefetchTensorMap(*mapOut);
    if constexpr (Op::triangle)
      prefetchTensorMap(*mapMirror);
  }
};

/// A convolution whose rows of A include the padding after each row of pixels.
/// Of every paddedWidth() rows, the first width() have results.
template <typename Op>
struct WithHalo : Op {
  ATLAS_DEVICE int rows() const { return Op::paddedRows(); }

  ATLAS_DEVICE auto fetch(int b, int m, int n) const {
    return Op::fetch(b, nearestResult(m), n);
  }

  ATLAS_DEVICE void finish(int b, int m, int n, const auto &accumulators,
                           const typename Op::Fetched &fetched) const {
    if (columnOf(m) < Op::width())
      Op::finish(b, nearestResult(m), n, accumulators, fetched);
  }

private:
  ATLAS_DEVICE int columnOf(u32 m) const { return m % u32(Op::paddedWidth()); }

  ATLAS_DEVICE int nearestResult(u32 m) const {
    return m / u32(Op::paddedWidth()) * Op::width() +
           smaller(columnOf(m), Op::width() - 1);
  }
};

/// The arguments of loadPixels: the corner, and then the tap's offsets.
template <int Axes>
struct Pixels {
  int corner[Axes + 2];
  u16 offsets[Axes];

  template <typename... Indices>
  ATLAS_DEVICE Pixels(Indices... indices) {
    const int all[] = {int(indices)...};
#pragma unroll
    for (int i = 0; i < Axes + 2; ++i)
      corner[i] = all[i];
#pragma unroll
    for (int i = 0; i < Axes; ++i)
      offsets[i] = all[Axes + 2 + i];
  }
};

/// Numbers the tiles that reach the diagonal or below it, row by row.
template <typename Op>
struct TriangleOrder {
  int size;
  u32 down, perMatrix = 0, count;

  ATLAS_DEVICE u32 inRow(u32 row) const {
    return ceilDiv<u32>(smaller((row + 1) * Op::tileM, size), Op::tileN);
  }

  ATLAS_DEVICE explicit TriangleOrder(const Op &op)
      : size(op.rows()), down(ceilDiv<u32>(size, Op::tileM)) {
#pragma unroll
    for (u32 row = 0; row < down; ++row)
      perMatrix += inRow(row);
    count = op.batches() * perMatrix;
  }

  ATLAS_DEVICE Tile operator[](u32 index) const {
    u32 row = 0, column = index % perMatrix, before = 0;
    // The size is a constant, and so is where each row starts.
#pragma unroll
    for (u32 next = 1; next < down; ++next) {
      before += inRow(next - 1);
      if (index % perMatrix >= before) {
        row = next;
        column = index % perMatrix - before;
      }
    }
    return {int(index / perMatrix), int(row * Op::tileM),
            int(column * Op::tileN)};
  }
};

template <typename Op>
ATLAS_DEVICE auto orderTiles(const Op &op) {
  if constexpr (Op::triangle)
    return TriangleOrder<Op>(op);
  else
    return TileOrder<Op, Op::tileM * Op::multicast>(op);
}

/// What the producer and the consumers agree on.
template <typename Op>
struct Pipeline {
  /// An MN-major tile is made of panels of 64 rows.
  static constexpr int panelBytes = 64 * 128;
  static constexpr int cluster = Op::multicast * Op::splitK;
  static constexpr int consumerSets = Op::pingPong ? 2 : 1;
  static constexpr int consumerWarps = 4 * Op::warpGroups * consumerSets;

  const Op &op;
  u32 base = sharedAddress(sharedMemory());
  Barrier full{base + Op::barrierOffset};
  Barrier empty = full[Op::stages];
  Barrier partsArrived = empty[Op::stages];
  u32 rank = cluster > 1 ? clusterRank() : 0;
  u32 firstTile = blockIdx.x / cluster, tileStride = gridDim.x / cluster;
  decltype(orderTiles(op)) order = orderTiles(op);
  int firstStep, steps;

  /// `tilesBefore` belong to the kernel's earlier Ops.
  ATLAS_DEVICE explicit Pipeline(const Op &op, u32 tilesBefore = 0) : op(op) {
    if (tilesBefore > 0)
      firstTile =
          (firstTile + tileStride - tilesBefore % tileStride) % tileStride;
    u32 part = Op::splitK > 1 ? rank : 0;
    firstStep = part * op.steps() / Op::splitK;
    steps = (part + 1) * op.steps() / Op::splitK - firstStep;
  }

  /// TMA's out-of-bounds fill is several times slower than its loads. So a tile
  /// that would overhang the matrix shifts back, and recomputes some of its
  /// neighbour's results.
  ATLAS_DEVICE Tile tile(u32 index) const {
    Tile result = order[index];
    if constexpr (Op::multicast > 1)
      result.m += rank * Op::tileM;
    if constexpr (Op::shiftM)
      result.m = smaller(result.m, max(int(op.rows()) - Op::tileM, 0));
    if constexpr (Op::shiftN)
      result.n = smaller(result.n, max(int(op.columns()) - Op::tileN, 0));
    return result;
  }

  ATLAS_DEVICE u32 tileA(u32 stage) const {
    return base + stage * Op::stageBytes;
  }
  /// B's tiles end the stage.
  ATLAS_DEVICE u32 tileB(u32 stage, int tap) const {
    return tileA(stage) +
           (Op::stageBytes - (Op::taps - tap) * Op::tileN * Op::stepBytes);
  }

  ATLAS_DEVICE void initializeBarriers() const {
    for (int stage = 0; stage < Op::stages; ++stage) {
      full[stage].initialize(1);
      empty[stage].initialize(4 * Op::warpGroups * Op::multicast);
    }
    if constexpr (Op::splitK > 1) {
      partsArrived.initialize(1);
      partsArrived.arriveExpecting(SplitKReduction<Op>::bytes);
    }
    publishBarriers();
  }
};

template <typename Op>
class Producer {
  using Pipe = Pipeline<Op>;
  /// The rows of B that this block loads, and those in one box.
  static constexpr int shareB = Op::tileN / Op::multicast;
  static constexpr int boxRowsB = Op::majorB == Major::K ? shareB : 64;
  static constexpr int boxRowsA = Op::majorA == Major::K ? Op::tileM : 64;

  const Op &op;
  const Pipe &pipe;
  PipelineState<Op::stages> &position;

  /// Loads a box of one of A's sources.
  struct CopyA {
    const Op &op;
    u32 to;
    Barrier full;

    template <int Rank>
    ATLAS_DEVICE void operator()(int source, const Box<Rank> &box) const {
      loadBox(to, *op.mapsA[source], full, box.at);
    }

    template <int Axes>
    ATLAS_DEVICE void operator()(int source, const Pixels<Axes> &pixels) const {
      loadPixels(to, *op.mapsA[source], full, pixels.corner, pixels.offsets);
    }
  };

  ATLAS_DEVICE void loadA(Tile tile, int step, u32 stage) const {
#pragma unroll
    for (int row = 0; row < Op::tileM; row += boxRowsA)
      op.withBoxA(
          tile.b, tile.m + row, pipe.firstStep + step,
          CopyA{op, pipe.tileA(stage) + row * Op::stepBytes, pipe.full[stage]});
  }

  /// Opens the stage: it announces the bytes of both operands.
  ATLAS_DEVICE void loadB(Tile tile, int step, u32 stage) const {
    pipe.full[stage].arriveExpecting(Op::bytesLoaded);
#pragma unroll
    for (int tap = 0; tap < Op::taps; ++tap)
#pragma unroll
      for (int i = 0; i < shareB; i += boxRowsB) {
        int row = (Op::multicast > 1 ? pipe.rank * shareB : 0) + i;
        auto box = op.boxB(tile.b, tile.n + row, pipe.firstStep + step, tap);
        u32 to = pipe.tileB(stage, tap) + row * Op::stepBytes;
        if constexpr (Op::multicast > 1)
          multicastBox(to, *op.mapB, pipe.full[stage], (1 << Op::multicast) - 1,
                       box.at);
        else
          loadBox(to, *op.mapB, pipe.full[stage], box.at);
      }
  }

  /// The blocks that need the same B take turns.
  ATLAS_DEVICE void prefetchB(Tile tile, int from) const {
#pragma unroll 1
    for (int step = from + tile.m / Op::tileM; step < pipe.steps;
         step += pipe.order.down)
#pragma unroll
      for (int tap = 0; tap < Op::taps; ++tap)
#pragma unroll
        for (int row = 0; row < Op::tileN; row += boxRowsB)
          prefetchBox(
              *op.mapB,
              op.boxB(tile.b, tile.n + row, pipe.firstStep + step, tap).at);
  }

  /// Fills the pipeline for the first tile, with a constant B ahead of the
  /// wait. Returns the number of steps loaded.
  ATLAS_DEVICE int start() const {
    if (!Op::constantB || pipe.firstTile >= pipe.order.count) {
      waitForProducers();
      return 0;
    }
    Tile tile = pipe.tile(pipe.firstTile);
    int early = smaller(Op::stages, pipe.steps);
#pragma unroll 1
    for (int step = 0; step < early; ++step)
      loadB(tile, step, step);
    if constexpr (Op::prefetchB)
      prefetchB(tile, early);
    waitForProducers();
#pragma unroll 1
    for (int step = 0; step < early; ++step)
      loadA(tile, step, step);
    return early;
  }

public:
  ATLAS_DEVICE Producer(const Pipe &pipe, PipelineState<Op::stages> &position)
      : op(pipe.op), pipe(pipe), position(position) {}

  ATLAS_DEVICE void run() const {
    int step = start();
    position.advance(step);
    for (u32 index = pipe.firstTile; index < pipe.order.count;
         index += pipe.tileStride, step = 0) {
      Tile tile = pipe.tile(index);
#pragma unroll 1
      for (; step < pipe.steps; ++step, position.advance()) {
        pipe.empty[position.stage].wait(position.parity ^ 1);
        loadB(tile, step, position.stage);
        loadA(tile, step, position.stage);
      }
    }
  }

  /// With multicast, a block must not exit before its peer's last mbarrier
  /// arrivals have reached it.
  ATLAS_DEVICE void linger() const {
    if constexpr (Op::multicast > 1)
#pragma unroll 1
      for (int i = 0; i < Op::stages; ++i, position.advance())
        pipe.empty[position.stage].wait(position.parity ^ 1);
  }
};

template <typename Op>
class Consumer {
  using Pipe = Pipeline<Op>;
  using Acc = Accumulators<Op>;

  const Op &op;
  const Pipe &pipe;
  PipelineState<Op::stages> &position;
  int warpGroup = warpIndex() / 4;
  int set = Op::pingPong ? warpGroup / Op::warpGroups : 0;
  int group = warpGroup % Op::warpGroups;

  /// The operand at `address`, `slice` times 32 bytes along k.
  template <Major Layout>
  static ATLAS_DEVICE MatrixDescriptor describe(u32 address, int slice) {
    if constexpr (Layout == Major::K)
      return describeKMajor<Op::stepBytes>(address) + slice * 32;
    else
      return describeMNMajor<128>(address, Pipe::panelBytes) + slice * 16 * 128;
  }

  /// A swizzle depends on the address alone, so a tap may start at any row.
  ATLAS_DEVICE void multiply(Acc &acc, bool accumulate) {
    constexpr int dilation = Op::taps > 1 ? Op::halo / (Op::taps - 1) : 0;
    u32 a = pipe.tileA(position.stage) + group * Acc::rows * Op::stepBytes;
    u32 b = pipe.tileB(position.stage, 0);
    pipe.full[position.stage].wait(position.parity);
    beginWgmma();
#pragma unroll
    for (int tap = 0; tap < Op::taps; ++tap)
#pragma unroll
      for (int slice = 0; slice < Op::stepBytes / 32; ++slice)
#pragma unroll
        for (int i = 0; i < Acc::blocks; ++i)
          wgmma<typename Op::Element, Op::majorA, Op::majorB>(
              acc.values[i],
              describe<Op::majorA>(a, slice) +
                  (i * 64 + tap * dilation) * Op::stepBytes,
              describe<Op::majorB>(b, slice) + tap * Op::tileN * Op::stepBytes,
              accumulate || tap > 0 || slice > 0);
    commitWgmma();
  }

  ATLAS_DEVICE void release(u32 stage) const {
    u32 lane = threadIdx.x % 32;
    if (lane >= Op::multicast)
      return;
    if constexpr (Op::multicast > 1)
      pipe.empty[stage].arriveInBlock(lane);
    else
      pipe.empty[stage].arrive();
  }

  /// Computes the accumulators of the tile with this index, when its turn has
  /// come.
  ATLAS_DEVICE void accumulate(Acc &acc, u32 index) {
    constexpr int bothSets = 2 * 128 * Op::warpGroups;
    if (Op::pingPong && index != pipe.firstTile)
      syncThreads(turnBarrier + set, bothSets);
    u32 previous = 0;
#pragma unroll 1
    for (int step = 0; step < pipe.steps; ++step, position.advance()) {
      multiply(acc, step > 0);
      waitForWgmma<1>();
      if (step > 0)
        release(previous);
      previous = position.stage;
    }
    if (Op::pingPong && index + pipe.tileStride < pipe.order.count)
      arriveThreads(turnBarrier + (set ^ 1), bothSets);
    waitForWgmma<0>();
    release(previous);
#pragma unroll
    for (int i = 0; i < Acc::blocks; ++i)
      pinRegisters(acc.values[i]);
  }

public:
  ATLAS_DEVICE Consumer(const Pipe &pipe, PipelineState<Op::stages> &position)
      : op(pipe.op), pipe(pipe), position(position) {}

  ATLAS_DEVICE void run() {
    waitForProducers();
    StagingBuffers<Op> staging(warpGroup);
    position.advance(set * pipe.steps);
    for (u32 index = pipe.firstTile + set * pipe.tileStride;
         index < pipe.order.count;
         index += Pipe::consumerSets * pipe.tileStride) {
      Tile tile = pipe.tile(index);
      tile.m += group * Acc::rows;
      if constexpr (Op::splitK > 1)
        tile.n += pipe.rank * (Op::tileN / Op::splitK);
      RegisterEpilogue<Op> epilogue(op, tile);
      Acc acc;
      accumulate(acc, index);
      if constexpr (Op::splitK > 1) {
        epilogue.finish(
            SplitKReduction<Op>(pipe.rank, pipe.partsArrived).add(acc),
            staging);
        break; // Each tile has a cluster of its own.
      } else {
        epilogue.finish(acc, staging);
      }
      if constexpr (Op::pingPong)
        position.advance(pipe.steps);
    }
    staging.drain();
  }
};

/// Runs a Producer or a Consumer on each Op in turn.
template <template <typename> class Role, typename Op, typename... More>
ATLAS_DEVICE void runOnEach(PipelineState<Op::stages> &position,
                            u32 tilesBefore, const Op &op,
                            const More &...more) {
  Pipeline<Op> pipe(op, tilesBefore);
  Role<Op>(pipe, position).run();
  if constexpr (sizeof...(More) > 0)
    runOnEach<Role>(position, tilesBefore + pipe.order.count, more...);
}

/// The consumers come first in the block; then the producer's warp, or its
/// whole warp group where setmaxnreg moves registers.
template <typename Op, typename... More>
ATLAS_DEVICE void contractWithWgmma(const Op &op, const More &...more) {
  using Pipe = Pipeline<Op>;
  Pipe pipe(op);
  int warp = warpIndex();
  releaseConsumers();
  if (warp == Pipe::consumerWarps && electLane()) {
    op.prefetchMaps();
    (more.prefetchMaps(), ...);
    pipe.initializeBarriers();
  }
  __syncthreads();
  if constexpr (Pipe::cluster > 1)
    arriveCluster</*Relaxed=*/true>();
  if constexpr (Op::multicast > 1)
    waitForCluster();

  PipelineState<Op::stages> position;
  if (warp >= Pipe::consumerWarps) {
    if constexpr (Op::registers > 0)
      shrinkRegisters<Pipe::consumerWarps == 8 ? 40 : 32>();
    if (warp == Pipe::consumerWarps && electLane()) {
      runOnEach<Producer>(position, 0, op, more...);
      Producer<Op>(pipe, position).linger();
    }
  } else {
    if constexpr (Op::registers > 0)
      growRegisters<Op::registers>();
    runOnEach<Consumer>(position, 0, op, more...);
  }
}

} // namespace atlas
