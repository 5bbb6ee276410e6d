//===- Loop.cpp - Any fusion, a vector at a time --------------------------===//

#include "lib/Codegen/CPU/KernelEmitter.h"

using namespace mlir;

namespace atlas::cpu {

/// Whether vectors run along the channels of a pool. Its tests for the edges
/// then cost as much for many channels as for a few.
static bool runsAlongPooledChannels(FusionOp fusion, const LoopNest &nest) {
  auto pools = fusion.getOps<PoolOp>();
  int64_t last = std::ssize(fusion.getDomain()) - 1;
  return !pools.empty() && !nest.crosses &&
         llvm::equal(nest.columns.axes, ArrayRef(last)) &&
         llvm::all_of(pools, [&](PoolOp pool) {
           return llvm::equal(shapeOf(pool), fusion.getDomain()) &&
                  pool.getWindow().back() == 1;
         });
}

void emitLoopKernel(KernelEmitter &e, FusionOp fusion) {
  ScheduleAttr schedule = fusion.getScheduleAttr();
  int64_t height = schedule["rows"], width = schedule["columns"];
  LoopNest nest = LoopNest::of(fusion);
  Shape grid{nest.outer.extent(), ceilDiv(nest.rows.extent(), height),
             ceilDiv(nest.columns.extent(), width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    Block rows = e.block(task[1] * height, height, nest.rows.extent());
    Block columns = e.block(task[2] * width, width, nest.columns.extent());
    Index point(fusion.getDomain().size());
    nest.outer.place(task[0], point);
    auto eachRow = [&](function_ref<void()> body) {
      e.loop(0, rows.count, 1, [&](const Expr &row) {
        nest.rows.place(rows.first + row, point);
        body();
      });
    };
    SmallVector<int64_t, 3> widths = e.widthsFor(columns.count);
    if (runsAlongPooledChannels(fusion, nest))
      widths.insert(widths.begin(), 4 * schedule["vector"]);
    auto eachVector = [&](function_ref<void()> body) {
      e.sweep(columns.count, widths, [&](const Expr &column) {
        nest.columns.place(columns.first + column, point);
        body();
      });
    };
    auto store = [&] { e.storeResults(point); };
    // The lanes of a crossing read lie in a cache line each. Going down the
    // rows uses those lines up before any others are fetched.
    if (nest.crosses)
      eachVector([&] { eachRow(store); });
    else
      eachRow([&] { eachVector(store); });
  });
}

} // namespace atlas::cpu
