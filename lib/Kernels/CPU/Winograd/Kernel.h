//===- Kernel.h - The kernel of `cpu_winograd` ----------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_WINOGRAD_KERNEL_H
#define ATLAS_LIB_KERNELS_CPU_WINOGRAD_KERNEL_H

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/CPU/Common/Blocking.h"
#include "lib/Kernels/CPU/Common/ContractionProblem.h"

namespace atlas::cpu {

/// The patches of 2x2 pixels that cover a convolution's result: [N, H / 2,
/// W / 2], rounded up.
Shape winogradPatches(ConvOp conv);

/// The schedule's rows are patches.
void emitWinogradKernel(KernelEmitter &e, const ContractionProblem &whole,
                        const BlockedSchedule &schedule);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_WINOGRAD_KERNEL_H
