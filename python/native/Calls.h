//===- Calls.h - Calls between Python and the runtime -----------*- C++ -*-===//
//
// The module holds the GIL except inside callRuntime() and the deleter of an
// Owner. Every failure leaves it as an atlas.Error.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PYTHON_NATIVE_CALLS_H
#define ATLAS_PYTHON_NATIVE_CALLS_H

#include <nanobind/nanobind.h>

#include "atlas/runtime.h"

#include <cxxabi.h>
#include <memory>
#include <unistd.h>

namespace atlas::python {

namespace nb = nanobind;

/// Decodes the runtime's text. A model's names need not be UTF-8.
nb::str decode(const char *text);

/// As os.fsencode.
nb::bytes encodePath(nb::handle path);

/// Raises an atlas.Error.
[[noreturn]] void raiseError(const nb::str &message,
                             atlas_status_code code = ATLAS_INVALID_ARGUMENT);

/// Frees `status`, and raises its failure. An exception from a signal handler
/// that ran during the call is raised instead.
void check(atlas_status *status);

/// Runs `body`, which may wait for the GIL.
///
/// Once the interpreter is exiting, CPython before 3.14 calls pthread_exit in a
/// daemon thread that asks for the GIL. Unwinding this module's frames would
/// abort the process, so the thread sleeps instead, as it does from 3.14.
auto sleepingIfPythonExits(auto &&body) {
  try {
    return body();
  } catch (abi::__forced_unwind &) {
    while (true)
      pause();
  }
}

/// Calls a method that is written in Python.
nb::object callMethod(nb::handle self, const char *name, auto &&...arguments) {
  return sleepingIfPythonExits([&] { return self.attr(name)(arguments...); });
}

/// Releases the GIL while it lives. Unlike nb::gil_scoped_release, it is safe
/// in a daemon thread.
class ReleasedGil {
public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil &) = delete;
  ReleasedGil &operator=(const ReleasedGil &) = delete;
  ~ReleasedGil() {
    sleepingIfPythonExits([&] { PyEval_RestoreThread(thread); });
  }

private:
  PyThreadState *thread = PyEval_SaveThread();
};

/// Has this thread's long calls ask `predicate`, or nothing if it is None,
/// whether to end early. Returns the one that it replaces.
nb::object swapCancelPredicate(nb::object predicate);

/// An atlas_cancel_check. Python only notes a signal when it arrives; this runs
/// the handlers, and cancels the call if one raises or the predicate says so.
int shouldCancel(void *user);

/// Runs `body`, a call that may take long, without the GIL and open to Ctrl-C,
/// and checks the status that it returns.
void callRuntime(auto &&body) {
  atlas_set_cancel_check(shouldCancel, nullptr);
  atlas_status *status = nullptr;
  {
    ReleasedGil released;
    status = body();
  }
  check(status);
}

/// Freeing a handle waits for its work. At exit the handle is left alone, since
/// another thread may still be running, and the driver may be gone.
template <auto Free>
struct Deleter {
  void operator()(auto *handle) const {
    if (!Py_IsInitialized())
      return;
    ReleasedGil released;
    Free(handle);
  }
};

template <typename Handle, auto Free>
using Owner = std::unique_ptr<Handle, Deleter<Free>>;

} // namespace atlas::python

#endif // ATLAS_PYTHON_NATIVE_CALLS_H
