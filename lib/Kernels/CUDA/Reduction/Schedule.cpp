//===- Schedule.cpp - Schedules for reductions ----------------------------===//
//
// The domain is a matrix: a row for each element of a reduction's result. A
// team of threads shares a row.
//
//   team      threads in a team
//   teams     teams in a block
//   vector    neighbouring elements that a thread takes at once
//   across    1 where neighbours in memory lie in different rows. A vector then
//             spans rows, and neighbouring threads belong to different teams.
//   chunks    vectors that each thread keeps in registers, so that the row is
//             read once; 0 where it is too long, and is read again for each
//             pass
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/Unported.h"

#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace atlas {

constexpr int64_t blockThreads = 256, maxThreads = 1024, maxChunks = 8;

/// Whether the largest tensor read runs along a kept axis.
static bool runsAcrossRows(FusionOp fusion, const ReducedAxes &axes) {
  Index point = identityIndex(fusion.getDomain());
  SmallVector<Access> reads = pointwiseReads(fusion);
  const auto *largest = llvm::max_element(reads, [](auto &a, auto &b) {
    return elementCount(a.tensor).upperBound() <
           elementCount(b.tensor).upperBound();
  });
  Expr offset =
      reads.empty() ? linearize(point, fusion.getDomain()) : largest->offset();
  return llvm::any_of(axes.kept, [&](int64_t axis) {
    return offset.strideOf(point[axis]) == Expr(1);
  });
}

/// The extent that a vector has to divide so as to stay within one axis.
static Expr innermost(ArrayRef<Expr> shape) {
  for (const Expr &extent : llvm::reverse(shape))
    if (extent != 1)
      return extent;
  return 1;
}

Schedules reductionSchedules(FusionOp fusion, const Device &target) {
  std::optional<ReducedAxes> axes = ReducedAxes::of(fusion);
  if (target.isCpu() || !axes)
    return {};
  bool across = runsAcrossRows(fusion, *axes);
  int64_t vector = vectorWidth(
      fusion, innermost(across ? axes->keptShape : axes->reducedShape));
  int64_t rows = product(axes->keptShape).upperBound() / (across ? vector : 1);
  int64_t length = std::max<int64_t>(
      product(axes->reducedShape).upperBound() / (across ? 1 : vector), 1);

  // With rows to spare, a thread does best with a few loads in flight. With
  // few, latency rules, and the row is spread over as many threads as it can.
  int64_t deviceThreads = target.multiprocessors * maxThreads;
  int64_t wantedChunks =
      std::clamp<int64_t>(rows * length / deviceThreads, 1, 4);
  int64_t maxTeam = across && rows > 1 ? blockThreads / 4 : maxThreads;
  auto waste = [&](int64_t team) {
    int64_t chunks = llvm::divideCeilSigned(length, team);
    double idle =
        static_cast<double>(chunks * team) / static_cast<double>(length);
    double distance = std::log2(static_cast<double>(chunks) /
                                static_cast<double>(wantedChunks));
    return std::abs(distance) + 2 * idle;
  };
  // A team is part of a warp, or whole warps.
  SmallVector<int64_t> teams;
  for (int64_t team = 1; team <= maxTeam; team *= 2) {
    if (team < 2 * length)
      teams.push_back(team);
    if (!across && team >= 64 && team * 3 / 2 <= std::min(length, maxTeam))
      teams.push_back(team * 3 / 2);
  }
  llvm::stable_sort(teams,
                    [&](int64_t a, int64_t b) { return waste(a) < waste(b); });

  Schedules schedules;
  for (int64_t team : ArrayRef(teams).take_front(4)) {
    int64_t chunks = llvm::divideCeilSigned(length, team);
    bool fits =
        chunks <= maxChunks && product(axes->reducedShape).lowerBound() > 0;
    int64_t perBlock = across ? blockThreads / team : blockThreads / 2 / team;
    schedules.push_back(
        ScheduleAttr::get(fusion.getContext(), "reduction",
                          {{"team", team},
                           {"teams", std::max<int64_t>(perBlock, 1)},
                           {"vector", vector},
                           {"across", across},
                           {"chunks", fits ? chunks : 0}}));
  }
  return schedules;
}

} // namespace atlas
