//===- Unported.h - The families that are no KernelFamily yet -------------===//

#ifndef ATLAS_LIB_KERNELS_UNPORTED_H
#define ATLAS_LIB_KERNELS_UNPORTED_H

#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/CostModel.h"

namespace atlas {

using Schedules = llvm::SmallVector<ScheduleAttr>;

//===----------------------------------------------------------------------===//
// What fusion may leave to an anchor's kernel
//===----------------------------------------------------------------------===//

/// Whether the kernel is as well off computing this operand's elements as it
/// reads them (a prologue) as it would be with the operand stored first.
bool absorbsComputation(mlir::OpOperand &operand, const Device &target);

/// Whether the kernel reads this operand, a chain of views of a stored tensor,
/// at full speed. If not, fusion stores a dense copy.
bool readsInPlace(mlir::OpOperand &operand, const Device &target);

//===----------------------------------------------------------------------===//
// The families, a file each
//===----------------------------------------------------------------------===//

Schedules cpuAttentionSchedules(FusionOp fusion, const Device &target);
Schedules cpuDepthwiseSchedules(FusionOp fusion, const Device &target);
Schedules cpuWinogradSchedules(FusionOp fusion, const Device &target);
Schedules cpuDotSchedules(FusionOp fusion, const Device &target);
Schedules cpuProductSchedules(FusionOp fusion, const Device &target);
Schedules cpuReductionSchedules(FusionOp fusion, const Device &target);
Schedules cpuLoopSchedules(FusionOp fusion, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_UNPORTED_H
