//===- Variant.h - A model compiled for one target ------------------------===//

#ifndef ATLAS_LIB_ARTIFACT_VARIANT_H
#define ATLAS_LIB_ARTIFACT_VARIANT_H

#include "lib/Codegen/CPU/CpuProgram.h"
#include "lib/Codegen/CUDA/CudaKernel.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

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

/// Upper bounds, by the dimension's name. Others keep their own.
using Limits = std::map<std::string, int64_t>;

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

/// What NVRTC needs for every kernel, less the architecture.
inline std::vector<std::string> nvrtcOptions() { return {"--std=c++20"}; }

} // namespace atlas

#endif // ATLAS_LIB_ARTIFACT_VARIANT_H
