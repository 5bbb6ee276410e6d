//===- Parallel.cpp - The C API: several devices --------------------------===//

#include "runtime/api/Handles.h"
#include "runtime/parallel/Group.h"
#include "runtime/parallel/Nccl.h"
#include "runtime/parallel/Ranks.h"

#include <cstring>

using namespace atlas::rt;

atlas_status *atlas_ranks_create_id(void *id) {
  static_assert(sizeof(NcclId) == ATLAS_NCCL_ID_BYTES);
  return guarded([&]() -> Status {
    REQUIRE(id);
    ATLAS_ASSIGN(NcclId created, createNcclId());
    std::memcpy(id, created.data(), created.size());
    return {};
  });
}

atlas_status *atlas_ranks_join(const atlas_rank_options *options) {
  return guarded([&]() -> Status {
    atlas_rank_options defaults = ATLAS_DEFAULT_RANK_OPTIONS;
    if (options)
      ATLAS_TRY(checkSize(*options));
    return Ranks::join(options ? *options : defaults).status();
  });
}

void atlas_ranks_get_place(int *rank, int *ranks) {
  std::shared_ptr<Ranks> joined = Ranks::current();
  if (rank)
    *rank = joined ? static_cast<int>(joined->communicator->rank()) : 0;
  if (ranks)
    *ranks = joined ? static_cast<int>(joined->communicator->ranks()) : 1;
}

void atlas_ranks_leave() { Ranks::leave(); }

size_t atlas_context_count_members(const atlas_context *context) {
  return context ? memberCounters(context->executor()).size() : 0;
}

atlas_status *
atlas_context_get_member_counters(const atlas_context *context, size_t index,
                                  atlas_member_counters *counters) {
  return guarded([&]() -> Status {
    REQUIRE(context);
    std::span members = memberCounters(context->executor());
    if (index >= members.size())
      return failure(Code::InvalidArgument, "there is no member ", index,
                     " among ", members.size());
    return fill<atlas_member_counters>(counters, members[index]);
  });
}
