//===- Scheduler.cpp - Runs a launch's threads ----------------------------===//

#include "Scheduler.h"
#include "Fiber.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace standin {
namespace {

enum class State : unsigned char { Ready, AtWarp, AtBlock, Done };

struct Thread {
  State state = State::Ready;
  /// Only from its start to its end, so threads that never wait share one.
  std::unique_ptr<Fiber> fiber;
  unsigned mask = 0;
  unsigned source = 0;
  Exchange offer{};
  Exchange answer{};
};

/// Unlike memset, this may cross the sanitizer's red zones.
void poison(void *start, size_t bytes) {
  asm volatile("rep stosb"
               : "+D"(start), "+c"(bytes)
               : "a"(poisonByte)
               : "memory");
}

class Scheduler {
public:
  explicit Scheduler(const Launch &launch);
  Scheduler(const Scheduler &) = delete;
  ~Scheduler() { std::free(machine.dynamicShared); }

  CUresult run();

private:
  // These run on a thread's fiber.
  static void serveThreads();
  static int meetBlock(bool vote);
  static Exchange meetWarp(unsigned mask, unsigned source, Exchange offer);
  static void abandon(const char *expression, const char *file, unsigned line);
  static Thread &self() {
    return active->threads[active->machine.threadIndex.x];
  }
  static void waitAs(State state) {
    self().state = state;
    Fiber::suspend();
  }

  void runBlock();
  void runWarp(std::span<Thread> warp);
  void step(Thread &thread);
  void fail(CUresult error, const std::string &why);
  size_t inOrder(size_t i, size_t count) const {
    return backwards ? count - 1 - i : i;
  }

  static inline Scheduler *active = nullptr;
  static inline std::vector<std::unique_ptr<Fiber>> idleFibers;

  const Launch &launch;
  std::vector<void *> parameters;
  Machine machine{};
  std::vector<Thread> threads;
  bool backwards = false;
  int votes = 0;
  int lastVotes = 0;
  CUresult result = CUDA_SUCCESS;
};

Scheduler::Scheduler(const Launch &launch)
    : launch(launch), threads(launch.threads) {
  for (const std::string &parameter : launch.parameters)
    parameters.push_back(const_cast<char *>(parameter.data()));
  void *shared = nullptr;
  if (launch.sharedBytes && posix_memalign(&shared, 1024, launch.sharedBytes))
    throw std::bad_alloc();
  machine = {.blockSize = {launch.threads, 1, 1},
             .gridSize = launch.grid,
             .dynamicShared = static_cast<unsigned char *>(shared),
             .meetBlock = meetBlock,
             .meetWarp = meetWarp,
             .abandon = abandon};
}

void Scheduler::serveThreads() {
  while (true) {
    active->launch.kernel->info().run(&active->machine,
                                      active->parameters.data());
    waitAs(State::Done);
  }
}

int Scheduler::meetBlock(bool vote) {
  active->votes += vote;
  waitAs(State::AtBlock);
  return active->lastVotes;
}

Exchange Scheduler::meetWarp(unsigned mask, unsigned source, Exchange offer) {
  if (!(mask >> active->machine.threadIndex.x % warpThreads & 1))
    active->fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "it is not in its own mask");
  Thread &thread = self();
  thread.mask = mask;
  thread.source = source;
  thread.offer = offer;
  waitAs(State::AtWarp);
  return thread.answer;
}

void Scheduler::abandon(const char *expression, const char *file,
                        unsigned line) {
  if (expression)
    active->fail(CUDA_ERROR_ASSERT, std::string(file) + ":" +
                                        std::to_string(line) + ": Assertion `" +
                                        expression + "` failed");
  else
    active->fail(CUDA_ERROR_LAUNCH_FAILED, "trap");
  waitAs(State::AtBlock); // For ever.
}

void Scheduler::fail(CUresult error, const std::string &why) {
  auto [x, y, z] = machine.blockIndex;
  std::fprintf(stderr, "stand-in: %s, block [%u,%u,%u], thread %u: %s\n",
               launch.kernel->info().name, x, y, z, machine.threadIndex.x,
               why.c_str());
  result = error;
}

void Scheduler::step(Thread &thread) {
  if (!thread.fiber && idleFibers.empty()) {
    thread.fiber = std::make_unique<Fiber>(serveThreads);
  } else if (!thread.fiber) {
    thread.fiber = std::move(idleFibers.back());
    idleFibers.pop_back();
  }
  machine.threadIndex.x = &thread - threads.data();
  thread.fiber->resume();
  if (thread.state == State::Done)
    idleFibers.push_back(std::move(thread.fiber));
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

void Scheduler::runWarp(std::span<Thread> warp) {
  for (bool released = true; released;) {
    for (size_t i = 0; i < warp.size(); ++i) {
      if (result != CUDA_SUCCESS)
        return;
      if (Thread &lane = warp[inOrder(i, warp.size())];
          lane.state == State::Ready)
        step(lane);
    }
    released = false;
    for (Thread &lane : warp)
      if (lane.state == State::AtWarp)
        released |= closeMeeting(warp, lane.mask);
  }
  if (result == CUDA_SUCCESS &&
      std::ranges::count(warp, State::AtWarp, &Thread::state) != 0)
    fail(CUDA_ERROR_LAUNCH_FAILED,
         "deadlock: its warp waits for a lane that waits elsewhere");
}

void Scheduler::runBlock() {
  poison(machine.dynamicShared, launch.sharedBytes);
  std::span<std::byte> variables = launch.kernel->staticShared();
  poison(variables.data(), variables.size());
  for (Thread &thread : threads)
    thread.state = State::Ready;

  size_t warps = (threads.size() + warpThreads - 1) / warpThreads;
  for (bool released = true; released && result == CUDA_SUCCESS;) {
    for (size_t i = 0; i < warps; ++i) {
      auto rest = std::span(threads).subspan(inOrder(i, warps) * warpThreads);
      runWarp(rest.first(std::min<size_t>(rest.size(), warpThreads)));
    }
    lastVotes = std::exchange(votes, 0);
    released = false;
    for (Thread &thread : threads) {
      if (thread.state == State::AtBlock) {
        thread.state = State::Ready;
        released = true;
      }
    }
  }
}

CUresult Scheduler::run() {
  active = this;
  auto [width, height, depth] = launch.grid;
  for (size_t block = size_t{width} * height * depth;
       block-- > 0 && result == CUDA_SUCCESS;) {
    machine.blockIndex = {static_cast<unsigned>(block % width),
                          static_cast<unsigned>(block / width % height),
                          static_cast<unsigned>(block / width / height)};
    backwards = block % 2 != 0;
    runBlock();
  }
  return result;
}

} // namespace

CUresult execute(const Launch &launch) { return Scheduler(launch).run(); }

} // namespace standin
