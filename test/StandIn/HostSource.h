//===- HostSource.h - Rewrites CUDA C++ for a host compiler -----*- C++ -*-===//
//
// Macros in device/builtins.cuh do most of the work, and this does the rest.
// Above all, it turns inline PTX into a call to the driver's interpreter:
//
//   asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
//
//   standin::asmStatement({"mapa.shared::cluster.u32 %0, %0, %1;"},
//       {standin::asmOutput(address)}, {standin::asmInput(rank)});
//
// So the compiler's own wrappers run, and the text of each instruction and the
// order of its operands are tested too. Every line keeps its number.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_STANDIN_HOSTSOURCE_H
#define ATLAS_TEST_STANDIN_HOSTSOURCE_H

#include <string>

namespace standin {

std::string toHostSource(std::string text);

} // namespace standin

#endif // ATLAS_TEST_STANDIN_HOSTSOURCE_H
