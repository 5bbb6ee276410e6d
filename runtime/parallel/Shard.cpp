//===- Shard.cpp - A member with a share of the weights -------------------===//
//
// The collectives are steps of its plan, and leave every member with the whole
// outputs.
//
//===----------------------------------------------------------------------===//

#include "runtime/parallel/Member.h"

namespace atlas::rt {
namespace {

class Shard final : public Member {
public:
  using Member::Member;

private:
  Result<int64_t> compute(const CheckedRequest &request) override {
    OwnedRequest part(request.request.view());
    // Of the threads of one process, only the first fills the caller's buffers.
    if (sharesBuffers && peers.rank() != 0) {
      unread.resize(part.outputs.size());
      for (size_t i = 0; i < unread.size(); ++i) {
        size_t bytes = request.bytes.outputs[i];
        ATLAS_TRY(own.allocator().reserve(unread[i], bytes));
        part.outputs[i] = {pointerTo(unread[i].address), ATLAS_DEVICE_MEMORY,
                           bytes};
      }
    }
    // A rank that split its batch alone would be out of step with the others.
    ATLAS_TRY(own.enqueue(part.view(), /*pipelined=*/false));
    ATLAS_TRY(own.executor().synchronize());
    return request.rows;
  }

  Status conclude(const CheckedRequest &) override { return {}; }

  std::vector<Arena> unread;
};

} // namespace

std::unique_ptr<Member> makeShard(Member::Setting setting) {
  return std::make_unique<Shard>(std::move(setting));
}

} // namespace atlas::rt
