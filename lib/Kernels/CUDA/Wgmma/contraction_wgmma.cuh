// The contraction on sm_90a: the copy engine feeds wgmma.
//
// One thread, the producer, fills a ring of stages, each with 128 bytes of k
// for both operands. Teams of warp groups consume them. A block is persistent
// and takes every gridDim-th tile. With two teams, they take its tiles in turn,
// so that one's epilogue runs under the other's products. A cluster's blocks
// either take tiles above one another and load half of B each (multicast), or
// share out one tile's k (splits). A kernel may take several Ops with the same
// ring and one team; their tiles are dealt to the blocks as one list. Besides
// what contraction.cuh lists, Op has:
//
//   teams, groups          the teams, and the warp groups that share a tile
//   registers              what a consumer asks for; 0 to keep what it has
//   stages, multicast, splits, triangle
//   majorA, majorB         the operands' layouts
//   constantB              whether B may be read early
//   prefetchB              whether to bring the rest of it into L2 meanwhile
//   steps()                the number of stages that k fills
//   sources                the tensors that A is read from, one after another
//   withBoxA(b, m, step, f)   calls f with a source and its Box, or its Pixels
//   boxB(b, n, step)       a Box
//   bytesLoaded            what a stage's boxes hold
//   retreatM, retreatN     whether the last tiles move back inside the matrix
//   scratchOffset, barrierOffset    what follows the ring in shared memory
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
    if constexpr (Op::slabs > 0)
      prefetchTensorMap(*mapOut);
    if constexpr (Op::triangle)
      prefetchTensorMap(*mapMirror);
  }
};

/// The arguments of loadPixels.
struct Pixels {
  Box<4> corner;
  u16 dw, dh;

  ATLAS_DEVICE Pixels(int c, int w, int h, int n, int dw, int dh)
      : corner(c, w, h, n), dw(dw), dh(dh) {}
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
  /// An MN-major tile is made of panels of 64 lines.
  static constexpr int panelBytes = 64 * 128;
  static constexpr int cluster = Op::multicast * Op::splits;
  static constexpr int consumerWarps = 4 * Op::groups * Op::teams;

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
    u32 part = Op::splits > 1 ? rank : 0;
    firstStep = part * op.steps() / Op::splits;
    steps = (part + 1) * op.steps() / Op::splits - firstStep;
  }

  /// The copy engine takes several times longer to fill a line with zeros than
  /// to load one. So a tile that would hang over the edge moves back, and
  /// repeats some of its neighbour's results.
  ATLAS_DEVICE Tile tile(u32 index) const {
    Tile result = order[index];
    if constexpr (Op::multicast > 1)
      result.m += rank * Op::tileM;
    if constexpr (Op::retreatM)
      result.m = smaller(result.m, max(int(op.rows()) - Op::tileM, 0));
    if constexpr (Op::retreatN)
      result.n = smaller(result.n, max(int(op.columns()) - Op::tileN, 0));
    return result;
  }

  ATLAS_DEVICE u32 tileA(u32 stage) const {
    return base + stage * (Op::tileM + Op::tileN) * 128;
  }
  ATLAS_DEVICE u32 tileB(u32 stage) const {
    return tileA(stage) + Op::tileM * 128;
  }

  ATLAS_DEVICE void initializeBarriers() const {
    for (int stage = 0; stage < Op::stages; ++stage) {
      full[stage].initialize(1);
      empty[stage].initialize(4 * Op::groups * Op::multicast);
    }
    if constexpr (Op::splits > 1) {
      partsArrived.initialize(1);
      partsArrived.arriveExpecting(SplitExchange<Op>::bytes);
    }
    publishBarriers();
  }
};

template <typename Op>
class Producer {
  using Pipe = Pipeline<Op>;
  /// The lines of B that this block loads, and those in one box.
  static constexpr int shareB = Op::tileN / Op::multicast;
  static constexpr int boxLinesB = Op::majorB == Major::K ? shareB : 64;
  static constexpr int boxLinesA = Op::majorA == Major::K ? Op::tileM : 64;

  const Op &op;
  const Pipe &pipe;
  RingPosition<Op::stages> &ring;

  /// Loads a box of one of A's sources.
  struct CopyA {
    const Op &op;
    u32 to;
    Barrier full;

    template <int Rank>
    ATLAS_DEVICE void operator()(int source, const Box<Rank> &box) const {
      loadBox(to, *op.mapsA[source], full, box.at);
    }

    ATLAS_DEVICE void operator()(int source, const Pixels &pixels) const {
      loadPixels(to, *op.mapsA[source], full, pixels.corner.at, pixels.dw,
                 pixels.dh);
    }
  };

  ATLAS_DEVICE void loadA(Tile tile, int step, u32 stage) const {
#pragma unroll
    for (int line = 0; line < Op::tileM; line += boxLinesA)
      op.withBoxA(tile.b, tile.m + line, pipe.firstStep + step,
                  CopyA{op, pipe.tileA(stage) + line * 128, pipe.full[stage]});
  }

  /// Opens the stage: it announces the bytes of both operands.
  ATLAS_DEVICE void loadB(Tile tile, int step, u32 stage) const {
    pipe.full[stage].arriveExpecting(Op::bytesLoaded);
#pragma unroll
    for (int i = 0; i < shareB; i += boxLinesB) {
      int line = (Op::multicast > 1 ? pipe.rank * shareB : 0) + i;
      auto box = op.boxB(tile.b, tile.n + line, pipe.firstStep + step);
      u32 to = pipe.tileB(stage) + line * 128;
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
      for (int line = 0; line < Op::tileN; line += boxLinesB)
        prefetchBox(*op.mapB,
                    op.boxB(tile.b, tile.n + line, pipe.firstStep + step).at);
  }

  /// Fills the ring for the first tile, with a constant B ahead of the wait.
  /// Returns the number of steps loaded.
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
  ATLAS_DEVICE Producer(const Pipe &pipe, RingPosition<Op::stages> &ring)
      : op(pipe.op), pipe(pipe), ring(ring) {}

  ATLAS_DEVICE void run() const {
    int step = start();
    ring.advance(step);
    for (u32 index = pipe.firstTile; index < pipe.order.count;
         index += pipe.tileStride, step = 0) {
      Tile tile = pipe.tile(index);
#pragma unroll 1
      for (; step < pipe.steps; ++step, ring.advance()) {
        pipe.empty[ring.stage].wait(ring.parity ^ 1);
        loadB(tile, step, ring.stage);
        loadA(tile, step, ring.stage);
      }
    }
  }

  /// The block must outlive the arrivals that its neighbour sends it.
  ATLAS_DEVICE void linger() const {
    if constexpr (Op::multicast > 1)
#pragma unroll 1
      for (int i = 0; i < Op::stages; ++i, ring.advance())
        pipe.empty[ring.stage].wait(ring.parity ^ 1);
  }
};

template <typename Op>
class Consumer {
  using Pipe = Pipeline<Op>;
  using Sums = GroupSums<Op>;

  const Op &op;
  const Pipe &pipe;
  RingPosition<Op::stages> &ring;
  int warpGroup = warpIndex() / 4;
  int team = Op::teams > 1 ? warpGroup / Op::groups : 0;
  int group = warpGroup % Op::groups;

  /// The operand at `address`, `slice` times 32 bytes along k.
  template <Major Layout>
  static ATLAS_DEVICE MatrixDescriptor describe(u32 address, int slice) {
    if constexpr (Layout == Major::K)
      return describeKMajor<128>(address) + slice * 32;
    else
      return describeMNMajor<128>(address, Pipe::panelBytes) + slice * 16 * 128;
  }

  ATLAS_DEVICE void multiply(Sums &sums, bool accumulate) {
    u32 a = pipe.tileA(ring.stage) + group * Sums::rows * 128;
    u32 b = pipe.tileB(ring.stage);
    pipe.full[ring.stage].wait(ring.parity);
    beginWgmma();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice)
#pragma unroll
      for (int i = 0; i < Sums::blocks; ++i)
        wgmma<typename Op::Element, Op::majorA, Op::majorB>(
            sums.values[i],
            describe<Op::majorA>(a, slice) + i * Pipe::panelBytes,
            describe<Op::majorB>(b, slice), accumulate || slice > 0);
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

  /// Computes the sums of the tile with this index, when its turn has come.
  ATLAS_DEVICE void accumulate(Sums &sums, u32 index) {
    constexpr int bothTeams = 2 * 128 * Op::groups;
    if (Op::teams > 1 && index != pipe.firstTile)
      syncThreads(turnBarrier + team, bothTeams);
    u32 previous = 0;
#pragma unroll 1
    for (int step = 0; step < pipe.steps; ++step, ring.advance()) {
      multiply(sums, step > 0);
      waitForWgmma<1>();
      if (step > 0)
        release(previous);
      previous = ring.stage;
    }
    if (Op::teams > 1 && index + pipe.tileStride < pipe.order.count)
      arriveThreads(turnBarrier + (team ^ 1), bothTeams);
    waitForWgmma<0>();
    release(previous);
#pragma unroll
    for (int i = 0; i < Sums::blocks; ++i)
      pinRegisters(sums.values[i]);
  }

public:
  ATLAS_DEVICE Consumer(const Pipe &pipe, RingPosition<Op::stages> &ring)
      : op(pipe.op), pipe(pipe), ring(ring) {}

  ATLAS_DEVICE void run() {
    waitForProducers();
    Slabs<Op> slabs(warpGroup);
    ring.advance(team * pipe.steps);
    for (u32 index = pipe.firstTile + team * pipe.tileStride;
         index < pipe.order.count; index += Op::teams * pipe.tileStride) {
      Tile tile = pipe.tile(index);
      tile.m += group * Sums::rows;
      if constexpr (Op::splits > 1)
        tile.n += pipe.rank * (Op::tileN / Op::splits);
      RegisterEpilogue<Op> epilogue(op, tile);
      Sums sums;
      accumulate(sums, index);
      if constexpr (Op::splits > 1) {
        epilogue.finish(
            SplitExchange<Op>(pipe.rank, pipe.partsArrived).add(sums), slabs);
        break; // Each tile has a cluster of its own.
      } else {
        epilogue.finish(sums, slabs);
      }
      if constexpr (Op::teams > 1)
        ring.advance(pipe.steps);
    }
    slabs.drain();
  }
};

/// Runs a Producer or a Consumer on each Op in turn.
template <template <typename> class Role, typename Op, typename... More>
ATLAS_DEVICE void play(RingPosition<Op::stages> &ring, u32 tilesBefore,
                       const Op &op, const More &...more) {
  Pipeline<Op> pipe(op, tilesBefore);
  Role<Op>(pipe, ring).run();
  if constexpr (sizeof...(More) > 0)
    play<Role>(ring, tilesBefore + pipe.order.count, more...);
}

/// The consumers come first in the block; then the producer's warp, or its
/// whole warp group if registers are traded.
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

  RingPosition<Op::stages> ring;
  if (warp >= Pipe::consumerWarps) {
    if constexpr (Op::registers > 0)
      shrinkRegisters<Op::groups * Op::teams == 2 ? 40 : 32>();
    if (warp == Pipe::consumerWarps && electLane()) {
      play<Producer>(ring, 0, op, more...);
      Producer<Op>(pipe, ring).linger();
    }
  } else {
    if constexpr (Op::registers > 0)
      growRegisters<Op::registers>();
    play<Consumer>(ring, 0, op, more...);
  }
}

} // namespace atlas
