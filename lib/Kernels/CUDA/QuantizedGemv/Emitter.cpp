//===- Emitter.cpp - A few rows times weights of 4 or 8 bits --------------===//

#include "lib/Kernels/CUDA/QuantizedGemv/Schedule.h"

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"

using namespace mlir;

namespace atlas {

CudaKernel emitNarrowWeights(KernelWriter &writer) {
  ScheduleAttr schedule = writer.schedule();
  int64_t tileM = schedule["tile_m"], tileN = schedule["tile_n"];
  int64_t threads = schedule["threads"];
  Contraction c = Contraction::of(writer.fusion().getAnchor(), 0);
  DequantizeOp weights = narrowWeightsOf(c.operand(Side::B));
  int64_t bits = weights.getBitsAttr().getInt();
  bool areConstant = llvm::all_of(weights->getOperands(), [&](Value operand) {
    auto input = dyn_cast<BlockArgument>(stripViews(operand));
    return input ? writer.fusion().isConstant(input)
                 : isa<ConstantOp>(stripViews(operand).getDefiningOp());
  });

  writer.include("narrow_weights.cuh");
  addProblem(writer, c, tileM, tileN);
  writer.addSize("depth", c.depth());
  addConstants(
      writer, "int",
      {{"threads", threads}, {"bits", bits}, {"run", narrowWeightsRun}});
  addConstants(writer, "bool", {{"constantB", areConstant}});
  writer.addMember("static constexpr Access b{Axis::K, run};");
  addPrologue(writer, c, c.access(Side::A).width);
  addOperand(writer, c, Side::A, c.access(Side::A));

  SmallVector<Hook::IndexParameter> run{{"n", c.columns()},
                                        {"k", c.depth(), narrowWeightsRun}};
  writer.addHook({"codes", run},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   return emitAddress(e, {weights.getCodes(),
                                          {at[0], floorDiv(at[1], 8 / bits)}});
                 });
  for (auto [name, table] : {std::pair("scale", weights.getScales()),
                             std::pair("zero", weights.getZeros())})
    writer.addHook({name, run}, [&](ElementEmitter &e, ArrayRef<Expr> at,
                                    ValueRange) {
      return e.element(table, {at[0], floorDiv(at[1], weights.getBlockSize())});
    });
  addEpilogue(writer, c, {Axis::N, 1});
  writer.addStatement("contractNarrowWeights(op);");
  return writer.finish({.grid = {c.tiles(tileM, tileN)},
                        .threads = threads,
                        .sharedBytes = threads / 32 * tileM * tileN * 4});
}

} // namespace atlas
