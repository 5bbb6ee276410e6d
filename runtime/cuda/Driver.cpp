//===- Driver.cpp - The CUDA driver, loaded on first use ------------------===//

#include "runtime/cuda/Driver.h"

#include "runtime/support/System.h"

#include <atomic>
#include <pthread.h>

namespace atlas::rt {
namespace {

/// The first with CUgraphEdgeData, which programmatic edges need. Code may need
/// a later one: see Compatibility.h.
constexpr int minDriver = 12030;

Driver table;

/// The driver's state does not survive a fork, and its locks may be held.
std::atomic<bool> isStarted, isInherited;

[[gnu::constructor]] void watchForks() {
  pthread_atfork(nullptr, nullptr, [] { isInherited = isStarted.load(); });
}

Status openDriver() {
  std::string path = environment("ATLAS_CUDA_DRIVER");
  Result<SharedLibrary> library =
      SharedLibrary::open(path.empty() ? "libcuda.so.1" : path);
  ATLAS_TRY(library.status().within("no NVIDIA driver"));

  decltype(&cuDriverGetVersion) getVersion = nullptr;
  ATLAS_TRY(library->bind("cuDriverGetVersion", getVersion));
  if (getVersion(&table.version) != CUDA_SUCCESS)
    return failure(Code::Unavailable, "the NVIDIA driver does not work");
  if (table.version < minDriver)
    return failure(Code::Unavailable, "the NVIDIA driver serves CUDA ",
                   releaseName(table.version),
                   ", and is too old: update it to one for CUDA 13.0 (release "
                   "580) or later. With NVRTC 12, one for CUDA 12.3 will do");

#define QUOTE(symbol) #symbol
#define BIND(name) ATLAS_TRY(library->bind(QUOTE(name), table.name));
  ATLAS_DRIVER_FUNCTIONS(BIND)
#undef BIND
#undef QUOTE
  ATLAS_TRY(library->bind("cuEventElapsedTime", table.eventElapsedTime));

  if (Status started = ATLAS_CUDA(cuInit, 0); !started.ok())
    return failure(Code::Unavailable, "no usable GPU: ", started.message());
  return {};
}

/// Whether the error is an asynchronous one, from an earlier kernel.
bool isKernelFault(CUresult result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS ||
         result == CUDA_ERROR_MISALIGNED_ADDRESS ||
         result == CUDA_ERROR_ILLEGAL_INSTRUCTION ||
         result == CUDA_ERROR_LAUNCH_FAILED;
}

Code classify(CUresult result) {
  switch (result) {
  case CUDA_ERROR_OUT_OF_MEMORY:
    return Code::OutOfMemory;
  case CUDA_ERROR_DEVICE_UNAVAILABLE:
  case CUDA_ERROR_INVALID_IMAGE:
  case CUDA_ERROR_INVALID_PTX:
  case CUDA_ERROR_JIT_COMPILATION_DISABLED:
  case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
  case CUDA_ERROR_NO_BINARY_FOR_GPU:
  case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    return Code::Unavailable;
  default:
    return Code::DeviceError;
  }
}

} // namespace

Status Driver::load() {
  if (isInherited)
    return failure(Code::Unavailable,
                   "CUDA was started before a fork, and only the parent can "
                   "use it; start this process by spawn or exec");
  isStarted = true;
  static const Status status = openDriver();
  isStarted = status.ok();
  return status;
}

const Driver &Driver::get() { return table; }

std::string releaseName(int release) {
  return concat(release / 1000, ".", release % 1000 / 10);
}

Status Driver::explain(CUresult result, const char *function) const {
  constexpr const char *lost = "; this process cannot use the GPU again";
  if (result == CUDA_ERROR_ASSERT)
    return failure(Code::AssertionFailed,
                   "an index check failed in a kernel, which printed the "
                   "details on stderr",
                   lost);
  const char *name = nullptr;
  const char *text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  std::string cause = name && text ? concat(text, " (", name, ")")
                                   : concat("error ", static_cast<int>(result));
  if (isKernelFault(result))
    return failure(Code::DeviceError, "a kernel faulted: ", cause, lost,
                   "; atlas-compile --checked finds bad indices");
  return failure(classify(result), function, " failed: ", cause);
}

Result<PointerFacts> describePointer(CUdeviceptr address) {
  PointerFacts facts;
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                      CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void *values[] = {&facts.memoryType, &facts.ordinal, &facts.managed};
  ATLAS_TRY(ATLAS_CUDA(cuPointerGetAttributes, std::size(values), attributes,
                       values, address));
  return facts;
}

} // namespace atlas::rt
