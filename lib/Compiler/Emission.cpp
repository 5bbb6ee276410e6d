//===- Emission.cpp - From a variant's fusions to kernels -----------------===//

#include "lib/Compiler/Emission.h"

#include "lib/Compiler/KernelSet.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "runtime/support/System.h"
#include "llvm/Support/ThreadPool.h"

using namespace mlir;

namespace atlas {

LogicalResult emitKernels(Variant &variant, bool checked) {
  KernelSet kernels(variant);
  variant.launches = launchesOf(*variant.function);
  variant.kernelOfLaunch = kernels.add(*variant.function);
  for (SizeClass &small : llvm::reverse(variant.sizeClasses))
    small.kernelOfLaunch = kernels.add(*small.function);
  ArrayRef<FusionOp> distinct = kernels.fusions();
  SmallVector<std::string> names;
  for (FusionOp fusion : distinct)
    names.push_back(kernelName(fusion, names.size()));

  if (!variant.target->isCpu()) {
    for (auto [fusion, name] : llvm::zip_equal(distinct, names))
      variant.cuda.push_back(
          emitCudaKernel(fusion, name, *variant.target, checked));
    return success();
  }
  llvm::DefaultThreadPool pool(
      llvm::hardware_concurrency(rt::availableProcessors()));
  MLIRContext *context = variant.function->getContext();
  bool lendsPool = !context->isMultithreadingEnabled();
  if (lendsPool)
    context->setThreadPool(pool);
  FailureOr<CpuProgram> program =
      emitCpuProgram(distinct, names, *variant.target, checked);
  if (lendsPool)
    context->disableMultithreading();
  if (succeeded(program))
    variant.cpu = std::move(*program);
  return program;
}

} // namespace atlas
