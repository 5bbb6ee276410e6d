//===- Cancellation.h - Ending a long call early ----------------*- C++ -*-===//
//
// A thread may have a check, which the runtime calls on that thread once in
// each period of a long call. Python runs its signal handlers from it.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SUPPORT_CANCELLATION_H
#define ATLAS_RUNTIME_SUPPORT_CANCELLATION_H

#include "runtime/support/Status.h"

#include <chrono>

namespace atlas::rt {

inline constexpr std::chrono::milliseconds cancelCheckPeriod(50);

/// Returns nonzero to cancel the call.
using CancelCheck = int (*)(void *user);

/// For this thread's calls. Null removes the check.
void setCancelCheck(CancelCheck check, void *user);

/// Lasts as long as one call of the API. Outside one, nothing is cancelled.
class CancellableCall {
public:
  CancellableCall();
  CancellableCall(const CancellableCall &) = delete;
  ~CancellableCall();

  /// Gives Code::Cancelled if the thread's check is due, and asks for it. It is
  /// cheap enough to call before each launch.
  static Status poll();

private:
  CancellableCall *outer;
  /// Unset until the first poll, so that most calls never read the clock.
  std::optional<std::chrono::steady_clock::time_point> due;
};

/// While it lasts, the thread's call is not cancelled.
class UncancellableScope {
public:
  UncancellableScope();
  UncancellableScope(const UncancellableScope &) = delete;
  ~UncancellableScope();

private:
  CancellableCall *suspended;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_CANCELLATION_H
