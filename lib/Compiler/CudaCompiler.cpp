//===- CudaCompiler.cpp - Runs NVRTC on all cores -------------------------===//

#include "lib/Compiler/CudaCompiler.h"

#include "lib/Codegen/CustomCode.h"
#include "runtime/nvrtc/Nvrtc.h"
#include "runtime/support/System.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace atlas {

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

CudaCompiler::CudaCompiler(Progress progress)
    : progress(std::move(progress)),
      pool(llvm::hardware_concurrency(rt::availableProcessors())) {}

LogicalResult CudaCompiler::start(Variant &variant, StringRef architecture) {
  if (variant.launches.empty())
    return success();
  rt::Result<const rt::Nvrtc *> nvrtc = rt::Nvrtc::get();
  if (!nvrtc.ok()) {
    InFlightDiagnostic error =
        emitError(UnknownLoc::get(variant.launches.front().getContext()),
                  nvrtc.status().message());
    error.attachNote()
        << "--target portable,cpu needs no NVRTC on this machine";
    return error;
  }

  // Only a user's code could miss the declarations of textures and of the CUDA
  // runtime, which NVRTC would parse for every kernel.
  bool isMinimal = llvm::all_of(variant.launches, [](FusionOp fusion) {
    return CustomCode::in(fusion).empty();
  });
  Job &job = jobs.emplace_back();
  for (auto [fusion, kernel] :
       llvm::zip_equal(variant.launches, variant.kernelOfLaunch))
    job.launches.emplace_back(fusion.getLoc(), kernel);
  variant.binaries.resize(variant.cuda.size());
  job.statuses.resize(variant.cuda.size());
  for (size_t number = 0; number < variant.cuda.size(); ++number)
    pool.async([=, this, &job, &kernel = variant.cuda[number],
                &binary = variant.binaries[number], target = variant.target,
                compiler = *nvrtc] {
      if (isCancelled)
        return;
      progress("compiling for " + target->target + ": kernel " +
               Twine(++job.started) + " of " + Twine(job.statuses.size()));
      job.statuses[number] =
          compileKernel(*compiler, kernel, architecture, isMinimal, binary);
    });
  return success();
}

LogicalResult CudaCompiler::finish() {
  pool.wait();
  for (const Job &job : jobs) {
    for (auto [location, kernel] : job.launches)
      if (!job.statuses[kernel].ok())
        return emitError(location, job.statuses[kernel].message());
    Location nowhere = UnknownLoc::get(job.launches.front().first.getContext());
    for (const rt::Status &status : job.statuses) // Those of the size classes.
      if (!status.ok())
        return emitError(nowhere, status.message());
  }
  return success();
}

LogicalResult compileCuda(Variant &variant, StringRef architecture,
                          const Progress &progress) {
  CudaCompiler compiler(progress);
  return failed(compiler.start(variant, architecture)) ? failure()
                                                       : compiler.finish();
}

} // namespace atlas
