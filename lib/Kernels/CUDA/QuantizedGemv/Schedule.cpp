//===- Schedule.cpp - Contractions with weights of 4 or 8 bits ------------===//

#include "lib/Kernels/CUDA/QuantizedGemv/Schedule.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Chain.h"
#include "lib/Kernels/CUDA/Common/ContractionTiles.h"

using namespace mlir;

namespace atlas {

bool widensInKernel(OpOperand &operand, const Device &target) {
  constexpr int64_t maxRows = 64;
  Operation *op = operand.getOwner();
  if (!isa<MatmulOp, ConvOp>(op) || operand.getOperandNumber() != 1 ||
      !narrowWeightsOf(operand.get()))
    return false;
  Shape shape = shapeOf(op->getResult(0));
  return target.isCpu() ||
         product(ArrayRef(shape).drop_back()).upperBound() <= maxRows;
}

/// Whether B's lines are the rows of stored codes, in runs that share a scale.
static bool readsWholeRuns(const Contraction &c) {
  DequantizeOp weights = narrowWeightsOf(c.operand(Side::B));
  if (!weights || !isa<MatmulOp>(c.op()) || c.batches() != 1 ||
      !isa<BlockArgument>(weights.getCodes()) ||
      weights.getBlockSize() % narrowWeightsRun != 0 ||
      !c.depth().isMultipleOf(narrowWeightsRun))
    return false;
  Index at = identityIndex({c.columns(), c.depth()});
  return resolveViews(c.operand(Side::B), c.index(Side::B, 0, at[0], at[1]))
             .index == at;
}

Schedules narrowWeightsSchedules(FusionOp fusion, const Device &target) {
  constexpr int64_t maxRows = 8, maxTileRows = 4, maxSums = 32;
  std::optional<Contraction> c = fusion->hasAttr(prologueAttribute)
                                     ? Contraction::of(fusion.getAnchor())
                                     : Contraction::ofStage(fusion);
  if (!c || target.isCpu() || c->rows().upperBound() > maxRows ||
      !readsWholeRuns(*c) || c->access(Side::A).axis != Axis::K)
    return {};

  int64_t tileM = std::min<int64_t>(llvm::PowerOf2Ceil(c->rows().upperBound()),
                                    maxTileRows);
  int64_t runs = c->depth().upperBound() / narrowWeightsRun;
  SmallVector<RankedSchedule> candidates;
  for (int64_t tileN : {16, 8, 4})
    for (int64_t most : {tileM == 1 ? 512 : 256, 128}) {
      int64_t threads = std::min<int64_t>(llvm::alignTo(runs, 32), most);
      if (tileM * tileN > maxSums || (most == 128 && runs <= most))
        continue;
      bool leavesIdle =
          c->tiles(tileM, tileN).upperBound() < target.multiprocessors * 3 / 4;
      candidates.push_back(
          {leavesIdle ? double(tileN) : 0,
           ScheduleAttr::get(
               fusion.getContext(), "narrow_weights",
               {{"tile_m", tileM}, {"tile_n", tileN}, {"threads", threads}})});
    }
  return fastestFirst(candidates);
}

} // namespace atlas
