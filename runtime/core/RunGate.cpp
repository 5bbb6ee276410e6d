//===- RunGate.cpp - Keeps runs and swaps apart ---------------------------===//

#include "runtime/core/RunGate.h"

namespace atlas::rt {

RunGate::Membership::Membership(RunGate *gate, const Executor &queue)
    : gate(gate), queue(queue) {
  if (!gate)
    return;
  Locks &own = gate->locks();
  std::scoped_lock lock(own.listing);
  own.queues.push_back(&queue);
}

RunGate::Membership::~Membership() {
  if (!gate)
    return;
  (void)catchExceptions([&] { return queue.drain(); });
  Locks &own = gate->locks();
  std::scoped_lock lock(own.listing);
  std::erase(own.queues, &queue);
}

RunGate::~RunGate() {
  if (Locks *last = current; !last->origin.isInherited())
    delete last;
}

RunGate::Locks &RunGate::locks() {
  Locks *known = current;
  if (known->origin.isInherited()) {
    auto fresh = std::make_unique<Locks>();
    if (current.compare_exchange_strong(known, fresh.get()))
      known = fresh.release();
  }
  return *known;
}

RunGate::Pass RunGate::admitRun() {
  Locks &own = locks();
  std::scoped_lock turn(own.turnstile);
  return Pass(own.inside);
}

Status RunGate::whileClosed(const std::function<Status()> &swap) {
  Locks &own = locks();
  std::unique_lock turn(own.turnstile);
  std::scoped_lock alone(own.inside);
  // The next run waits inside the turnstile, and so precedes the next swap.
  turn.unlock();
  {
    std::scoped_lock lock(own.listing);
    for (const Executor *queue : own.queues)
      ATLAS_TRY(queue->drain());
  }
  return swap();
}

} // namespace atlas::rt
