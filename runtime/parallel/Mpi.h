//===- Mpi.h - Ranks that talk through Open MPI -----------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_PARALLEL_MPI_H
#define ATLAS_RUNTIME_PARALLEL_MPI_H

#include "runtime/core/Communicator.h"
#include "runtime/parallel/Deadline.h"

namespace atlas::rt {

/// The processes of MPI_COMM_WORLD, with their data in host memory. This loads
/// libmpi.so.40, or what ATLAS_MPI_LIBRARY names, and starts MPI unless the
/// program has.
Result<std::unique_ptr<Communicator>> joinMpi(Seconds timeout);

/// Gives every process the `data` of rank 0.
Status broadcastThroughMpi(std::span<std::byte> data, Seconds timeout);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_PARALLEL_MPI_H
