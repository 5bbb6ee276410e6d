//===- Kernel.h - The kernel of `cpu_integer_product` ---------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_INTEGERPRODUCT_KERNEL_H
#define ATLAS_LIB_KERNELS_CPU_INTEGERPRODUCT_KERNEL_H

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/CPU/Common/Blocking.h"
#include "lib/Kernels/CPU/Common/ContractionProblem.h"

namespace atlas::cpu {

/// The schedule's depth is in bytes, and a multiple of a vector's.
void emitIntegerProductKernel(KernelEmitter &e,
                              const ContractionProblem &product,
                              const BlockedSchedule &schedule);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_INTEGERPRODUCT_KERNEL_H
