//===- Calls.cpp - Calls between Python and the runtime -------------------===//

#include "Calls.h"

#include <cstring>

namespace atlas::python {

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

int runSignalHandlers(void *user) {
  // Only the main thread runs handlers, so no other need wait for the GIL.
  if (gettid() != getpid())
    return 0;
  nb::gil_scoped_acquire held;
  return PyErr_Occurred() || PyErr_CheckSignals() != 0;
}

} // namespace atlas::python
