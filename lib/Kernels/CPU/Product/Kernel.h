//===- Kernel.h - The kernel of `cpu_product` -----------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_PRODUCT_KERNEL_H
#define ATLAS_LIB_KERNELS_CPU_PRODUCT_KERNEL_H

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/CPU/Common/Blocking.h"
#include "lib/Kernels/CPU/Common/ContractionProblem.h"

namespace atlas::cpu {

void emitProductKernel(KernelEmitter &e, const ContractionProblem &product,
                       const BlockedSchedule &schedule);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_PRODUCT_KERNEL_H
