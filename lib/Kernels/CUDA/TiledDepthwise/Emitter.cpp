//===- Emitter.cpp - The hooks of tiled_depthwise.cuh ---------------------===//

#include "lib/Kernels/CUDA/TiledDepthwise/Problem.h"

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

static void addAxis(KernelWriter &writer, StringRef name,
                    const TiledDepthwiseProblem::SpatialAxis &axis,
                    int64_t tile, int64_t patch) {
  writer.addMember(llvm::formatv(
      "static constexpr SpatialAxis {0}{{\n"
      "    .input = {1}, .extent = {2}, .taps = {3}, .stride = {4},\n"
      "    .dilation = {5}, .padding = {6}, .tile = {7}, .patch = {8}};",
      name, axis.input, axis.extent, axis.taps, axis.stride, axis.dilation,
      axis.padding, tile, patch));
}

static void addOperands(KernelWriter &writer,
                        const TiledDepthwiseProblem &problem, int64_t lanes) {
  ConvOp conv = problem.conv();
  // A convolution along one axis has no coordinate y.
  auto ofOperand = [&](Index index) {
    if (rankOf(conv) == 3)
      index.erase(index.begin() + 1);
    return index;
  };
  writer.addHook({"address",
                  {{"image", problem.contraction.batches()},
                   {"atY", problem.y.input},
                   {"atX", problem.x.input},
                   {"n", problem.channels, 16 / problem.elementBytes}}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   return emitAddress(
                       e, resolveViews(conv.getInput(), ofOperand(Index(at))));
                 });
  writer.addHook({"weight",
                  {{"tapY", problem.y.taps},
                   {"tapX", problem.x.taps},
                   {"n", problem.channels, lanes}}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   return e.storedElement(
                       conv.getFilter(),
                       ofOperand({at[2] + e.lane(lanes), at[0], at[1], 0}));
                 });
}

static void addPool(KernelWriter &writer, const EpilogueStage &pool,
                    int64_t lanes) {
  const Contraction &c = pool.contraction();
  ReduceOp sum = *pool.stage().getOps<ReduceOp>().begin();
  Type element = elementTypeOf(pool.edge());
  Hook::IndexParameter image{"image", c.batches()}, n{"n", c.columns(), lanes};
  writer.addHook(
      {"term",
       {image, {"m", c.rows()}, n},
       {{"result", storageType(element), lanes}}},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
        e.define(pool.edge(), fromStorage(e.builder(), values[0], element));
        Index point = pool.point(at[0], at[1], at[2] + e.lane(lanes));
        return broadcastLanes(e.builder(), e.element(sum.getInput(), point),
                              lanes);
      });
  writer.addHook(
      {"storeSum", {image, n}, {{"sum", computeType(element), lanes}}},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
        e.define(sum, values[0]);
        e.storeResults(pool.stage(),
                       pool.point(at[0], 0, at[1] + e.lane(lanes)));
        return Value();
      });
}

Launch emitTiledDepthwise(const TiledDepthwiseProblem &problem,
                          const TiledDepthwiseSchedule &schedule,
                          KernelWriter &writer) {
  const Contraction &c = problem.contraction;
  writer.include("tiled_depthwise.cuh");
  writer.addMember("using Element = " + writer.typeName(c.element()) + ";");
  addAxis(writer, "y", problem.y, schedule.tileHeight, schedule.patchHeight);
  addAxis(writer, "x", problem.x, schedule.tileWidth, schedule.patchWidth);
  addConstants(writer, "int",
               {{"channels", problem.channels},
                {"tileChannels", schedule.tileChannels},
                {"threads", schedule.threads()},
                {"parts", schedule.parts}});
  writer.guard(c.tiles(1, 1), Contraction::maxCoordinate);
  addOperands(writer, problem, schedule.vector);
  addEpilogue(writer, c, {Axis::N, schedule.vector},
              problem.pool ? problem.pool->edge() : Value());
  writer.addStatement("DepthwiseBlock<Op> block(op);\nblock.convolve();");
  if (problem.pool) {
    addPool(writer, *problem.pool, schedule.vector);
    writer.addStatement(schedule.parts > 1 ? "block.pool(scratch, counters);"
                                           : "block.pool();");
  }
  return {.grid = {c.batches() * problem.blocksPerImage(schedule)}};
}

} // namespace atlas
