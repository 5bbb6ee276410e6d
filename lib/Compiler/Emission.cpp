//===- Emission.cpp - From a variant's fusions to machine code ------------===//

#include "lib/Compiler/Emission.h"

#include "lib/Codegen/CustomCode.h"
#include "lib/Compiler/KernelSet.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "runtime/nvrtc/Nvrtc.h"
#include "runtime/support/System.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/ThreadPool.h"

#include <atomic>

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

/// The number that `pattern` captures in ptxas's report; 0 if it isn't there.
static int64_t reported(StringRef log, StringRef pattern) {
  SmallVector<StringRef> groups;
  int64_t number = 0;
  if (llvm::Regex(pattern).match(log, &groups))
    groups[1].getAsInteger(10, number);
  return number;
}

static rt::Status compileKernel(const rt::Nvrtc &nvrtc,
                                const CudaKernel &kernel,
                                StringRef architecture, bool isMinimal,
                                CudaBinary &binary) {
  rt::Nvrtc::Input input{
      kernel.name, kernel.source, {}, nvrtcOptions(), architecture.str()};
  for (const DeviceHeader &header : deviceHeadersOf(kernel))
    input.headers.push_back({header.name.str(), header.text.str()});
  input.options.emplace_back("--ptxas-options=--verbose");
  if (isMinimal)
    input.options.emplace_back("--minimal");
  ATLAS_ASSIGN(rt::Nvrtc::Output output, nvrtc.compile(input));
  binary = {std::move(output.cubin), std::move(output.ptx),
            reported(output.log, "Used ([0-9]+) registers"),
            reported(output.log, "([0-9]+) bytes spill stores"),
            StringRef(output.log).contains("serialized")};
  return {};
}

LogicalResult compileCuda(Variant &variant, StringRef architecture,
                          const Progress &progress) {
  if (variant.launches.empty())
    return success();
  Location nowhere = UnknownLoc::get(variant.launches.front().getContext());
  rt::Result<const rt::Nvrtc *> nvrtc = rt::Nvrtc::get();
  if (!nvrtc.ok()) {
    InFlightDiagnostic error = emitError(nowhere, nvrtc.status().message());
    error.attachNote()
        << "--target portable,cpu needs no NVRTC on this machine";
    return error;
  }

  // Only a user's code could miss the declarations of textures and of the CUDA
  // runtime, which NVRTC would parse for every kernel.
  bool isMinimal = llvm::all_of(variant.launches, [](FusionOp fusion) {
    return CustomCode::in(fusion).empty();
  });
  size_t count = variant.cuda.size();
  variant.binaries.resize(count);
  std::vector<rt::Status> statuses(count);
  std::atomic<size_t> started = 0;
  llvm::DefaultThreadPool pool(
      llvm::hardware_concurrency(rt::availableProcessors()));
  for (size_t kernel = 0; kernel < count; ++kernel)
    pool.async([&, kernel] {
      progress("compiling for " + variant.target->target + ": kernel " +
               Twine(++started) + " of " + Twine(count));
      statuses[kernel] =
          compileKernel(**nvrtc, variant.cuda[kernel], architecture, isMinimal,
                        variant.binaries[kernel]);
    });
  pool.wait();
  for (auto [fusion, kernel] :
       llvm::zip_equal(variant.launches, variant.kernelOfLaunch))
    if (!statuses[kernel].ok())
      return emitError(fusion.getLoc(), statuses[kernel].message());
  for (const rt::Status &status : statuses) // Those of the size classes.
    if (!status.ok())
      return emitError(nowhere, status.message());
  return success();
}

} // namespace atlas
