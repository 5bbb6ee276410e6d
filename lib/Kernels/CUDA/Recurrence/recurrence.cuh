// Every step of a recurrent layer, for one direction and a few sequences.
//
// A block owns some hidden units, and holds their rows of every gate's weights
// from the first step to the last. In each step:
//
//  1. The warps multiply the weights by the state, which is in shared memory.
//     They split the rows and k, and leave partial sums in shared memory.
//  2. A thread adds up the sums of its points, each a unit of a sequence, and
//     applies the cell to them. Their states stay in its registers.
//  3. The threads put the first state in shared memory, where it is double
//     buffered, and the block passes its part to the others of its cluster.
//  4. While that travels, they store the results and load the next extras.
//
// Op has the constants of RecurrenceLayout, and these hooks:
//
//   steps(), batch()
//   weights(direction, gate, unit, k)     Op::weightLanes of a row
//   initial(sequence, direction, unit)    the states
//   fetch(step, sequence, direction, unit)                 loads the extras
//   update(step, ..., cell, products, states, fetched)     the next states
//   write(step, sequence, direction, unit, state)          the history
//   finish(sequence, direction, unit, states)              the last states
#pragma once

#include "math.cuh"

namespace atlas {

/// K is cut into chunks of this many bytes, of which a lane takes a quarter.
constexpr int chunkBytes = 64;
using Quarter = Vec<u32, 4>;

/// A lane's share of one chunk of a tile of 16 rows.
struct WeightFragment {
  Quarter halves[2];
};

/// A warp's products without tensor cores. Its operands are floats.
template <typename Op>
struct FmaProducts {
  float sums[Op::tilesPerWarp][2][Op::sequences] = {};

  /// A state as an operand.
  static ATLAS_DEVICE float round(float state) {
    return convert<float>(convert<typename Op::Weight>(state));
  }

  /// From quarter lane % 4 of the rows lane / 4 and lane / 4 + 8.
  static ATLAS_DEVICE WeightFragment arrange(Quarter upper, Quarter lower) {
    return {{upper, lower}};
  }

  /// Adds a chunk of the state, times `fragment(tile)` for each tile.
  template <typename Fragments>
  ATLAS_DEVICE void add(const u8 *chunk, Fragments fragment) {
    Vec<float, 4> states[Op::sequences];
#pragma unroll
    for (int n = 0; n < Op::sequences; ++n)
      states[n] = load<4>(reinterpret_cast<const float *>(
          chunk + n * chunkBytes + threadIdx.x % 4 * sizeof(Quarter)));
#pragma unroll
    for (int tile = 0; tile < Op::tilesPerWarp; ++tile) {
      WeightFragment weights = fragment(tile);
#pragma unroll
      for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int n = 0; n < Op::sequences; ++n)
          sums[tile][i / 4][n] =
              fmaf(bitCast<float>(weights.halves[i / 4][i % 4]),
                   states[n][i % 4], sums[tile][i / 4][n]);
    }
  }

  /// Has some lane call `put(row, sequence, sum)` for each of the warp's sums.
  template <typename Put>
  ATLAS_DEVICE void drain(Put put) const {
#pragma unroll
    for (int i = 0; i < 2 * Op::tilesPerWarp; ++i)
#pragma unroll
      for (int n = 0; n < Op::sequences; ++n) {
        float sum = sums[i / 2][i % 2][n];
        sum += __shfl_xor_sync(~0u, sum, 1);
        sum += __shfl_xor_sync(~0u, sum, 2);
        if (threadIdx.x % 4 == n % 4)
          put(8 * i + threadIdx.x % 32 / 4, n, sum);
      }
  }
};

/// The first state in shared memory: two buffers of [chunk][sequence][64
/// bytes]. This form is for a block that has all the units.
template <typename Op>
struct BlockState {
  using Operand = typename Op::Operand;

  /// The exchanges so far, which decide the buffer.
  u32 turn = 0;

  /// Zeros the buffers, so that k can run past the last unit.
  static ATLAS_DEVICE void clear() {
    auto *buffers = reinterpret_cast<Quarter *>(sharedMemory());
    for (u32 i = threadIdx.x; i < 2 * Op::stateBytes / sizeof(Quarter);
         i += Op::threads)
      buffers[i] = {};
  }

  static ATLAS_DEVICE void prepare() {
    clear();
    __syncthreads();
  }

  /// The buffer that is being filled, and then read.
  ATLAS_DEVICE u8 *buffer() const {
    return sharedMemory() + turn % 2 * Op::stateBytes;
  }
  ATLAS_DEVICE Operand *at(u32 sequence, u32 unit) const {
    u32 byte = unit * sizeof(Operand);
    return reinterpret_cast<Operand *>(
        buffer() + (byte / chunkBytes * Op::sequences + sequence) * chunkBytes +
        byte % chunkBytes);
  }

  /// Follows a barrier after the block has filled in its units.
  ATLAS_DEVICE void send() const {}
  /// Precedes the reads.
  ATLAS_DEVICE void wait() const {}
};

/// A warp's share of the weights. Its first chunks are in registers, the next
/// are in shared memory, and any others are read from L2 in each step.
template <typename Op, typename Products>
class HeldWeights {
public:
  ATLAS_DEVICE HeldWeights(const Op &op, int direction, int firstUnit)
      : op(op), direction(direction), firstUnit(firstUnit) {
#pragma unroll 2
    for (int chunk = 0; chunk < Op::sharedChunks; ++chunk)
#pragma unroll
      for (int tile = 0; tile < Op::tilesPerWarp; ++tile) {
        WeightFragment fragment = read(Op::registerChunks + chunk, tile);
        shared(chunk, tile, 0) = fragment.halves[0];
        shared(chunk, tile, 1) = fragment.halves[1];
      }
#pragma unroll
    for (int chunk = 0; chunk < Op::registerChunks; ++chunk)
#pragma unroll
      for (int tile = 0; tile < Op::tilesPerWarp; ++tile)
        registers[chunk][tile] = read(chunk, tile);
  }

  /// Writes the warp's part of the products with `state` to `partialSums`,
  /// which is [warp along k][sequence][Op::sumStride].
  ATLAS_DEVICE void multiply(const u8 *state, float *partialSums) const {
    constexpr int stride = Op::sequences * chunkBytes;
    constexpr int held = Op::registerChunks + Op::sharedChunks;
    state += firstChunk() * stride;
    Products products;
#pragma unroll
    for (int chunk = 0; chunk < Op::registerChunks; ++chunk)
      products.add(state + chunk * stride,
                   [&](int tile) { return registers[chunk][tile]; });
#pragma unroll 4
    for (int chunk = 0; chunk < Op::sharedChunks; ++chunk)
      products.add(state + (Op::registerChunks + chunk) * stride,
                   [&](int tile) {
                     return WeightFragment{
                         {shared(chunk, tile, 0), shared(chunk, tile, 1)}};
                   });
#pragma unroll(Op::chunksInFlight)
    for (int chunk = held; chunk < Op::chunksPerWarp; ++chunk)
      products.add(state + chunk * stride,
                   [&](int tile) { return read(chunk, tile); });

    partialSums += warpAlongK() * Op::sequences * Op::sumStride + firstRow();
    products.drain([&](int row, int sequence, float sum) {
      partialSums[sequence * Op::sumStride + row] = sum;
    });
  }

private:
  using Operand = typename Op::Operand;
  static constexpr int quarterLanes = sizeof(Quarter) / sizeof(Operand);

  static ATLAS_DEVICE int warpAlongK() { return threadIdx.x / 32 % Op::warpsK; }
  static ATLAS_DEVICE int firstChunk() {
    return warpAlongK() * Op::chunksPerWarp;
  }
  static ATLAS_DEVICE int firstRow() {
    return threadIdx.x / 32 / Op::warpsK * Op::tilesPerWarp * 16;
  }

  /// Only the thread that writes a place reads it.
  static ATLAS_DEVICE Quarter &shared(int chunk, int tile, int half) {
    auto *all = reinterpret_cast<Quarter *>(sharedMemory() + Op::weightsOffset);
    return all[((chunk * Op::tilesPerWarp + tile) * 2 + half) * Op::threads +
               threadIdx.x];
  }

  /// The block's rows are [gate][unit]. Nothing reads the sums of a row that
  /// doesn't exist, so any other may stand in for it.
  ATLAS_DEVICE Quarter readRow(u32 row, int k) const {
    constexpr bool hasOverhang =
        Op::warpsK * Op::chunksPerWarp * 4 * quarterLanes > Op::units;
    int gate = min(int(row / Op::blockUnits), Op::gates - 1);
    int unit = min(firstUnit + int(row % Op::blockUnits), Op::units - 1);
    Vec<Vec<Operand, Op::weightLanes>, quarterLanes / Op::weightLanes> pieces{};
#pragma unroll
    for (int i = 0; i < quarterLanes / Op::weightLanes;
         ++i, k += Op::weightLanes)
      if (!hasOverhang || k < Op::units)
        pieces[i] =
            convert<Operand>(toVec(op.weights(direction, gate, unit, k)));
    return bitCast<Quarter>(pieces);
  }

  ATLAS_DEVICE WeightFragment read(int chunk, int tile) const {
    u32 row = firstRow() + 16 * tile + threadIdx.x % 32 / 4;
    int k = ((firstChunk() + chunk) * 4 + threadIdx.x % 4) * quarterLanes;
    return Products::arrange(readRow(row, k), readRow(row + 8, k));
  }

  const Op &op;
  int direction, firstUnit;
  WeightFragment registers[Op::registerChunks > 0 ? Op::registerChunks : 1]
                          [Op::tilesPerWarp];
};

/// `Products` is FmaProducts or MmaProducts, and `State` is BlockState or
/// ClusterState.
template <typename Op, typename Products, typename State>
class Sweep {
public:
  ATLAS_DEVICE explicit Sweep(const Op &op) : op(op) {}

  ATLAS_DEVICE void run() {
    State::prepare();
    if (!Op::hasConstantWeights)
      waitForProducers();
    const HeldWeights<Op, Products> weights(op, direction(), firstUnit());
    if (Op::hasConstantWeights)
      waitForProducers();
    releaseConsumers();

    forEachLivePoint([&](int i, Index sequence, int unit) {
      states[i] = toVec(op.initial(sequence, direction(), unit));
    });
    if (op.steps() > 0)
      fetch(0);
    publish();
    for (Index done = 0; done < op.steps(); ++done) {
#pragma unroll
      for (int cell = 0; cell < Op::cells; ++cell) {
        state.wait();
        weights.multiply(state.buffer(), partialSums());
        ++state.turn;
        __syncthreads();
        update(stepAfter(done), cell);
        publish();
      }
      fetch(min(done + 1, op.steps() - 1));
      forEachLivePoint([&](int i, Index sequence, int unit) {
        op.write(stepAfter(done), sequence, direction(), unit, states[i][0]);
      });
    }
    forEachLivePoint([&](int i, Index sequence, int unit) {
      op.finish(sequence, direction(), unit, fromVec(states[i]));
    });
    // A block must outlive the stores to its shared memory.
    state.wait();
  }

private:
  using Index = typename Op::Index;
  static constexpr int points = Op::sequences * Op::blockUnits;
  static constexpr int pointsPerThread = ceilDiv(points, Op::threads);

  /// The grid is [sequences][direction][block of the cluster].
  static ATLAS_DEVICE int firstUnit() {
    return blockIdx.x % Op::cluster * Op::blockUnits;
  }
  static ATLAS_DEVICE int direction() {
    return blockIdx.x / Op::cluster % Op::directions;
  }
  static ATLAS_DEVICE Index firstSequence() {
    return Index(blockIdx.x / (Op::cluster * Op::directions)) * Op::sequences;
  }
  ATLAS_DEVICE Index stepAfter(Index done) const {
    return Op::reversed >> direction() & 1 ? op.steps() - 1 - done : done;
  }
  static ATLAS_DEVICE float *partialSums() {
    return reinterpret_cast<float *>(sharedMemory() + Op::sumsOffset);
  }

  /// Calls `visit(i, sequence, unit)` with the place of each of the thread's
  /// points in the block.
  template <typename Visit>
  static ATLAS_DEVICE void forEachPoint(Visit visit) {
#pragma unroll
    for (int i = 0; i < pointsPerThread; ++i)
      if (u32 point = i * Op::threads + threadIdx.x;
          (i + 1) * Op::threads <= points || point < points)
        visit(i, point / Op::blockUnits, point % Op::blockUnits);
  }

  /// The same with their places in the layer, for those that are within it.
  template <typename Visit>
  ATLAS_DEVICE void forEachLivePoint(Visit visit) const {
    constexpr bool hasSpareUnits = Op::cluster * Op::blockUnits > Op::units;
    forEachPoint([&](int i, int sequence, int unit) {
      if (firstSequence() + sequence < op.batch() &&
          (!hasSpareUnits || firstUnit() + unit < Op::units))
        visit(i, firstSequence() + sequence, firstUnit() + unit);
    });
  }

  ATLAS_DEVICE void fetch(Index done) {
    forEachLivePoint([&](int i, Index sequence, int unit) {
      fetched[i] = op.fetch(stepAfter(done), sequence, direction(), unit);
    });
  }

  /// Runs on every point, so that no branches come between a thread's points.
  /// One that is outside the layer goes by the place of the nearest within it.
  ATLAS_DEVICE void update(Index step, int cell) {
    forEachPoint([&](int i, int sequence, int unit) {
      const float *sums = partialSums() + sequence * Op::sumStride + unit;
      Vec<float, Op::gateLanes> products{};
#pragma unroll
      for (int gate = 0; gate < Op::gates; ++gate, sums += Op::blockUnits) {
        products[gate] = sums[0];
#pragma unroll
        for (int part = 1; part < Op::warpsK; ++part)
          products[gate] += sums[part * Op::sequences * Op::sumStride];
      }
      states[i] = toVec(
          op.update(step, min(firstSequence() + sequence, op.batch() - 1),
                    direction(), min(firstUnit() + unit, Op::units - 1), cell,
                    fromVec(products), fromVec(states[i]), fetched[i]));
    });
  }

  /// Starts the first state on its way to every warp of the cluster. The
  /// barrier also frees the partial sums for the next product.
  ATLAS_DEVICE void publish() {
    forEachLivePoint([&](int i, Index sequence, int unit) {
      *state.at(sequence - firstSequence(), unit) =
          Products::round(states[i][0]);
    });
    __syncthreads();
    state.send();
  }

  const Op &op;
  State state;
  Vec<float, Op::stateLanes> states[pointsPerThread] = {};
  typename Op::Fetched fetched[pointsPerThread] = {};
};

} // namespace atlas
