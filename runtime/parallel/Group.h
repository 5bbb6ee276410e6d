//===- Group.h - Several devices that act as one ----------------*- C++ -*-===//
//
// To the rest of the runtime a group is one more kind of device: its memory is
// the host's, and its plans have no steps. Its executor hands each run to the
// members, which have models and contexts of their own.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_PARALLEL_GROUP_H
#define ATLAS_RUNTIME_PARALLEL_GROUP_H

#include "atlas/parallel.h"
#include "runtime/core/Model.h"

namespace atlas::rt {

/// As Model::load, but `device` may also be a list, "cuda:0,cuda:1", or
/// "ranks", "ranks:cpu", "ranks:cuda:0"...
Result<std::shared_ptr<const Model>> loadOnDevices(Artifact artifact,
                                                   std::string_view device);

/// Empty unless `executor` is a group's.
std::span<const atlas_member_counters> memberCounters(const Executor &executor);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_PARALLEL_GROUP_H
