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

/// A number for each of some dimensions, by name.
using Limits = std::map<std::string, int64_t>;

/// The runs that a plan is made for.
struct SizeRange {
  /// Upper bounds and hints. Other dimensions keep their own.
  Limits limits, hints = {};
  /// For open dimensions: beyond this much work, a later plan is faster.
  std::optional<SizeLimit> work = std::nullopt;
};

/// The model, or a segment of it, planned again for some sizes. It launches its
/// variant's kernels.
struct SizeClass {
  SizeRange range;
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  /// Its position among the variant's straightFunctions.
  size_t segment = 0;
  llvm::SmallVector<unsigned> kernelOfLaunch = {};
};

struct Variant {
  const Device *target;
  mlir::OwningOpRef<mlir::func::FuncOp> function;

  /// The fusions in order, and the kernel of each. Equal fusions share one.
  llvm::SmallVector<FusionOp> launches = {};
  llvm::SmallVector<unsigned> kernelOfLaunch = {};

  /// For each segment in turn, smallest first.
  std::vector<SizeClass> sizeClasses = {};

  CpuProgram cpu = {};
  std::vector<CudaKernel> cuda = {};
  std::vector<CudaBinary> binaries = {};

  /// The work on parameters alone, if there is any. Only an artifact has it
  /// compiled.
  std::unique_ptr<Variant> prepare = nullptr;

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
  /// How `fusion` launches a kernel. That may have been made for a fusion whose
  /// dimensions have other names.
  KernelInterface interfaceFor(FusionOp fusion, size_t number) const;
  /// What a run must pass to take `plan`, whose fusions launch `kernels`.
  std::vector<SizeLimit> guardsOf(mlir::func::FuncOp plan,
                                  llvm::ArrayRef<unsigned> kernels,
                                  const SizeRange &range = {}) const;
  int64_t planned(llvm::StringRef attribute) const {
    return atlas::planned(function.get(), attribute);
  }
};

/// What NVRTC needs for every kernel, less the architecture.
inline std::vector<std::string> nvrtcOptions() { return {"--std=c++20"}; }

} // namespace atlas

#endif // ATLAS_LIB_ARTIFACT_VARIANT_H
