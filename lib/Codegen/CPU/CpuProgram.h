//===- CpuProgram.h - Fusions as machine code for the CPU -----------------===//

#ifndef ATLAS_LIB_CODEGEN_CPU_CPUPROGRAM_H
#define ATLAS_LIB_CODEGEN_CPU_CPUPROGRAM_H

#include "lib/Codegen/Kernel.h"
#include "lib/Device/Device.h"

namespace atlas {

struct CpuKernel : KernelInterface {
  /// The entry point's offset in the image.
  uint64_t entry = 0;
  /// What each thread needs while it runs the kernel.
  Expr scratchBytes;
};

/// Kernels, compiled and linked; see CpuCode in runtime/format/artifact.fbs.
struct CpuProgram {
  struct Import {
    std::string name;
    uint64_t slot;
  };

  std::vector<CpuKernel> kernels;
  std::vector<uint8_t> image;
  std::vector<Import> imports;
  std::vector<std::string> features;
  /// The C++ compiler that built the custom ops, and the headers that it read.
  std::vector<std::string> filesRead;
};

namespace cpu {
class KernelEmitter;

/// Writes the body of a fusion's kernel. It may be called from many threads.
using BodyEmitter = llvm::function_ref<void(FusionOp, KernelEmitter &)>;

/// Compiles and links a kernel for each of `fusions`, called by `names`.
mlir::FailureOr<CpuProgram> buildProgram(llvm::ArrayRef<FusionOp> fusions,
                                         llvm::ArrayRef<std::string> names,
                                         const Device &device, bool checked,
                                         BodyEmitter emitBody);

/// Loads the dialects that buildProgram needs. Constant folding calls that from
/// within a pass, where it is too late to load any.
void loadDialects(mlir::MLIRContext &context);
} // namespace cpu

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_CPU_CPUPROGRAM_H
