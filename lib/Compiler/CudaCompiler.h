//===- CudaCompiler.h - Runs NVRTC on all cores ---------------------------===//

#ifndef ATLAS_LIB_COMPILER_CUDACOMPILER_H
#define ATLAS_LIB_COMPILER_CUDACOMPILER_H

#include "lib/Artifact/Variant.h"
#include "lib/Compiler/Progress.h"
#include "runtime/support/Status.h"
#include "llvm/Support/ThreadPool.h"

#include <atomic>
#include <deque>

namespace atlas {

/// Fills in the binaries of variants in the background, while the caller plans
/// the next target. Its destructor drops the kernels that it has not begun.
class CudaCompiler {
public:
  explicit CudaCompiler(Progress progress);
  CudaCompiler(const CudaCompiler &) = delete;
  CudaCompiler &operator=(const CudaCompiler &) = delete;
  ~CudaCompiler() { isCancelled = true; }

  /// `architecture` is as NVRTC spells it. Until `finish` has returned, the
  /// variant may be moved, but neither changed nor destroyed.
  mlir::LogicalResult start(Variant &variant, llvm::StringRef architecture);
  /// Waits for all the kernels, and reports the first that failed.
  mlir::LogicalResult finish();

private:
  /// The kernels of one variant.
  struct Job {
    /// Each launch's location and kernel.
    std::vector<std::pair<mlir::Location, unsigned>> launches;
    std::vector<rt::Status> statuses;
    std::atomic<size_t> started = 0;
  };

  Progress progress;
  std::deque<Job> jobs;
  std::atomic<bool> isCancelled = false;
  /// Last, so that its threads end before the rest is destroyed.
  llvm::DefaultThreadPool pool;
};

/// Fills in the binaries of one variant, and waits for them.
mlir::LogicalResult compileCuda(Variant &variant, llvm::StringRef architecture,
                                const Progress &progress);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_CUDACOMPILER_H
