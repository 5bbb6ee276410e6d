//===- Calls.cpp - Calls between Python and the runtime -------------------===//

#include "Calls.h"

#include <cstring>
#include <utility>

namespace atlas::python {
namespace {

/// An owned reference, or null. It is no nb::object, because a thread's
/// destructors run without the GIL.
thread_local PyObject *cancelPredicate = nullptr;

} // namespace

nb::str decode(const char *text) {
  PyObject *decoded =
      PyUnicode_DecodeUTF8(text, std::strlen(text), "backslashreplace");
  if (!decoded)
    throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::bytes encodePath(nb::handle path) {
  PyObject *encoded = nullptr;
  if (!sleepingIfPythonExits(
          [&] { return PyUnicode_FSConverter(path.ptr(), &encoded); }))
    throw nb::python_error();
  return nb::steal<nb::bytes>(encoded);
}

void raiseError(const nb::str &message, atlas_status_code code) {
  nb::object errors = sleepingIfPythonExits(
      [] { return nb::module_::import_("atlas._errors"); });
  nb::object error = callMethod(errors, "from_status", message, int(code));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void check(atlas_status *status) {
  std::unique_ptr<atlas_status, decltype(&atlas_status_free)> owner(
      status, atlas_status_free);
  if (PyErr_Occurred())
    throw nb::python_error();
  if (status)
    raiseError(decode(atlas_status_get_message(status)),
               atlas_status_get_code(status));
}

nb::object swapCancelPredicate(nb::object predicate) {
  PyObject *next = predicate.is_none() ? nullptr : predicate.release().ptr();
  PyObject *previous = std::exchange(cancelPredicate, next);
  return previous ? nb::steal(previous) : nb::none();
}

int shouldCancel(void *user) {
  // Only the main thread runs handlers, so no other need wait for the GIL.
  if (gettid() != getpid() && !cancelPredicate)
    return 0;
  return sleepingIfPythonExits([] {
    PyGILState_STATE before = PyGILState_Ensure();
    bool cancels = PyErr_Occurred() || PyErr_CheckSignals() != 0;
    if (!cancels && cancelPredicate) {
      PyObject *answer = PyObject_CallNoArgs(cancelPredicate);
      cancels = answer != Py_False; // Null if it has raised.
      Py_XDECREF(answer);
    }
    PyGILState_Release(before);
    return cancels;
  });
}

} // namespace atlas::python
