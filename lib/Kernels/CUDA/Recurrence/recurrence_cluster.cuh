// A recurrence's state, when its units are split among the blocks of a cluster.
#pragma once

#include "hopper.cuh"
#include "recurrence.cuh"

namespace atlas {

/// Each block stores its units in all the others' buffers, and a barrier for
/// each buffer counts the bytes that arrive.
///
/// Nothing tells a block that a peer's buffer is free, and nothing needs to. To
/// send in turn n + 2, it must have that peer's units of turn n + 1, which the
/// peer sent after all its warps had finished reading the buffer of turn n.
template <typename Op>
struct ClusterState : BlockState<Op> {
  static ATLAS_DEVICE void prepare() {
    ClusterState::clear();
    if (threadIdx.x < 2)
      barriers()[threadIdx.x].initialize(1);
    publishBarriers();
    arriveCluster();
    waitForCluster();
  }

  ATLAS_DEVICE void send() const {
    // Where the block has fewer vectors than threads, they share out the peers.
    constexpr u32 teams = Op::threads > vectors ? Op::threads / vectors : 1;
    constexpr u32 peers = Op::cluster - 1;
    u32 rank = blockIdx.x % Op::cluster;
    u32 team = teams > 1 ? threadIdx.x / vectors : 0;
    if (threadIdx.x == 0)
      arrivals().arriveExpecting(peers * vectors * sizeof(Quarter));
#pragma unroll
    for (u32 first = 0; first < vectors; first += Op::threads) {
      u32 vector = first + threadIdx.x - team * vectors;
      if (vector >= vectors || team >= teams)
        break;
      const u32 *place = placeOf(vector, rank);
      Quarter value = load<4>(place);
#pragma unroll
      for (u32 i = 0; i < peers; i += teams)
        if (i + team < peers)
          storeToBlock((rank + 1 + i + team) % Op::cluster,
                       sharedAddress(place), value, arrivals());
    }
  }

  ATLAS_DEVICE void wait() const { arrivals().wait(this->turn / 2 % 2); }

private:
  static constexpr u32 lanes = sizeof(Quarter) / sizeof(typename Op::Operand);
  static constexpr u32 perSequence = Op::blockUnits / lanes;
  static constexpr u32 vectors = Op::sequences * perSequence;

  /// Vectors are numbered in the order of their addresses, as far as the
  /// block's units fill whole chunks.
  ATLAS_DEVICE const u32 *placeOf(u32 vector, u32 rank) const {
    constexpr u32 run = perSequence % 4 == 0 ? 4 : perSequence;
    u32 column = vector / (run * Op::sequences) * run + vector % run;
    return reinterpret_cast<const u32 *>(this->at(
        vector / run % Op::sequences, rank * Op::blockUnits + column * lanes));
  }

  static ATLAS_DEVICE Barrier barriers() {
    return {sharedAddress(sharedMemory() + Op::barriersOffset)};
  }
  ATLAS_DEVICE Barrier arrivals() const { return barriers()[this->turn % 2]; }
};

} // namespace atlas
