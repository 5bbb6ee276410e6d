//===- Cluster.cpp - The threads and blocks that run together -------------===//

#include "Cluster.h"
#include "Fault.h"

#include <algorithm>

namespace standin {

constexpr uint32_t windowBytes = 1 << 24;
constexpr uint32_t reservedBytes = 1024;

void AsyncGroups::add(std::function<void()> operation) {
  operations.push_back({committed, std::move(operation)});
}

void AsyncGroups::wait(uint64_t pending) {
  auto operation = operations.begin();
  while (operation != operations.end() &&
         operation->group + pending < committed)
    (operation++)->complete();
  operations.erase(operations.begin(), operation);
}

bool Rendezvous::advanceAt(unsigned expected) {
  if (arrived == 0 || arrived < expected)
    return false;
  arrived = 0;
  ++phase;
  return true;
}

//===----------------------------------------------------------------------===//
// Thread
//===----------------------------------------------------------------------===//

Warp &Thread::warp() const { return block->warps[index / warpThreads]; }

void Thread::suspendAs(State next) {
  state = next;
  Fiber::suspend();
}

Exchange Thread::meetWarp(unsigned lanes, unsigned from, Exchange value) {
  require(lanes >> lane() & 1, "it is not in its own mask");
  mask = lanes;
  source = from;
  offer = value;
  suspendAs(State::AtWarp);
  return answer;
}

void Thread::wait(std::string_view what, const std::function<bool()> &until) {
  awaited = what;
  condition = &until;
  suspendAs(State::Waiting);
}

void Thread::yield() { suspendAs(State::Yielding); }

//===----------------------------------------------------------------------===//
// Block
//===----------------------------------------------------------------------===//

void Block::start(Index at) {
  index = at;
  running = threads.size();
  for (Thread &thread : threads) {
    thread.state = Thread::State::Ready;
    thread.clusterPhase.reset();
    thread.copies = {};
  }
  std::ranges::fill(warps, Warp());
  namedBarriers = {};
  std::fill_n(dynamicShared.get(), sharedBytes, std::byte{poisonByte});
  std::ranges::fill(savedVariables, std::byte{poisonByte});
}

uint32_t Block::addressOf(const void *pointer) const {
  uintptr_t offset = reinterpret_cast<uintptr_t>(pointer) -
                     reinterpret_cast<uintptr_t>(dynamicShared.get());
  if (offset > sharedBytes)
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS,
                "the pointer is not into its dynamic shared memory");
  return counterpart(reservedBytes + offset);
}

uint32_t Block::counterpart(uint32_t address) const {
  return rank * windowBytes + address % windowBytes;
}

std::byte *Block::shared(uint32_t address, size_t bytes,
                         size_t alignment) const {
  int64_t offset = int64_t{address} - counterpart(reservedBytes);
  if (offset < 0 || offset + bytes > sharedBytes)
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, bytes, " bytes at offset ", offset,
                " are outside the ", sharedBytes, " of dynamic shared memory");
  if (offset % alignment != 0)
    throw Fault(CUDA_ERROR_MISALIGNED_ADDRESS, "offset ", offset,
                " in shared memory is not a multiple of ", alignment);
  return dynamicShared.get() + offset;
}

//===----------------------------------------------------------------------===//
// Cluster
//===----------------------------------------------------------------------===//

Cluster::Cluster(const Launch &launch) : blocks(launch.cluster) {
  for (Block &block : blocks) {
    block.cluster = this;
    block.rank = &block - blocks.data();
    block.threads.resize(launch.threads);
    for (Thread &thread : block.threads) {
      thread.block = &block;
      thread.index = &thread - block.threads.data();
    }
    block.warps.resize((launch.threads + warpThreads - 1) / warpThreads);

    // Exactly as many bytes as asked for, so the sanitizer sees any overrun.
    void *memory = nullptr;
    if (launch.sharedBytes && posix_memalign(&memory, 1024, launch.sharedBytes))
      throw std::bad_alloc();
    block.dynamicShared.reset(static_cast<std::byte *>(memory));
    block.sharedBytes = launch.sharedBytes;
    block.savedVariables.resize(launch.kernel->staticShared().size());
  }
}

Block &Cluster::block(unsigned rank) {
  if (rank >= blocks.size())
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "the cluster has no block ", rank);
  if (blocks[rank].running == 0)
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "the cluster's block ", rank,
                " has exited");
  return blocks[rank];
}

Block &Cluster::owner(uint32_t address) { return block(address / windowBytes); }

unsigned Cluster::running() const {
  unsigned threads = 0;
  for (const Block &block : blocks)
    threads += block.running;
  return threads;
}

} // namespace standin
