//===- Scheduler.cpp - Runs a launch's threads ----------------------------===//

#include "Scheduler.h"
#include "Cluster.h"
#include "Ptx/Interpreter.h"

#include <algorithm>
#include <cstdio>
#include <sanitizer/common_interface_defs.h>
#include <utility>

// See Fiber.cpp.
#pragma weak __sanitizer_print_stack_trace

namespace standin {
namespace {

using State = Thread::State;

/// Unlike memcpy, this may cross the sanitizer's red zones.
void copyUnchecked(void *to, const void *from, size_t bytes) {
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
}

class Scheduler {
public:
  explicit Scheduler(const Launch &launch);
  Scheduler(const Scheduler &) = delete;

  CUresult run();

private:
  // These run on a thread's fiber.
  static void serveThreads();
  static int meetBlock(bool vote);
  static Exchange meetWarp(unsigned mask, unsigned source, Exchange offer);
  static void interpret(const AsmStatement &statement);
  static unsigned sharedAddress(const void *pointer);
  static void abandon(const char *expression, const char *file, unsigned line);
  template <typename Body>
  static auto serveKernel(Body body);

  void runCluster();
  bool runBlock(Block &block);
  bool runWarp(std::span<Thread> warp);
  void step(Thread &thread);
  bool wakeYielders();
  [[noreturn]] void reportDeadlock();
  size_t inOrder(size_t i, size_t count) const {
    return backwards ? count - 1 - i : i;
  }

  static inline Scheduler *active = nullptr;
  static inline std::vector<std::unique_ptr<Fiber>> idleFibers;

  const Launch &launch;
  std::vector<void *> parameters;
  Cluster cluster;
  ptx::Interpreter interpreter;
  Machine machine{};
  Thread *current = nullptr;
  bool backwards = false;
  /// What a fiber caught, for the scheduler's own stack to throw again.
  std::exception_ptr fault;
};

Scheduler::Scheduler(const Launch &launch) : launch(launch), cluster(launch) {
  for (const std::string &parameter : launch.parameters)
    parameters.push_back(const_cast<char *>(parameter.data()));
  machine = {.blockSize = {launch.threads, 1, 1},
             .gridSize = launch.grid,
             .meetBlock = meetBlock,
             .meetWarp = meetWarp,
             .execute = interpret,
             .sharedAddress = sharedAddress,
             .abandon = abandon};
}

//===----------------------------------------------------------------------===//
// On a thread's fiber
//===----------------------------------------------------------------------===//

void Scheduler::serveThreads() {
  while (true) {
    active->launch.kernel->info().run(&active->machine,
                                      active->parameters.data());
    active->current->suspendAs(State::Done);
  }
}

/// Calls `body` with the running thread. No exception can pass through the
/// kernel's frames, so after a fault the fiber stops for good.
template <typename Body>
auto Scheduler::serveKernel(Body body) {
  try {
    return body(*active->current);
  } catch (const Fault &) {
    active->fault = std::current_exception();
  }
  __sanitizer_print_stack_trace();
  while (true)
    Fiber::suspend();
}

int Scheduler::meetBlock(bool vote) {
  Block &block = *active->current->block;
  unsigned phase = block.barrier.phase;
  block.votes += vote;
  ++block.barrier.arrived;
  active->current->wait("__syncthreads", [&] {
    if (block.barrier.advanceAt(block.running))
      block.lastVotes = std::exchange(block.votes, 0);
    return block.barrier.phase != phase;
  });
  return block.lastVotes;
}

Exchange Scheduler::meetWarp(unsigned mask, unsigned source, Exchange offer) {
  return serveKernel(
      [&](Thread &thread) { return thread.meetWarp(mask, source, offer); });
}

void Scheduler::interpret(const AsmStatement &statement) {
  serveKernel(
      [&](Thread &thread) { active->interpreter.run(statement, thread); });
}

unsigned Scheduler::sharedAddress(const void *pointer) {
  return serveKernel(
      [&](Thread &thread) { return thread.block->addressOf(pointer); });
}

void Scheduler::abandon(const char *expression, const char *file,
                        unsigned line) {
  active->fault = std::make_exception_ptr(
      expression ? Fault(CUDA_ERROR_ASSERT, file, ":", line, ": Assertion `",
                         expression, "` failed")
                 : Fault(CUDA_ERROR_LAUNCH_FAILED, "trap"));
  Fiber::suspend(); // For good.
}

//===----------------------------------------------------------------------===//
// On the scheduler's stack
//===----------------------------------------------------------------------===//

/// Barriers stop counting a thread that has exited.
void retire(Thread &thread) {
  Block &block = *thread.block;
  Rendezvous &barrier = block.cluster->barrier;
  if (thread.clusterPhase == barrier.phase)
    --barrier.arrived;
  --block.running;
  require(thread.bulkStores.empty(),
          "it exits while TMA may still read its shared memory");
  require(block.running > 0 || block.inFlight.empty(),
          "its block exits while a copy to its shared memory is in flight");
}

void Scheduler::step(Thread &thread) {
  if (!thread.fiber && idleFibers.empty()) {
    thread.fiber = std::make_unique<Fiber>(serveThreads);
  } else if (!thread.fiber) {
    thread.fiber = std::move(idleFibers.back());
    idleFibers.pop_back();
  }
  current = &thread;
  machine.threadIndex.x = thread.index;
  thread.fiber->resume();
  if (fault)
    std::rethrow_exception(fault);
  if (thread.state == State::Done) {
    idleFibers.push_back(std::move(thread.fiber));
    retire(thread);
  }
}

/// Ends the meeting of the lanes in `mask`, if all that still run have come.
bool closeMeeting(std::span<Thread> warp, unsigned mask) {
  unsigned present = 0;
  unsigned votes = 0;
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    if (!(mask >> lane & 1) || warp[lane].state == State::Done)
      continue;
    if (warp[lane].state != State::AtWarp || warp[lane].mask != mask)
      return false;
    present |= 1U << lane;
    votes |= warp[lane].offer.votes << lane;
  }
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    if (!(present >> lane & 1))
      continue;
    unsigned source = warp[lane].source;
    warp[lane].answer = {
        present >> source & 1 ? warp[source].offer.value : ~0ULL, votes};
    warp[lane].state = State::Ready;
  }
  return true;
}

/// Returns whether any lane ran.
bool Scheduler::runWarp(std::span<Thread> warp) {
  bool ran = false;
  for (bool released = true; released;) {
    for (size_t i = 0; i < warp.size(); ++i) {
      if (Thread &lane = warp[inOrder(i, warp.size())];
          lane.state == State::Ready) {
        step(lane);
        ran = true;
      }
    }
    released = false;
    for (Thread &lane : warp)
      if (lane.state == State::AtWarp)
        released |= closeMeeting(warp, lane.mask);
  }
  return ran;
}

/// Returns whether any thread ran.
bool Scheduler::runBlock(Block &block) {
  // The kernel's library has one copy of its `__shared__` variables.
  std::span<std::byte> variables = launch.kernel->staticShared();
  copyUnchecked(variables.data(), block.savedVariables.data(),
                variables.size());
  machine.blockIndex = block.index;
  machine.dynamicShared =
      reinterpret_cast<unsigned char *>(block.dynamicShared.get());

  bool ranAtAll = false;
  for (bool ran = true; ran && block.running > 0; ranAtAll |= ran) {
    for (Thread &thread : block.threads) {
      current = &thread;
      if (thread.state == State::Waiting && (*thread.condition)())
        thread.state = State::Ready;
    }
    ran = false;
    for (size_t i = 0; i < block.warps.size(); ++i) {
      auto rest = std::span(block.threads)
                      .subspan(inOrder(i, block.warps.size()) * warpThreads);
      ran |= runWarp(rest.first(std::min<size_t>(rest.size(), warpThreads)));
    }
  }
  copyUnchecked(block.savedVariables.data(), variables.data(),
                variables.size());
  return ranAtAll;
}

bool Scheduler::wakeYielders() {
  bool woke = false;
  for (Block &block : cluster.blocks) {
    for (Thread &thread : block.threads) {
      if (thread.state == State::Yielding) {
        thread.state = State::Ready;
        woke = true;
      }
    }
  }
  return woke;
}

/// For when no thread can run. Names the first thread in each kind of wait.
void Scheduler::reportDeadlock() {
  std::map<std::string_view, Thread *> waits;
  for (Block &block : cluster.blocks)
    for (Thread &thread : block.threads)
      if (thread.state != State::Done)
        waits.emplace(thread.state == State::AtWarp ? "a meeting of its warp"
                                                    : thread.awaited,
                      &thread);
  std::string list;
  for (auto [awaited, thread] : waits) {
    list += atlas::rt::concat("\n  thread ", thread->index, " of block ",
                              thread->block->index.x, " waits at ", awaited);
    current = thread;
  }
  throw Fault(CUDA_ERROR_LAUNCH_FAILED, "deadlock:", list);
}

void Scheduler::runCluster() {
  while (cluster.running() > 0) {
    bool ran = false;
    for (size_t i = 0; i < launch.cluster; ++i)
      ran |= runBlock(cluster.blocks[inOrder(i, launch.cluster)]);
    if (!ran && !wakeYielders())
      reportDeadlock();
  }
}

CUresult Scheduler::run() try {
  active = this;
  auto [width, height, depth] = launch.grid;
  for (size_t number = size_t{width} * height * depth / launch.cluster;
       number-- > 0;) {
    for (Block &block : cluster.blocks) {
      size_t linear = number * launch.cluster + block.rank;
      block.start({static_cast<unsigned>(linear % width),
                   static_cast<unsigned>(linear / width % height),
                   static_cast<unsigned>(linear / width / height)});
    }
    backwards = number % 2 != 0;
    runCluster();
  }
  return CUDA_SUCCESS;
} catch (const Fault &caught) {
  auto [x, y, z] = current->block->index;
  std::fprintf(stderr, "stand-in: %s, block [%u,%u,%u], thread %u: %s\n",
               launch.kernel->info().name, x, y, z, current->index,
               caught.what());
  return caught.error;
}

} // namespace

CUresult execute(const Launch &launch) { return Scheduler(launch).run(); }

} // namespace standin
