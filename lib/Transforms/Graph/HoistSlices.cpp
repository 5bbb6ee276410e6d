//===- HoistSlices.cpp - Computes only the part that is used --------------===//
//
// A language model often keeps its last token, and a classifier its first.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Parts.h"

namespace atlas {

#define GEN_PASS_DEF_HOISTSLICESPASS
#include "lib/Transforms/Passes.h.inc"

namespace {
struct HoistSlicesPass : impl::HoistSlicesPassBase<HoistSlicesPass> {
  void runOnOperation() override {
    SliceHoister hoister(opsOf(getOperation()), /*cutsColumns=*/false);
    if (hoister.cutsNothing())
      return markAllAnalysesPreserved();
    hoister.apply();
  }
};
} // namespace

} // namespace atlas
