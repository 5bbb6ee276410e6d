//===- Cancellation.cpp - Ending a long call early ------------------------===//

#include "runtime/support/Cancellation.h"

namespace atlas::rt {
namespace {

struct ThreadState {
  CancelCheck check = nullptr;
  void *user = nullptr;
  CancellableCall *call = nullptr;
  /// The check may call the runtime, and is not entered again from there.
  bool isChecking = false;
};

thread_local ThreadState thread;

} // namespace

void setCancelCheck(CancelCheck check, void *user) {
  thread.check = check;
  thread.user = user;
}

CancellableCall::CancellableCall() : outer(std::exchange(thread.call, this)) {}

CancellableCall::~CancellableCall() { thread.call = outer; }

UncancellableScope::UncancellableScope()
    : suspended(std::exchange(thread.call, nullptr)) {}

UncancellableScope::~UncancellableScope() { thread.call = suspended; }

Status CancellableCall::poll() {
  if (!thread.check || !thread.call || thread.isChecking)
    return {};
  auto &due = thread.call->due;
  auto now = std::chrono::steady_clock::now();
  if (!due)
    due = now + cancelCheckPeriod;
  if (now < *due)
    return {};
  due = now + cancelCheckPeriod;
  thread.isChecking = true;
  bool cancels = thread.check(thread.user) != 0;
  thread.isChecking = false;
  return cancels ? failure(Code::Cancelled, "cancelled") : Status();
}

} // namespace atlas::rt
