//===- Barriers.cpp - Named barriers, cluster barriers and mbarriers ------===//

#include "Interpreter.h"

namespace standin::ptx {
namespace {

//===----------------------------------------------------------------------===//
// Barriers that count threads
//===----------------------------------------------------------------------===//

void namedBarrier(const Call &call) {
  uint32_t id = call.word(0), threads = call.word(1);
  require(id > 0 && id < Block::namedBarrierCount, "barrier ", id,
          " is that of __syncthreads, or does not exist");
  require(threads % warpThreads == 0, threads, " threads are not whole warps");
  // A warp arrives as one.
  call.withWarp([](Call::Lanes) {});
  Rendezvous &barrier = call.block.namedBarriers[id];
  unsigned phase = barrier.phase;
  ++barrier.arrived;
  barrier.advanceAt(threads);
  if (call.has(".sync"))
    call.thread.wait(call.instruction.opcode,
                     [&] { return barrier.phase != phase; });
}

void arriveAtCluster(const Call &call) {
  Rendezvous &barrier = call.block.cluster->barrier;
  require(!call.thread.clusterPhase, "it has not waited since it last arrived");
  call.thread.clusterPhase = barrier.phase;
  ++barrier.arrived;
}

void waitForCluster(const Call &call) {
  Thread &thread = call.thread;
  require(thread.clusterPhase.has_value(), "it has not arrived");
  thread.wait(call.instruction.opcode, [&] {
    Cluster &cluster = *thread.block->cluster;
    cluster.barrier.advanceAt(cluster.running());
    return cluster.barrier.phase != thread.clusterPhase;
  });
  thread.clusterPhase.reset();
}

//===----------------------------------------------------------------------===//
// mbarriers
//===----------------------------------------------------------------------===//

/// As on the hardware, its state is in its eight bytes of shared memory, so an
/// overlap with a buffer spoils it.
struct Mbarrier {
  static constexpr unsigned initializedTag = 1;
  static constexpr uint32_t maxCount = (1 << 20) - 1;

  static Mbarrier &place(const Block &block, uint32_t address) {
    return *reinterpret_cast<Mbarrier *>(block.shared(address, 8, 8));
  }

  static Mbarrier &at(const Block &block, uint32_t address) {
    Mbarrier &barrier = place(block, address);
    require(barrier.tag == initializedTag, "the mbarrier in block ", block.rank,
            " is not initialised, or was overwritten");
    return barrier;
  }

  /// Starts the next phase, and returns true, if this one is complete.
  bool advance() {
    if (pendingArrivals != 0 || pendingBytes != 0)
      return false;
    pendingArrivals = arrivals;
    parity ^= 1;
    return true;
  }

  uint64_t arrivals : 20;
  uint64_t pendingArrivals : 20;
  int64_t pendingBytes : 21;
  uint64_t parity : 1;
  /// Neither zeros nor poison have the right one.
  uint64_t tag : 2;
};
static_assert(sizeof(Mbarrier) == 8);

void initialize(const Call &call) {
  uint32_t count = call.word(1);
  require(count > 0 && count <= Mbarrier::maxCount, "bad count ", count);
  Mbarrier::place(call.block, call.word(0)) = {count, count, 0, 0,
                                               Mbarrier::initializedTag};
}

void arrive(const Call &call) {
  uint32_t address = call.word(1);
  Block &block =
      call.has("::cluster") ? call.block.cluster->owner(address) : call.block;
  Mbarrier &barrier = Mbarrier::at(block, address);
  require(barrier.pendingArrivals > 0, "the phase has had all its arrivals");
  if (call.has(".expect_tx"))
    barrier.pendingBytes += call.word(2);
  --barrier.pendingArrivals;
  // Those who waited go first, in case this thread released a buffer too soon.
  if (barrier.advance())
    call.thread.yield();
}

/// Whether the phase of this parity is over. Lands as few copies as make it so.
bool hasCompleted(Block &block, uint32_t address, uint32_t parity) {
  Mbarrier &barrier = Mbarrier::at(block, address);
  while (barrier.parity == parity && barrier.pendingArrivals == 0) {
    auto transfers = block.inFlight.find(address);
    if (transfers == block.inFlight.end())
      break;
    Transfer &oldest = transfers->second.front();
    oldest.land();
    barrier.pendingBytes -= oldest.bytes;
    barrier.advance();
    transfers->second.pop_front();
    if (transfers->second.empty())
      block.inFlight.erase(transfers);
  }
  return barrier.parity != parity;
}

/// Never times out, so the loop around it never branches.
void tryWait(const Call &call) {
  auto isOver = [&call] {
    return hasCompleted(call.block, call.word(1), call.word(2) & 1);
  };
  if (!isOver())
    call.thread.wait(call.instruction.opcode, isOver);
  call.set(0, 0, true);
}

constexpr Definition definitions[] = {
    {"bar.@(sync|arrive)", namedBarrier},
    {"barrier.cluster.arrive?(.relaxed)", arriveAtCluster},
    {"barrier.cluster.wait", waitForCluster},
    {"mbarrier.init.shared::cta.b64", initialize},
    {"mbarrier.arrive?(.expect_tx).shared::@(cta|cluster).b64", arrive},
    {"mbarrier.try_wait.parity.shared::cta.b64", tryWait},
};

} // namespace

void startTransfer(Block &block, uint32_t mbarrier, Transfer transfer) {
  // On the hardware it could land at once.
  Mbarrier::at(block, mbarrier);
  block.inFlight[mbarrier].push_back(std::move(transfer));
}

std::span<const Definition> barrierInstructions() { return definitions; }

} // namespace standin::ptx
