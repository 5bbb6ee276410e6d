//===- Variant.h - A model compiled for one target ------------------------===//

#ifndef ATLAS_LIB_COMPILER_VARIANT_H
#define ATLAS_LIB_COMPILER_VARIANT_H

#include "lib/Codegen/CPU/CpuProgram.h"
#include "lib/Codegen/CUDA/CudaKernel.h"
#include "lib/Codegen/KernelName.h"
#include "lib/Compiler/Progress.h"
#include "lib/Compiler/SizeClasses.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// What NVRTC made of a kernel.
struct CudaBinary {
  std::vector<uint8_t> cubin;
  std::string ptx;
  int64_t registers = 0, spillBytes = 0;
  /// Whether ptxas had to make the kernel's wgmma instructions run one by one.
  bool serialized = false;
};

/// One of the integer attributes of Analysis/Plan.h.
inline int64_t planned(mlir::func::FuncOp function, llvm::StringRef attribute) {
  return function->getAttrOfType<mlir::IntegerAttr>(attribute).getInt();
}

/// The model planned again, for small sizes. It launches its variant's kernels.
struct SizeClass {
  Limits limits;
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  llvm::SmallVector<unsigned> kernelOfLaunch = {};
};

struct Variant {
  const Device *target;
  mlir::OwningOpRef<mlir::func::FuncOp> function;

  /// The fusions in order, and the kernel of each. Equal fusions share one.
  llvm::SmallVector<FusionOp> launches = {};
  llvm::SmallVector<unsigned> kernelOfLaunch = {};

  /// Smallest first.
  std::vector<SizeClass> sizeClasses = {};

  CpuProgram cpu = {};
  std::vector<CudaKernel> cuda = {};
  std::vector<CudaBinary> binaries = {};

  size_t kernelCount() const {
    return target->isCpu() ? cpu.kernels.size() : cuda.size();
  }
  const KernelInterface &kernel(size_t number) const {
    if (target->isCpu())
      return cpu.kernels[number];
    return cuda[number];
  }
  const KernelInterface &kernelOf(size_t launch) const {
    return kernel(kernelOfLaunch[launch]);
  }
  int64_t planned(llvm::StringRef attribute) const {
    return atlas::planned(function.get(), attribute);
  }
};

/// The number also keeps a name like `exp` clear of the C library's.
inline std::string kernelName(FusionOp fusion, size_t number) {
  return describeFusion(fusion) + "_" + std::to_string(number);
}

/// Emits the kernels of a planned function: CUDA source, or CPU code.
mlir::LogicalResult emitKernels(Variant &variant, bool checked);

/// What NVRTC needs for every kernel, less the architecture.
std::vector<std::string> nvrtcOptions();
/// Fills in the binaries, for an architecture as NVRTC spells it.
mlir::LogicalResult compileCuda(Variant &variant, llvm::StringRef architecture,
                                Progress &progress);

/// The names of the model's nodes that went into `location`.
llvm::SmallVector<llvm::StringRef> nodeNames(mlir::Location location);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_VARIANT_H
