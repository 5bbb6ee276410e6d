//===- LocalCpu.h - Which of the CPU's targets this machine runs ----------===//

#ifndef ATLAS_LIB_COMPILER_LOCALCPU_H
#define ATLAS_LIB_COMPILER_LOCALCPU_H

#include "lib/Device/Device.h"
#include "runtime/cpu/Features.h"
#include "llvm/ADT/STLExtras.h"

namespace atlas {

/// The best target that this machine can run, and no better than `best`.
inline const Device *localCpuTarget(llvm::StringRef best = "cpu") {
  const Device *target = Device::lookup(best);
  // The last of them needs no extensions.
  while (!llvm::all_of(target->cpuExtensions, rt::hasCpuFeature))
    ++target;
  return target;
}

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_LOCALCPU_H
