//===- ContractionTiles.cpp - Contractions that read through hooks --------===//
//
// The families that take any operand. In "skinny", "mma" and "fma" each block
// computes one tile of sums.
//
//   run, vector          depthwise: a thread's pixels, and its channels
//   tile_m, tile_n       the tile
//   threads, vector      skinny: in a block, and what each reads at a time
//   tile_k               mma and fma: the step along k
//   warps_m, warps_n     mma: how the warps share the tile
//   stages               mma: the steps that shared memory holds
//   resident             mma: the blocks that a multiprocessor has room for
//   copy_a, copy_b       mma: whether an operand moves by cp.async
//   thread_m, thread_n   fma: each thread's tile
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/ContractionTiles.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Chain.h"

#include <array>
#include <cmath>

using namespace mlir;

namespace atlas {

Schedules fastestFirst(SmallVector<RankedSchedule> candidates) {
  llvm::stable_sort(candidates,
                    [](const RankedSchedule &a, const RankedSchedule &b) {
                      return a.time < b.time;
                    });
  return llvm::map_to_vector(candidates, [](const RankedSchedule &candidate) {
    return candidate.schedule;
  });
}

ContractionBlock ContractionBlock::of(const Contraction &contraction,
                                      ScheduleAttr schedule) {
  int64_t m = schedule["tile_m"], n = schedule["tile_n"];
  return {schedule["threads"], schedule["threads"] / 32 * m * n * 4};
}

//===----------------------------------------------------------------------===//
// Skinny
//===----------------------------------------------------------------------===//

constexpr int64_t skinnyTileRows = 4;

bool canReadLinesEarly(const Contraction &c, const Device &target) {
  constexpr int64_t accessBytes = 16;
  VectorAccess access = c.access(Side::B);
  Expr k = Expr::index(0, c.depth());
  Expr offset =
      resolveViews(c.operand(Side::B), c.index(Side::B, 0, 0, k)).offset();
  return target.hasDependentLaunch && c.isConstant(Side::B) &&
         access.width * c.elementBytes() == accessBytes &&
         offset.strideOf(k) == Expr(1);
}

Schedules skinnySchedules(FusionOp fusion, const Device &target) {
  std::optional<Contraction> c = fusion->hasAttr(prologueAttribute)
                                     ? Contraction::of(fusion.getAnchor())
                                     : Contraction::ofStage(fusion);
  if (!c || target.isCpu())
    return {};
  // Beyond one tile of rows, the multiplications outlast the reading.
  int64_t rows = c->rows().upperBound();
  int64_t maxRows = skinnyTileRows * (suitsTensorCores(*c, target) ? 1 : 4);
  if (rows > maxRows || !c->isKMajor())
    return {};

  int64_t width = std::min(c->access(Side::A).width, c->access(Side::B).width);
  int64_t vectors = llvm::divideCeilSigned(c->depth().upperBound(), width);
  int64_t tileM = std::min<int64_t>(llvm::PowerOf2Ceil(rows), skinnyTileRows);
  auto useful = int64_t(llvm::alignTo(vectors, 32));
  SmallVector<RankedSchedule> candidates;
  for (int64_t threads : {std::min<int64_t>(useful, 256), int64_t(512)})
    for (int64_t tileN : {8, 4, 2, 16}) {
      if (threads > useful || tileM * tileN > 32)
        continue;
      // Too few blocks would leave multiprocessors idle.
      bool isSparse =
          c->tiles(tileM, tileN).upperBound() < target.multiprocessors / 2;
      candidates.push_back({isSparse ? double(tileN) : 0,
                            ScheduleAttr::get(fusion.getContext(), "skinny",
                                              {{"tile_m", tileM},
                                               {"tile_n", tileN},
                                               {"threads", threads},
                                               {"vector", width}})});
    }
  return fastestFirst(candidates);
}

} // namespace atlas
