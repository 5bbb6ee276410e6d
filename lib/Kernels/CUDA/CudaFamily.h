//===- CudaFamily.h - A kernel family for GPUs ----------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_CUDAFAMILY_H
#define ATLAS_LIB_KERNELS_CUDA_CUDAFAMILY_H

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "lib/Kernels/KernelFamily.h"

namespace atlas {

class CudaFamilyBase : public KernelFamily {
public:
  bool isForCpu() const final { return false; }

  virtual CudaKernel emitKernel(const Problem &problem, ScheduleAttr schedule,
                                KernelWriter &writer) const = 0;
};

/// What `emit` says of a launch, beyond its resources.
struct Launch {
  /// In blocks.
  Shape grid;
  /// Whether the blocks stride over the work that the grid counts, so that the
  /// runtime launches at most `blocksPerSm` of them for each SM.
  bool isPersistent = false;
  /// The tensor cores' operand type, if the kernel uses them.
  mlir::Type tensorCoreType = {};
};

template <typename ProblemT, typename Schedule>
class CudaFamily : public TypedFamily<CudaFamilyBase, ProblemT, Schedule> {
public:
  /// Adds the kernel's includes, hooks and statements to `writer`.
  virtual Launch emit(const ProblemT &problem, const Schedule &schedule,
                      KernelWriter &writer) const = 0;

  CudaKernel emitKernel(const Problem &matched, ScheduleAttr attribute,
                        KernelWriter &writer) const final {
    const auto &problem = static_cast<const ProblemT &>(matched);
    auto schedule = fromAttribute<Schedule>(attribute);
    Resources block = this->resources(problem, schedule);
    Launch launch = emit(problem, schedule, writer);
    return writer.finish(
        {.grid = launch.grid,
         .threads = block.threads,
         .sharedBytes = block.sharedBytes,
         .cluster = block.clusterSize,
         .minBlocks = block.blocksPerSm,
         .persistentBlocks = launch.isPersistent ? block.blocksPerSm : 0,
         .tensorCoreType = launch.tensorCoreType});
  }
};

/// The kernel for a scheduled fusion. `checked` asserts every index.
CudaKernel emitCudaKernel(FusionOp fusion, llvm::StringRef name,
                          const Device &device, bool checked);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_CUDAFAMILY_H
