// A chain's step whose columns are split among the blocks of a cluster.
#pragma once

#include "hopper.cuh"
#include "row_chain.cuh"

namespace atlas {

/// HeldRows that every block writes a part of. A row goes to all the blocks, or
/// else to its owner. The step's barrier counts the bytes that a block gets.
template <typename Held, int Cluster, bool ToAll, int Step>
struct ExchangedRows : Held {
  static ATLAS_DEVICE void prepare() {
    Held::prepare();
    if (threadIdx.x == 0)
      arrivals().initialize(1);
  }

  template <typename Value>
  static ATLAS_DEVICE void put(int row, int column, Value value) {
    u32 place = sharedAddress(Held::at(row, column));
#pragma unroll
    for (int i = 0; i < (ToAll ? Cluster : 1); ++i)
      storeToBlock((ToAll ? blockIdx.x + i : row) % Cluster, place, value,
                   arrivals());
  }

  static ATLAS_DEVICE void wait() {
    int rank = blockIdx.x % Cluster;
    int rows = ToAll ? Held::Rows : ceilDiv(Held::Rows - rank, Cluster);
    if (threadIdx.x == 0)
      arrivals().arriveExpecting(rows * Held::Columns *
                                 sizeof(typename Held::Element));
    arrivals().wait(0);
  }

private:
  static ATLAS_DEVICE Barrier arrivals() {
    return Barrier{sharedAddress(sharedMemory())}[Step];
  }
};

/// Follows every step's prepare(). waitForCluster() precedes the first put().
ATLAS_DEVICE void announceBarriers() {
  publishBarriers();
  arriveCluster<true>();
}

} // namespace atlas
