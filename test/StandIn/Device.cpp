//===- Device.cpp - Devices, contexts and memory --------------------------===//

#include "Device.h"
#include "Control.h"
#include "Scheduler.h"
#include "Streams.h"

#include <cstdio>
#include <cstring>
#include <sstream>

using namespace standin;

struct CUctx_st {
  CUdevice card;
};

namespace {

using Ranges = std::map<CUdeviceptr, size_t>;

size_t memoryBytes() { return setting("ATLAS_STANDIN_MEMORY", 16L << 30); }

size_t freeBytes(const Device &device) {
  size_t left = memoryBytes();
  for (auto [address, bytes] : device.allocations)
    left -= std::min(left, bytes);
  return left;
}

bool anyHolds(const Ranges &ranges, CUdeviceptr address, size_t bytes) {
  auto next = ranges.upper_bound(address);
  if (next == ranges.begin())
    return false;
  auto [start, size] = *std::prev(next);
  return address + bytes <= start + size;
}

/// Exactly as many bytes as asked for, so the sanitizer sees any overrun.
CUresult allocate(Ranges &ranges, void *&memory, size_t bytes) {
  if (CUresult refusal = refuseDuringCaptures())
    return refusal;
  if (bytes == 0)
    return CUDA_ERROR_INVALID_VALUE;
  if (posix_memalign(&memory, 256, bytes) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  std::memset(memory, poisonByte, bytes);
  ranges[reinterpret_cast<CUdeviceptr>(memory)] = bytes;
  return CUDA_SUCCESS;
}

/// Says "pinned" or "pageable".
const char *kindOf(const Device &device, const void *host, size_t bytes) {
  return anyHolds(device.pinned, reinterpret_cast<CUdeviceptr>(host), bytes)
             ? "pinned"
             : "pageable";
}

void *pointerTo(CUdeviceptr address) {
  return reinterpret_cast<void *>(address);
}

std::optional<int> attributeValue(CUdevice_attribute attribute,
                                  const Card &card) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return card.capability / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return card.capability % 10;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return card.sharedBytes();
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return card.multiprocessors;
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
    return 1'000'000;
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
    return 64;
  default:
    return std::nullopt;
  }
}

} // namespace

namespace standin {

Device &Device::get() {
  static Device device;
  return device;
}

bool Device::holds(CUdeviceptr address, size_t bytes) const {
  return anyHolds(allocations, address, bytes);
}

CUresult Device::copy(CUdeviceptr to, CUdeviceptr from, size_t bytes) const {
  if (!holds(to, bytes) || !holds(from, bytes))
    return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(pointerTo(to), pointerTo(from), bytes);
  return CUDA_SUCCESS;
}

void Device::run(const Launch &launch) {
  if (isDryRun())
    std::fprintf(stderr, "stand-in: cuda:%d launches %u blocks of %s\n",
                 currentCard().ordinal,
                 launch.grid.x * launch.grid.y * launch.grid.z,
                 launch.kernel->info().name);
  else if (fault == CUDA_SUCCESS)
    fault = execute(launch);
}

bool failAt(long call) {
  std::scoped_lock lock(Device::get().mutex);
  return std::exchange(Device::get().callsUntilFailure, call) > 0;
}

size_t liveObjects() {
  Device &device = Device::get();
  std::scoped_lock lock(device.mutex);
  return device.objects + device.allocations.size() + device.pinned.size() +
         device.contextReferences + Device::contextDepth;
}

std::vector<std::string> takeTrace() {
  std::scoped_lock lock(Device::get().mutex);
  return std::exchange(Device::get().trace, {});
}

} // namespace standin

//===----------------------------------------------------------------------===//
// The driver and its device
//===----------------------------------------------------------------------===//

CUresult cuInit(unsigned) {
  return enter(Call::Query, [](Device &) {});
}

CUresult cuDriverGetVersion(int *version) {
  return enter(Call::Query, [&](Device &) {
    *version = static_cast<int>(setting("ATLAS_STANDIN_VERSION", CUDA_VERSION));
  });
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAMED(error)                                                           \
  {                                                                            \
    error, #error                                                              \
  }
  static const std::map<CUresult, const char *> names = {
      NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
      NAMED(CUDA_ERROR_ILLEGAL_INSTRUCTION),
      NAMED(CUDA_ERROR_INVALID_CLUSTER_SIZE),
      NAMED(CUDA_ERROR_INVALID_CONTEXT),
      NAMED(CUDA_ERROR_INVALID_IMAGE),
      NAMED(CUDA_ERROR_INVALID_VALUE),
      NAMED(CUDA_ERROR_LAUNCH_FAILED),
      NAMED(CUDA_ERROR_MISALIGNED_ADDRESS),
      NAMED(CUDA_ERROR_NOT_FOUND),
      NAMED(CUDA_ERROR_NO_BINARY_FOR_GPU),
      NAMED(CUDA_ERROR_OUT_OF_MEMORY),
      NAMED(CUDA_ERROR_UNKNOWN)};
#undef NAMED
  *name = names.contains(error) ? names.at(error) : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_UNKNOWN ? "injected failure"
                                      : "refused by the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  return enter(Call::Query, [&](Device &) { *count = Card::count(); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return enter(Call::Query, [&](Device &) { *device = ordinal; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal) {
  const char *names = std::getenv("ATLAS_STANDIN_NAME");
  std::istringstream list(names ? names : "");
  std::string own;
  for (int card = 0; card <= ordinal; ++card)
    if (!std::getline(list, own, ','))
      own = "Stand-in GPU";
  return enter(Call::Query, [&](Device &) {
    std::snprintf(name, length, "%s", own.c_str());
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
  return enter(Call::Query, [&](Device &) { *bytes = memoryBytes(); });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice card) {
  return enter(Call::Query, [&](Device &) {
    std::optional<int> known = attributeValue(attribute, Card(card));
    *value = known.value_or(0);
    return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

//===----------------------------------------------------------------------===//
// The primary context
//===----------------------------------------------------------------------===//

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice card) {
  static std::array<CUctx_st, 16> primaries;
  return enter(Call::Query, [&](Device &device) {
    *context = &(primaries.at(card) = {card});
    ++device.contextReferences;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  Device &device = Device::get();
  std::scoped_lock lock(device.mutex);
  if (--device.contextReferences == 0)
    device.fault = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enter(Call::Query, [&](Device &) {
    Device::contextCards.at(Device::contextDepth++) = context->card;
  });
}

CUresult cuCtxPopCurrent(CUcontext *) {
  return enter(Call::Release, [](Device &) { --Device::contextDepth; });
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return enter(Call::Work, [&](Device &device) {
    *free = freeBytes(device);
    *total = memoryBytes();
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                void **values, CUdeviceptr address) {
  return enter(Call::Query, [&](Device &device) {
    std::map<CUpointer_attribute, unsigned> known;
    if (device.holds(address, 1))
      known = {{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_MEMORYTYPE_DEVICE},
               {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                std::prev(device.owners.upper_bound(address))->second}};
    if (anyHolds(device.pinned, address, 1))
      known = {{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_MEMORYTYPE_HOST}};
    for (unsigned i = 0; i < count; ++i)
      *static_cast<unsigned *>(values[i]) = known[attributes[i]];
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return enter(Call::Work, [&](Device &device) {
    if (bytes > freeBytes(device))
      return CUDA_ERROR_OUT_OF_MEMORY;
    void *memory = nullptr;
    CUresult result = allocate(device.allocations, memory, bytes);
    *address = reinterpret_cast<CUdeviceptr>(memory);
    device.owners[*address] = Device::currentCard().ordinal;
    device.note("allocate ", bytes);
    return result;
  });
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned) {
  return enter(Call::Work, [&](Device &device) {
    device.note("pin ", bytes);
    return allocate(device.pinned, *memory, bytes);
  });
}

CUresult cuMemFreeHost(void *memory) {
  return enter(Call::Release, [&](Device &device) {
    device.pinned.erase(reinterpret_cast<CUdeviceptr>(memory));
    std::free(memory);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return enter(Call::Release, [&](Device &device) {
    device.allocations.erase(address);
    device.owners.erase(address);
    std::free(pointerTo(address));
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream stream) {
  return enterStream(stream, [&](Device &device) {
    if (!device.holds(to, bytes))
      return CUDA_ERROR_INVALID_VALUE;
    device.note("upload ", bytes, " ", kindOf(device, from, bytes));
    std::memcpy(pointerTo(to), from, bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return enterStream(stream, [&](Device &device) {
    if (!device.holds(from, bytes))
      return CUDA_ERROR_INVALID_VALUE;
    device.note("download ", bytes, " ", kindOf(device, to, bytes));
    std::memcpy(to, pointerTo(from), bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return enter(Call::Work, [&](Device &device) {
    CUDA_MEMCPY3D box{};
    box.dstDevice = to;
    box.srcDevice = from;
    box.WidthInBytes = bytes;
    return capture(stream, box) ? CUDA_SUCCESS : device.copy(to, from, bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes,
                         CUstream stream) {
  return enterStream(stream, [&](Device &device) {
    if (!device.holds(to, bytes))
      return CUDA_ERROR_INVALID_VALUE;
    std::memset(pointerTo(to), value, bytes);
    return CUDA_SUCCESS;
  });
}
