//===- RunMemory.cpp - What runs work in ----------------------------------===//

#include "runtime/core/RunMemory.h"

namespace atlas::rt {

Result<Address> RunMemory::reserveWorkspace(size_t bytes) {
  ATLAS_TRY(allocator.reserve(workspace, bytes).within("workspace"));
  return workspace.address;
}

Result<Address> RunMemory::reservePersistent(size_t bytes) {
  if (bytes <= persistent.capacity)
    return persistent.address;
  Result<Address> address = allocator.allocate(bytes);
  ATLAS_TRY(address.status().within("persistent arena"));
  Arena larger{*address, bytes};
  Status outcome = executor.zero(larger.address, bytes);
  if (outcome.ok() && persistent.address)
    outcome =
        executor.copy(larger.address, persistent.address, persistent.capacity);
  if (outcome.ok())
    std::swap(persistent, larger);
  outcome.update(allocator.release(larger));
  ATLAS_TRY(outcome.within("persistent arena"));
  return persistent.address;
}

Status RunMemory::releaseWorkspace() {
  for (Arena &arena : intermediates.arenas())
    ATLAS_TRY(allocator.release(arena));
  return allocator.release(workspace);
}

Status RunMemory::trim() {
  if (++runsSinceTrim <= runsBetweenTrims)
    return {};
  runsSinceTrim = 1;
  size_t before = allocator.counts().bytes;
  ATLAS_TRY(allocator.trim(workspace));
  for (Arena &arena : intermediates.arenas())
    ATLAS_TRY(allocator.trim(arena));
  ATLAS_TRY(placement.trim());
  if (allocator.counts().bytes == before)
    return {};
  executor.dropStaging();
  // Where large runs keep coming back, their memory soon stays.
  constexpr unsigned maxRuns = 256;
  runsBetweenTrims = std::min(2 * runsBetweenTrims, maxRuns);
  return {};
}

} // namespace atlas::rt
