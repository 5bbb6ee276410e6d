//===- Nccl.h - Ranks on GPUs, which talk through NCCL ----------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_PARALLEL_NCCL_H
#define ATLAS_RUNTIME_PARALLEL_NCCL_H

#include "runtime/core/Communicator.h"
#include "runtime/parallel/Deadline.h"

#include <array>

namespace atlas::rt {

/// An ncclUniqueId: where rank 0 waits for the others.
using NcclId = std::array<std::byte, 128>;

// Both load libnccl.so.2, or what ATLAS_NCCL_LIBRARY names.

Result<NcclId> createNcclId();

/// Waits for the other ranks. `gpu` is the ordinal of this one's card.
Result<std::unique_ptr<Communicator>> joinNccl(const NcclId &id, size_t rank,
                                               size_t ranks, int gpu,
                                               Seconds timeout,
                                               bool spansProcesses);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_PARALLEL_NCCL_H
