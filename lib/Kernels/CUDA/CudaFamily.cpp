//===- CudaFamily.cpp - A kernel family for GPUs --------------------------===//

#include "lib/Kernels/CUDA/CudaFamily.h"

#include "lib/Analysis/SizeLimits.h"
#include "lib/Kernels/FamilyRegistry.h"

using namespace mlir;

namespace atlas {

/// The sizes that a skeleton's own indices may reach.
static std::vector<Expr> sizesOf(FusionOp fusion) {
  std::vector<Expr> all;
  fusion->walk([&](Operation *op) {
    // An attention's scores have no storage, and are never linearized.
    if (op != fusion && !isa<Stage>(op->getParentOp()))
      return;
    for (Value value : op->getOperands())
      all.push_back(elementCount(value));
    op->getAttrDictionary().walk(
        [&](SizesAttr sizes) { llvm::append_range(all, sizes.getValues()); });
  });
  return all;
}

/// The kernel with 32-bit indices, if its bounds or a guard can make them safe.
static std::optional<CudaKernel>
emitNarrow(FusionOp fusion, KernelWriter writer,
           function_ref<CudaKernel(KernelWriter &)> emit) {
  // The margin covers the overhang of tiles and windows.
  constexpr int64_t limit = (int64_t(1) << 31) - (int64_t(1) << 26);
  std::vector<Expr> large = sizesOf(fusion);
  std::erase_if(large, [](const Expr &size) {
    return size.upperBound() <= limit && size.lowerBound() >= -limit;
  });
  if (!large.empty() && !isGuarded(fusion))
    return std::nullopt;
  CudaKernel kernel = emit(writer);
  llvm::append_range(large, writer.largeIndices());
  if (large.empty())
    return kernel;
  Expr reach = magnitudeBound(large);
  if (!isGuarded(fusion) || reach.hint() > limit)
    return std::nullopt;
  kernel.guards.push_back({reach, limit});
  return kernel;
}

CudaKernel emitCudaKernel(FusionOp fusion, StringRef name, const Device &device,
                          bool checked) {
  ScheduleAttr schedule = fusion.getScheduleAttr();
  const auto *family = static_cast<const CudaFamilyBase *>(
      FamilyRegistry::of(fusion).lookup(schedule.getFamily()));
  Match match = family->match(StageGraph(fusion), device);
  auto emit = [&](KernelWriter &writer) {
    declareCustomCode(writer);
    return family->emitKernel(match.problem(), schedule, writer);
  };
  if (std::optional<CudaKernel> kernel = emitNarrow(
          fusion, {fusion, name, device, checked, /*wideIndex=*/false}, emit))
    return std::move(*kernel);
  KernelWriter writer(fusion, name, device, checked, /*wideIndex=*/true);
  return emit(writer);
}

} // namespace atlas
