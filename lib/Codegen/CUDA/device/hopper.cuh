// What sm_90 adds for moving data: barriers that count bytes, the tensor copy
// engine (TMA) and clusters. Shared memory is named by sharedAddress().
#pragma once

#include "mma.cuh"

namespace atlas {

//===----------------------------------------------------------------------===//
// Threads and clusters
//===----------------------------------------------------------------------===//

/// The warp's index in its block, in a form that the compiler knows is uniform.
ATLAS_DEVICE int warpIndex() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

/// True in one lane of a converged warp, the same one every time.
ATLAS_DEVICE bool electLane() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

/// Named barriers for part of a block; `id` is 1 to 15. `threads` counts those
/// that wait and those that only arrive.
ATLAS_DEVICE void syncThreads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

ATLAS_DEVICE void arriveThreads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Trade registers between warp groups. Count is a multiple of 8.
template <int Count>
ATLAS_DEVICE void shrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
ATLAS_DEVICE void growRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

ATLAS_DEVICE u32 clusterRank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// The two halves of a barrier for all the cluster's running threads. A relaxed
/// arrival publishes none of the thread's writes, and is much cheaper.
template <bool Relaxed = false>
ATLAS_DEVICE void arriveCluster() {
  if constexpr (Relaxed)
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  else
    asm volatile("barrier.cluster.arrive;" ::: "memory");
}

ATLAS_DEVICE void waitForCluster() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// The same place in the shared memory of the cluster's block `rank`.
ATLAS_DEVICE u32 addressInBlock(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

//===----------------------------------------------------------------------===//
// Barriers in shared memory
//===----------------------------------------------------------------------===//

/// An mbarrier: 8 bytes. A phase ends when all its arrivals and all the bytes
/// that they announced have come. Phases are told apart by their parity; on a
/// new barrier, wait(0) waits for the first phase and wait(1) returns at once.
struct Barrier {
  u32 address;

  /// The i-th of an array.
  ATLAS_DEVICE Barrier operator[](int i) const { return {address + 8 * i}; }

  ATLAS_DEVICE void initialize(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(address), "r"(arrivals)
                 : "memory");
  }

  ATLAS_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address)
                 : "memory");
  }

  /// Arrives at this barrier's counterpart in the cluster's block `rank`.
  ATLAS_DEVICE void arriveInBlock(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
                 :
                 : "r"(addressInBlock(address, rank))
                 : "memory");
  }

  ATLAS_DEVICE void arriveExpecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(address), "r"(bytes)
                 : "memory");
  }

  ATLAS_DEVICE void wait(u32 parity) const {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], "
                 "%1;\n"
                 "@!done bra again; }"
                 :
                 : "r"(address), "r"(parity)
                 : "memory");
  }
};

/// Follows Barrier::initialize, before the block or the cluster synchronises.
ATLAS_DEVICE void publishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// A stage of a shared-memory pipeline, and the phase parity of its barriers.
template <int Stages>
struct PipelineState {
  u32 stage = 0;
  u32 parity = 0;

  ATLAS_DEVICE void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }

  ATLAS_DEVICE void advance(u32 steps) {
    parity ^= (stage + steps) / Stages & 1;
    stage = (stage + steps) % Stages;
  }
};

/// Stores one, two or four words in the shared memory of the cluster's block
/// `rank`, and counts their bytes on that block's barrier.
template <typename T>
ATLAS_DEVICE void storeToBlock(u32 rank, u32 destination, const T &value,
                               Barrier barrier) {
  auto words = bitCast<Vec<u32, sizeof(T) / 4>>(value);
#define ATLAS_STORE(TYPE, WORDS)                                               \
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes" TYPE    \
               " [%0], " WORDS ", [%1];"                                       \
               :                                                               \
               : "r"(addressInBlock(destination, rank)),                       \
                 "r"(addressInBlock(barrier.address, rank)), "r"(words[0]),    \
                 "r"(words[sizeof(T) > 4]), "r"(words[sizeof(T) / 16 * 2]),    \
                 "r"(words[sizeof(T) / 16 * 3])                                \
               : "memory")
  if constexpr (sizeof(T) == 4)
    ATLAS_STORE(".b32", "%2");
  else if constexpr (sizeof(T) == 8)
    ATLAS_STORE(".v2.b32", "{%2,%3}");
  else
    ATLAS_STORE(".v4.b32", "{%2,%3,%4,%5}");
#undef ATLAS_STORE
}

//===----------------------------------------------------------------------===//
// TMA. One thread issues a copy. Coordinates start at the innermost dimension.
//===----------------------------------------------------------------------===//

/// A CUtensorMap. Kernels take it as `const __grid_constant__ TensorMap`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

ATLAS_DEVICE void prefetchTensorMap(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// The pieces of a copy's instruction that depend on the tensor's rank. Every
/// copy binds five coordinates, as %0 to %4, and names those that it has.
#define ATLAS_FOR_RANK(COPY)                                                   \
  if constexpr (Rank == 1)                                                     \
    COPY("1d", "{%0}");                                                        \
  else if constexpr (Rank == 2)                                                \
    COPY("2d", "{%0,%1}");                                                     \
  else if constexpr (Rank == 3)                                                \
    COPY("3d", "{%0,%1,%2}");                                                  \
  else if constexpr (Rank == 4)                                                \
    COPY("4d", "{%0,%1,%2,%3}");                                               \
  else                                                                         \
    COPY("5d", "{%0,%1,%2,%3,%4}")
#define ATLAS_COORDINATES                                                      \
  "r"(at[0]), "r"(at[1 % Rank]), "r"(at[2 % Rank]), "r"(at[3 % Rank]),         \
      "r"(at[4 % Rank])

/// Copies the box at `at` to shared memory, and counts its bytes on `barrier`.
/// For example: loadBox(tile, map, full, {column, row}).
template <int Rank>
ATLAS_DEVICE void loadBox(u32 destination, const TensorMap &map,
                          Barrier barrier, const int (&at)[Rank]) {
#define ATLAS_COPY(RANK, AT)                                                   \
  asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global"          \
               ".mbarrier::complete_tx::bytes [%5], [%6, " AT "], [%7];"       \
               :                                                               \
               : ATLAS_COORDINATES, "r"(destination), "l"(&map),               \
                 "r"(barrier.address)                                          \
               : "memory")
  ATLAS_FOR_RANK(ATLAS_COPY);
#undef ATLAS_COPY
}

/// The same, to every block of the cluster whose bit is set in `blocks`.
template <int Rank>
ATLAS_DEVICE void multicastBox(u32 destination, const TensorMap &map,
                               Barrier barrier, u16 blocks,
                               const int (&at)[Rank]) {
#define ATLAS_COPY(RANK, AT)                                                   \
  asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global"          \
               ".mbarrier::complete_tx::bytes.multicast::cluster "             \
               "[%5], [%6, " AT "], [%7], %8;"                                 \
               :                                                               \
               : ATLAS_COORDINATES, "r"(destination), "l"(&map),               \
                 "r"(barrier.address), "h"(blocks)                             \
               : "memory")
  ATLAS_FOR_RANK(ATLAS_COPY);
#undef ATLAS_COPY
}

/// Brings a box into L2.
template <int Rank>
ATLAS_DEVICE void prefetchBox(const TensorMap &map, const int (&at)[Rank]) {
#define ATLAS_COPY(RANK, AT)                                                   \
  asm volatile("cp.async.bulk.prefetch.tensor." RANK ".L2.global [%5, " AT     \
               "];"                                                            \
               :                                                               \
               : ATLAS_COORDINATES, "l"(&map)                                  \
               : "memory")
  ATLAS_FOR_RANK(ATLAS_COPY);
#undef ATLAS_COPY
}

/// Copies a box from shared memory, less what falls outside the tensor.
template <int Rank>
ATLAS_DEVICE void storeBox(const TensorMap &map, u32 source,
                           const int (&at)[Rank]) {
#define ATLAS_COPY(RANK, AT)                                                   \
  asm volatile("cp.async.bulk.tensor." RANK ".global.shared::cta.bulk_group "  \
               "[%5, " AT "], [%6];"                                           \
               :                                                               \
               : ATLAS_COORDINATES, "l"(&map), "r"(source)                     \
               : "memory")
  ATLAS_FOR_RANK(ATLAS_COPY);
#undef ATLAS_COPY
}

#undef ATLAS_COORDINATES
#undef ATLAS_FOR_RANK

/// Copies a column of pixels through an im2col map of an NHWC tensor. `at` is
/// the first channel and the first window's corner, as {c, w, h, n}, and `tap`
/// has the filter tap's offsets in that window, as {w, h}.
ATLAS_DEVICE void loadPixels(u32 destination, const TensorMap &map,
                             Barrier barrier, const int (&at)[4],
                             const u16 (&tap)[2]) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col"
               ".mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8};"
               :
               : "r"(destination), "l"(&map), "r"(barrier.address), "r"(at[0]),
                 "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(tap[0]), "h"(tap[1])
               : "memory");
}

/// The same for an NDHWC tensor, with {c, w, h, d, n} and {w, h, d}.
ATLAS_DEVICE void loadPixels(u32 destination, const TensorMap &map,
                             Barrier barrier, const int (&at)[5],
                             const u16 (&tap)[3]) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.im2col"
               ".mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3,%4,%5,%6,%7}], [%2], {%8,%9,%10};"
               :
               : "r"(destination), "l"(&map), "r"(barrier.address), "r"(at[0]),
                 "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "h"(tap[0]),
                 "h"(tap[1]), "h"(tap[2])
               : "memory");
}

/// Brings a range into L2. Its address and size are multiples of 16.
ATLAS_DEVICE void prefetchRange(const void *address, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address),
               "r"(bytes)
               : "memory");
}

/// Loads 16 bytes that are used once. Unlike a plain load of a constant, it is
/// not put off until after waitForProducers.
ATLAS_DEVICE Vec<u32, 4> loadNow(const void *address) {
  Vec<u32, 4> r;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "l"(address)
               : "memory");
  return r;
}

/// Closes a group of this thread's storeBox calls.
ATLAS_DEVICE void commitStores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until at most Pending of this thread's groups still read shared
/// memory. A block must wait for all of them before it exits.
template <int Pending>
ATLAS_DEVICE void waitForStoreSources() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Orders this thread's ordinary accesses to shared memory before those of TMA
/// and of wgmma. It goes before the barrier that hands data over.
ATLAS_DEVICE void fenceSharedForAsync() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// The inverse of loadMatrices.
template <bool Transpose = false>
ATLAS_DEVICE void storeMatrices(u32 row, const Vec<u32, 4> &r) {
  if constexpr (Transpose)
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};"
        :
        : "r"(row), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
        : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
                 :
                 : "r"(row), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
}

} // namespace atlas
