//===- Module.cpp - atlas._native, the package's run path -----------------===//
//
// Binds the runtime's C API, and nothing of the compiler. atlas/_native.pyi
// describes the module to type checkers and to readers.
//
//===----------------------------------------------------------------------===//

#include "Module.h"

NB_MODULE(_native, module) { // NOLINT(performance-unnecessary-value-param)
  // A daemon thread's session is still alive at exit, and that is no leak.
  nanobind::set_leak_warnings(false);
  atlas::python::defineModel(module);
  atlas::python::defineContextPool(module);
  atlas::python::defineBatcher(module);
  atlas::python::defineFunction(module);
  atlas::python::defineMemory(module);
  atlas::python::defineProcess(module);
}
