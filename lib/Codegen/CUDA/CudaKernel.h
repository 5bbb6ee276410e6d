//===- CudaKernel.h - Fusions as CUDA C++ ---------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_CUDA_CUDAKERNEL_H
#define ATLAS_LIB_CODEGEN_CUDA_CUDAKERNEL_H

#include "lib/Codegen/Kernel.h"
#include "lib/Device/Device.h"

namespace atlas {

struct CudaKernel : KernelInterface {
  /// One translation unit, which includes only device headers.
  std::string source;
  int64_t threads = 0;
  /// Dynamic shared memory.
  int64_t sharedBytes = 0;
  /// Blocks in a cluster, along x.
  int64_t cluster = 1;
  /// If not 0, the blocks stride over the work that the grid counts, and the
  /// runtime launches at most this many for each multiprocessor.
  int64_t persistentBlocks = 0;
};

/// A .cuh file of lib/.
struct DeviceHeader {
  llvm::StringRef name, text;
};

/// The headers that `kernels` include, directly or not.
llvm::SmallVector<DeviceHeader>
deviceHeadersOf(llvm::ArrayRef<CudaKernel> kernels);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_CUDA_CUDAKERNEL_H
