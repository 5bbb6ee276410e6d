//===- LocalGpu.cpp - This machine's GPUs, as targets ---------------------===//

#include "lib/Compiler/LocalGpu.h"

#include "runtime/cuda/Gpu.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

namespace atlas {

static absl::StatusOr<rt::GpuProperties> identify(int gpu) {
  rt::Gpu card;
  if (rt::Status status = card.identify(gpu); !status.ok())
    return absl::UnavailableError(status.message());
  return card.properties();
}

absl::StatusOr<const Device *> localGpuTarget(int gpu) {
  absl::StatusOr<rt::GpuProperties> card = identify(gpu);
  if (!card.ok())
    return card.status();
  int capability = card->capability;
  // Whole words, so that an L40S is no L4. "A100-SXM4-80GB" has three.
  std::vector<std::string_view> words =
      absl::StrSplit(card->name, absl::ByAnyChar(" -"), absl::SkipEmpty());
  for (const Device &device : Device::all())
    if (device.capability == capability &&
        llvm::is_contained(words, device.driverName))
      return &device;
  // A cubin also runs on the later cards of its generation.
  for (int known = capability; known >= capability / 10 * 10; --known)
    if (const Device *target = Device::lookup(absl::StrCat("sm_", known)))
      return target;
  // The runtime compiles these two for the cards that need it.
  return Device::lookup(capability > 80 ? "sm_80" : "portable");
}

bool runsLocally(const Device &target, int gpu) {
  absl::StatusOr<rt::GpuProperties> card = identify(gpu);
  return !target.isCpu() && card.ok() &&
         (target.isArchitectureSpecific()
              ? card->capability == target.capability
              : card->capability >= target.capability);
}

} // namespace atlas
