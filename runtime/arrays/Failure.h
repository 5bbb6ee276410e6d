//===- Failure.h - How atlas-run gives up -----------------------*- C++ -*-===//
//
// Like the runtime's C++ wrapper, the tool throws. main() prints the message.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_ARRAYS_FAILURE_H
#define ATLAS_RUNTIME_ARRAYS_FAILURE_H

#include "runtime/support/Status.h"

#include <stdexcept>

namespace atlas::run {

using rt::concat;

template <typename... Parts>
[[noreturn]] void fail(const Parts &...message) {
  throw std::runtime_error(concat(message...));
}

inline void check(const rt::Status &status) {
  if (!status.ok())
    fail(status.message());
}

template <typename T>
T take(rt::Result<T> result) {
  check(result.status());
  return std::move(*result);
}

/// Calls `body`, and starts the message of any failure with `where`.
template <typename Body>
auto within(const std::string &where, Body body) {
  try {
    return body();
  } catch (const std::runtime_error &error) {
    fail(where, ": ", error.what());
  }
}

} // namespace atlas::run

#endif // ATLAS_RUNTIME_ARRAYS_FAILURE_H
