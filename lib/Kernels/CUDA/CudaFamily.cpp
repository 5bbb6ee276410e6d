//===- CudaFamily.cpp - A kernel family for GPUs --------------------------===//

#include "lib/Kernels/CUDA/CudaFamily.h"

#include "lib/Kernels/FamilyRegistry.h"

using namespace mlir;

namespace atlas {

/// Whether a skeleton's own indices might not fit 32 bits. The margin covers
/// the overhang of tiles and windows.
static bool hasLargeTensor(FusionOp fusion) {
  constexpr int64_t limit = (int64_t(1) << 31) - (int64_t(1) << 26);
  bool wide = false;
  fusion->walk([&](Operation *op) {
    // An attention's scores have no storage, and are never linearized.
    if (op != fusion && !isa<Stage>(op->getParentOp()))
      return;
    for (Value value : op->getOperands())
      wide |= elementCount(value).upperBound() > limit;
    op->getAttrDictionary().walk([&](SizesAttr sizes) {
      for (const Expr &size : sizes.getValues())
        wide |= size.upperBound() > limit || size.lowerBound() < -limit;
    });
  });
  return wide;
}

CudaKernel emitCudaKernel(FusionOp fusion, StringRef name, const Device &device,
                          bool checked) {
  ScheduleAttr schedule = fusion.getScheduleAttr();
  const auto *family = static_cast<const CudaFamilyBase *>(
      FamilyRegistry::of(fusion).lookup(schedule.getFamily()));
  Match match = family->match(StageGraph(fusion), device);
  for (bool wideIndex = hasLargeTensor(fusion);; wideIndex = true) {
    KernelWriter writer(fusion, name, device, checked, wideIndex);
    declareCustomCode(writer);
    CudaKernel kernel = family->emitKernel(match.problem(), schedule, writer);
    if (!writer.overflowsIndex())
      return kernel;
  }
}

} // namespace atlas
