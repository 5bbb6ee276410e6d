//===- Replica.cpp - A member that runs some of the rows ------------------===//
//
// Each member works out the same shares from the same measurements, so no one
// needs to lead.
//
//===----------------------------------------------------------------------===//

#include "runtime/core/Device.h"
#include "runtime/parallel/Member.h"
#include "runtime/parallel/Shares.h"

#include <numeric>

namespace atlas::rt {
namespace {

int64_t sum(std::span<const int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

class Replica final : public Member {
public:
  using Member::Member;

private:
  Result<int64_t> findRoom(const CheckedRequest &request) override;
  Result<int64_t> compute(const CheckedRequest &request) override;
  Status conclude(const CheckedRequest &request) override;

  Result<size_t> freeBytes();
  Result<size_t> neededBytes(std::vector<int64_t> dimensions, int64_t rows);
  int64_t firstRowOf(size_t rank) const {
    return sum(std::span(shares).first(rank));
  }

  Shares balance{peers.ranks()};
  std::vector<int64_t> shares;
  /// What findRoom last found, for which dimensions, and for how much longer.
  int64_t knownRoom = 0, usesLeft = 0;
  std::vector<int64_t> knownDimensions;
};

/// What the context could get, counting what it has.
Result<size_t> Replica::freeBytes() {
  const std::string &name = own.model()->program().describe().device;
  ATLAS_ASSIGN(DeviceName device, DeviceName::parse(name));
  ATLAS_ASSIGN(atlas_device_properties properties, queryProperties(device));
  MemoryPool::Usage pool = MemoryPool::usageOf(name);
  return own.allocator().counts().bytes +
         std::min(properties.free_bytes + pool.idle,
                  pool.limit - std::min(pool.limit, pool.used));
}

Result<size_t> Replica::neededBytes(std::vector<int64_t> dimensions,
                                    int64_t rows) {
  dimensions[module.batch_dimension] = rows;
  ATLAS_ASSIGN(BoundPlan plan,
               BoundPlan::bind(module, own.model()->variant(), dimensions));
  int64_t copies = own.executor().sharesHostMemory()
                       ? 0
                       : sum(plan.inputBytes) + sum(plan.outputBytes);
  return plan.workspaceBytes + copies;
}

Result<int64_t> Replica::findRoom(const CheckedRequest &request) {
  constexpr int64_t usesOfAnAnswer = 64;
  if (request.dimensions == knownDimensions && usesLeft-- > 0)
    return knownRoom;
  ATLAS_ASSIGN(size_t available, freeBytes());
  int64_t fits = 0, tooMany = request.rows + 1;
  for (int64_t rows = request.rows; rows > fits; rows = (fits + tooMany) / 2) {
    Result<size_t> bytes = neededBytes(request.dimensions, rows);
    if (bytes.status().code() != Code::OutOfMemory)
      ATLAS_TRY(bytes.status());
    (bytes.ok() && *bytes <= available ? fits : tooMany) = rows;
  }
  knownDimensions = request.dimensions;
  usesLeft = usesOfAnAnswer;
  return knownRoom = fits;
}

Result<int64_t> Replica::compute(const CheckedRequest &request) {
  // With no room anywhere, a run's own failure says what is lacking.
  if (sum(room) == 0)
    room.front() = 1;
  shares = balance.split(request.rows, room);
  int64_t first = firstRowOf(peers.rank()), rows = shares[peers.rank()];
  if (rows == 0)
    return 0;

  // A few pieces let one's copies overlap another's kernels, if they are large
  // enough to take longer than launches do.
  constexpr int64_t minPieceBytes = 2 << 20, maxPieces = 4;
  int64_t bytes = (sum(request.bytes.inputs) + sum(request.bytes.outputs)) /
                  request.rows * rows;
  int64_t pieces =
      own.executor().sharesHostMemory()
          ? 1
          : std::clamp<int64_t>(bytes / minPieceBytes, 1, maxPieces);
  int64_t step = std::min((rows + pieces - 1) / pieces, room[peers.rank()]);
  for (int64_t done = 0; done < rows; done += step) {
    OwnedRequest piece =
        request.slice(module, first + done, std::min(step, rows - done));
    ATLAS_TRY(recovery.enqueue(piece.view(), /*pipelined=*/step < rows));
  }
  ATLAS_TRY(own.executor().synchronize());
  return rows;
}

Status Replica::conclude(const CheckedRequest &request) {
  if (request.rows == 0)
    return {};
  std::vector<double> seconds;
  for (const atlas_member_counters &member : counters())
    seconds.push_back(member.last_seconds);
  balance.learn(shares, seconds);

  for (size_t i = 0; i < request.bytes.outputs.size(); ++i) {
    Address output = addressOf(request.request.outputs[i].data);
    size_t rowBytes = request.bytes.outputs[i] / request.rows;
    for (size_t rank = 0; rank < shares.size(); ++rank)
      ATLAS_TRY(publish(rank, output + rowBytes * firstRowOf(rank),
                        rowBytes * shares[rank]));
  }
  return {};
}

} // namespace

std::unique_ptr<Member> makeReplica(Member::Setting setting) {
  return std::make_unique<Replica>(std::move(setting));
}

} // namespace atlas::rt
