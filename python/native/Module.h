//===- Module.h - The parts of atlas._native --------------------*- C++ -*-===//

#ifndef ATLAS_PYTHON_NATIVE_MODULE_H
#define ATLAS_PYTHON_NATIVE_MODULE_H

#include <nanobind/nanobind.h>

namespace atlas::python {

void defineModel(nanobind::module_ &module);
void defineContextPool(nanobind::module_ &module);
void defineBatcher(nanobind::module_ &module);
void defineFunction(nanobind::module_ &module);
void defineMemory(nanobind::module_ &module);
void defineProcess(nanobind::module_ &module);

} // namespace atlas::python

#endif // ATLAS_PYTHON_NATIVE_MODULE_H
