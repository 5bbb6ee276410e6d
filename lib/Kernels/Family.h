//===- Family.h - Kinds of kernel, and their schedules --------------------===//
//
// A family is one way to compute a fusion, with parameters. It lists the legal
// schedules for a fusion on a target, best first. Tiling takes the first of the
// first family that has any; tuning times more of them. The emitter for the
// family's name then turns the fusion and its schedule into a kernel.
//
// All of this is a pure function of the fusion and the target. Dynamic extents
// are scheduled for their upper bounds, and must be right for all values.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_FAMILY_H
#define ATLAS_LIB_KERNELS_FAMILY_H

#include "lib/Device/Device.h"
#include "lib/Dialect/Ops.h"

namespace atlas {

using Schedules = llvm::SmallVector<ScheduleAttr>;

/// Global memory that a kernel needs besides its tensors.
struct ExtraMemory {
  /// Uninitialised, and the kernel's own while it runs.
  int64_t scratchBytes = 0;
  /// Zero before the first launch. The kernel must leave it zero.
  int64_t counterBytes = 0;
};

struct Family {
  llvm::StringRef name;
  /// Empty where the family doesn't apply.
  Schedules (*candidates)(FusionOp, const Device &);
  /// Null if no schedule needs any.
  ExtraMemory (*extraMemory)(FusionOp, ScheduleAttr) = nullptr;
};

bool isFamily(llvm::StringRef name);
/// Every family's candidates, the preferred family's first.
Schedules candidateSchedules(FusionOp fusion, const Device &target);
/// The memory that the fusion's own schedule needs.
ExtraMemory extraMemory(FusionOp fusion);

/// A text that two fusions share exactly when one kernel can serve both, given
/// the same schedule. It leaves out the attributes that are `ignored`.
std::string fingerprint(FusionOp fusion,
                        llvm::ArrayRef<llvm::StringRef> ignored = {});

//===----------------------------------------------------------------------===//
// What fusion may leave to an anchor's kernel
//===----------------------------------------------------------------------===//

/// Whether the kernel is as well off computing this operand's elements as it
/// reads them (a prologue) as it would be with the operand stored first.
bool absorbsComputation(mlir::OpOperand &operand, const Device &target);

/// Whether the kernel reads this operand, a chain of views of a stored tensor,
/// at full speed. If not, fusion stores a dense copy.
bool readsInPlace(mlir::OpOperand &operand, const Device &target);

/// Whether this operand is a concatenation of views of stored tensors, which
/// the kernel reads where they are.
bool readsPieces(mlir::OpOperand &operand, const Device &target);

//===----------------------------------------------------------------------===//
// The families, a file each
//===----------------------------------------------------------------------===//

Schedules depthwiseSchedules(FusionOp fusion, const Device &target);
Schedules skinnySchedules(FusionOp fusion, const Device &target);
Schedules wgmmaSchedules(FusionOp fusion, const Device &target);
Schedules mmaSchedules(FusionOp fusion, const Device &target);
Schedules fmaSchedules(FusionOp fusion, const Device &target);
Schedules reductionSchedules(FusionOp fusion, const Device &target);
Schedules transposeSchedules(FusionOp fusion, const Device &target);
Schedules loopSchedules(FusionOp fusion, const Device &target);

Schedules cpuAttentionSchedules(FusionOp fusion, const Device &target);
Schedules cpuDepthwiseSchedules(FusionOp fusion, const Device &target);
Schedules cpuWinogradSchedules(FusionOp fusion, const Device &target);
Schedules cpuDotSchedules(FusionOp fusion, const Device &target);
Schedules cpuProductSchedules(FusionOp fusion, const Device &target);
Schedules cpuReductionSchedules(FusionOp fusion, const Device &target);
Schedules cpuLoopSchedules(FusionOp fusion, const Device &target);

/// The most elements, a power of two, that one thread should move together:
/// they divide `extent`, and make at most 16 bytes of the narrowest large
/// tensor of `fusion`.
int64_t vectorWidth(FusionOp fusion, const Expr &extent);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_FAMILY_H
