//===- Emission.cpp - From a variant's fusions to machine code ------------===//

#include "lib/Compiler/Emission.h"

#include "lib/Analysis/SizeLimits.h"
#include "lib/Analysis/StructuralEquality.h"
#include "lib/Compiler/DimensionRoles.h"
#include "lib/Compiler/SizeClasses.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "runtime/nvrtc/Nvrtc.h"
#include "runtime/support/System.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/ThreadPool.h"

#include <atomic>
#include <map>

using namespace mlir;

namespace atlas {

namespace {
/// The distinct kernels of a variant's plans.
class KernelSet {
public:
  explicit KernelSet(const Variant &variant)
      : lastIsWide(!variant.target->isCpu() &&
                   DimensionRoles(variant.function.get()).anyIsOpen()) {}

  /// The kernel of each of `function`'s fusions, where sizes are in `limits`.
  SmallVector<unsigned> add(func::FuncOp function, const Limits &limits);

  SmallVector<FusionOp> fusions;

private:
  /// A number that fusions share if they differ only in their sizes' bounds.
  unsigned codeOf(FusionOp fusion);

  bool lastIsWide;
  FusionNumbering kinds;
  SmallVector<unsigned> codeOfKind;
  llvm::StringMap<unsigned> codes;
  using Key = std::tuple<unsigned, const void *, uint64_t, uint64_t, bool>;
  std::map<Key, std::vector<std::pair<Limits, unsigned>>> known;
};
} // namespace

/// `seq[1:512]` becomes `seq`.
static std::string withoutBounds(StringRef text) {
  std::string result;
  for (size_t open = 0; (open = text.find('[')) != StringRef::npos;) {
    StringRef inside = text.drop_front(open + 1);
    StringRef range =
        inside.take_front(inside.find_first_not_of("0123456789:@"));
    StringRef rest = inside.drop_front(range.size());
    bool isRange = range.contains(':') && rest.consume_front("]");
    result += text.take_front(isRange ? open : open + 1);
    text = isRange ? rest : inside;
  }
  return result.append(text);
}

unsigned KernelSet::codeOf(FusionOp fusion) {
  unsigned kind = kinds.numberOf(fusion);
  if (kind == codeOfKind.size())
    codeOfKind.push_back(
        codes.try_emplace(withoutBounds(fingerprint(fusion)), codes.size())
            .first->second);
  return codeOfKind[kind];
}

SmallVector<unsigned> KernelSet::add(func::FuncOp function,
                                     const Limits &limits) {
  SmallVector<unsigned> numbers;
  for (FusionOp fusion : launchesOf(function)) {
    // A kernel that was made for larger sizes is right for smaller ones. But
    // one with 64-bit indices is slower than a GPU's guarded plan could have.
    bool mayNarrow =
        lastIsWide && isGuarded(fusion) && !dimensionsOf(fusion).empty();
    auto &alike =
        known[{codeOf(fusion), fusion.getScheduleAttr().getAsOpaquePointer(),
               fusion.getScratchBytes(), fusion.getCounterBytes(), mayNarrow}];
    auto found = llvm::find_if(
        alike, [&](const auto &made) { return isWithin(limits, made.first); });
    if (found == alike.end()) {
      found = alike.emplace(found, limits, fusions.size());
      fusions.push_back(fusion);
    }
    numbers.push_back(found->second);
  }
  return numbers;
}

LogicalResult emitKernels(Variant &variant, bool checked) {
  KernelSet kernels(variant);
  variant.launches = launchesOf(*variant.function);
  variant.kernelOfLaunch = kernels.add(*variant.function, {});
  for (SizeClass &small : llvm::reverse(variant.sizeClasses))
    small.kernelOfLaunch = kernels.add(*small.function, small.range.limits);
  ArrayRef<FusionOp> distinct = kernels.fusions;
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
                                StringRef architecture, CudaBinary &binary) {
  rt::Nvrtc::Input input{
      kernel.name, kernel.source, {}, nvrtcOptions(), architecture.str()};
  for (const DeviceHeader &header : deviceHeadersOf(kernel))
    input.headers.push_back({header.name.str(), header.text.str()});
  input.options.emplace_back("--ptxas-options=--verbose");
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
      statuses[kernel] = compileKernel(**nvrtc, variant.cuda[kernel],
                                       architecture, variant.binaries[kernel]);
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
