//===- Schedule.cpp - Schedules that give each thread one vector ----------===//
//
//   vector    neighbouring points of the domain that a thread computes
//   threads   in a block
//
// This is also the plain path for a contraction, whose sum becomes a serial
// loop in each thread.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/Unported.h"

using namespace mlir;

namespace atlas {

/// The widest vector that keeps accesses whole. One that straddles the end of a
/// row would take those of broadcasts, pads and gathers apart.
static int64_t loopWidth(FusionOp fusion) {
  ArrayRef<Expr> domain = fusion.getDomain();
  bool isFlat = llvm::all_of(*fusion.getBody(), [](Operation &op) {
    if (auto broadcast = dyn_cast<BroadcastOp>(op))
      return broadcast.getAxes().empty();
    return isElementwise(&op) || isa<ReshapeOp, ConstantOp, YieldOp>(op);
  });
  while (!domain.empty() && domain.back() == 1)
    domain = domain.drop_back();
  return vectorWidth(fusion, product(isFlat ? domain : domain.take_back()));
}

Schedules loopSchedules(FusionOp fusion, const Device &target) {
  if (target.isCpu() || !fusion.getOps<ReduceOp>().empty() ||
      isa_and_present<AttentionOp>(fusion.getAnchor()))
    return {};
  int64_t points = product(fusion.getDomain()).upperBound();
  int64_t vector = loopWidth(fusion);
  // A small job finishes sooner spread over more multiprocessors.
  bool isSmall = points / vector < target.multiprocessors * 512;
  Schedules schedules;
  for (int64_t threads : {isSmall ? 128 : 256, isSmall ? 256 : 128})
    for (int64_t lanes = vector; lanes >= std::max<int64_t>(vector / 2, 1);
         lanes /= 2)
      schedules.push_back(
          ScheduleAttr::get(fusion.getContext(), "loop",
                            {{"vector", lanes}, {"threads", threads}}));
  return schedules;
}

} // namespace atlas
