//===- Targets.cpp - From the names of targets to devices -----------------===//

#include "lib/Compiler/Targets.h"

#include "lib/Compiler/LocalCpu.h"
#include "lib/Compiler/LocalGpu.h"

#include <absl/strings/str_cat.h>

using llvm::ArrayRef;

namespace atlas {

using Devices = llvm::SmallVector<const Device *>;

std::vector<std::string> targetNames() {
  std::vector<std::string> names{"cuda", "cpu", "cuda_native", "cpu_native"};
  for (const Device &device : Device::all())
    for (const std::string &name : llvm::concat<const std::string>(
             device.defaultFor, ArrayRef(device.name)))
      if (!llvm::is_contained(names, name))
        names.push_back(name);
  return names;
}

/// The best device for each card, the latest first.
static absl::StatusOr<Devices> localGpuTargets(ArrayRef<int> gpus) {
  Devices devices;
  for (int gpu : gpus) {
    absl::StatusOr<const Device *> device = localGpuTarget(gpu);
    if (!device.ok())
      return absl::UnavailableError(absl::StrCat(
          "cannot compile for cuda:", gpu, ": ", device.status().message()));
    devices.push_back(*device);
  }
  llvm::stable_sort(devices, [](const Device *a, const Device *b) {
    return a->capability > b->capability;
  });
  return devices;
}

static absl::StatusOr<Devices> devicesNamed(const std::string &name,
                                            ArrayRef<int> gpus) {
  if (name == "cuda" && gpus.empty() && !localGpuTarget(0).ok())
    return Devices{Device::lookup("sm_90"), Device::lookup("sm_80")};
  if (name == "cuda" || name == "cuda_native")
    return gpus.empty() ? localGpuTargets({0}) : localGpuTargets(gpus);
  if (name == "cpu")
    return Devices(llvm::make_filter_range(
        llvm::make_pointer_range(Device::all()), std::mem_fn(&Device::isCpu)));
  if (name == "cpu_native")
    return Devices{localCpuTarget()};
  if (const Device *device = Device::lookup(name))
    return Devices{device};
  return absl::InvalidArgumentError(
      absl::StrCat("there is no target '", name, "'"));
}

static absl::Status add(Devices &devices, const Device *device,
                        ArrayRef<std::string> names) {
  auto *rival = llvm::find_if(devices, [&](const Device *other) {
    return other->target == device->target;
  });
  if (rival == devices.end()) {
    devices.push_back(device);
  } else if (*rival != device && llvm::is_contained(names, device->name)) {
    if (llvm::is_contained(names, (*rival)->name))
      return absl::InvalidArgumentError(
          absl::StrCat("the targets '", (*rival)->name, "' and '", device->name,
                       "' both mean ", device->target,
                       ", for which an artifact has one variant; name one, "
                       "whose code runs on both"));
    *rival = device;
  }
  return absl::OkStatus();
}

absl::StatusOr<Targets> resolveTargets(ArrayRef<std::string> names,
                                       ArrayRef<int> gpus) {
  Targets targets;
  for (const std::string &name : names) {
    absl::StatusOr<Devices> devices = devicesNamed(name, gpus);
    if (!devices.ok())
      return devices.status();
    for (const Device *device : *devices)
      if (absl::Status status = add(targets.devices, device, names);
          !status.ok())
        return status;
  }
  const Device *fallback = Device::lookup("compute_75");
  if (llvm::is_contained(names, "cuda") &&
      llvm::none_of(targets.devices, [&](const Device *device) {
        return device->capability == fallback->capability;
      }))
    targets.fallback = fallback;
  return targets;
}

bool onlyAddsVnni(const Device &device, const Targets &targets) {
  return device.hasVnni &&
         llvm::any_of(targets.devices, [&](const Device *other) {
           return !other->hasVnni && other->vectorBits == device.vectorBits;
         });
}

} // namespace atlas
