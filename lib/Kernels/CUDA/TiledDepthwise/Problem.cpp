//===- Problem.cpp - Depthwise convolutions, tile by tile -----------------===//

#include "lib/Kernels/CUDA/TiledDepthwise/Problem.h"

#include "lib/Kernels/DepthwiseTiles.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

static TiledDepthwiseProblem::SpatialAxis describeAxis(ConvOp conv,
                                                       size_t axis) {
  auto extentOf = [&](Value tensor) {
    return shapeOf(tensor)[axis + 1].upperBound();
  };
  return {extentOf(conv.getInput()),  extentOf(conv),
          extentOf(conv.getFilter()), conv.getStrides()[axis],
          conv.getDilations()[axis],  conv.getPadding()[axis]};
}

TiledDepthwiseProblem::TiledDepthwiseProblem(const StageGraph &graph,
                                             const Device &device)
    : Problem(graph, device),
      contraction(Contraction::of(Stage(graph.stages().front()).getAnchor(),
                                  /*batchAxes=*/1)),
      images(contraction.batches().hint()),
      channels(contraction.columns().upperBound()),
      elementBytes(contraction.elementBytes()),
      work(StreamingWork::of(fusion())) {
  size_t axes = conv().getStrides().size();
  if (axes == 2)
    y = describeAxis(conv(), 0);
  x = describeAxis(conv(), axes - 1);
  Index point = identityIndex(contraction.stage().getDomain());
  for (const Access &read : pointwiseReads(contraction.stage()))
    if (llvm::any_of(ArrayRef(point).slice(1, axes), [&](const Expr &pixel) {
          return pixel != 0 && read.offset().dependsOn(pixel);
        }))
      sideBytes += byteWidth(elementTypeOf(read.tensor));
}

static std::optional<EpilogueStage> matchPool(const Contraction &contraction,
                                              Stage stage, Value edge) {
  auto pool = EpilogueStage::of(contraction, stage, edge);
  auto reductions = stage.getOps<ReduceOp>();
  bool suits =
      pool && pool->reducesAlong(Axis::M) &&
      llvm::hasSingleElement(reductions) &&
      (*reductions.begin()).getKind() == ReduceKind::Sum &&
      llvm::all_of(llvm::seq(stage->getNumResults()), [&](unsigned result) {
        return ReducedAxes::isPerRow(stage, result);
      });
  return suits ? pool : std::nullopt;
}

Match TiledDepthwiseProblem::match(const StageGraph &graph,
                                   const Device &device) {
  Stage first = graph.stages().front();
  if (!suitsDepthwiseTiles(first.getAnchor(), device) ||
      !first.getOps<ReduceOp>().empty() ||
      !isa<BlockArgument>(stripViews(first.getAnchor()->getOperand(0))))
    return Refusal{"needs a depthwise convolution of floats, of fixed sizes, "
                   "whose channels cp.async can copy 16 bytes at a time"};
  TiledDepthwiseProblem problem(graph, device);
  if (graph.stages().size() == 1)
    return problem;
  if (graph.stages().size() == 2 && graph.edges().size() == 1)
    problem.pool = matchPool(problem.contraction, graph.stages().back(),
                             graph.edges().front());
  if (!problem.pool)
    return Refusal{"follows a convolution only with one sum over its pixels"};
  return problem;
}

int64_t TiledDepthwiseProblem::tiles(const Schedule &schedule) const {
  return divideCeilSigned(y.extent, schedule.tileHeight) *
         divideCeilSigned(x.extent, schedule.tileWidth);
}

int64_t TiledDepthwiseProblem::bufferBytes(const Schedule &schedule) const {
  return y.span(schedule.tileHeight) * x.span(schedule.tileWidth) *
         schedule.tileChannels * elementBytes;
}

int64_t TiledDepthwiseProblem::sharedBytes(const Schedule &schedule) const {
  int64_t buffers = schedule.parts < tiles(schedule) ? 2 : 1;
  return std::max(buffers * bufferBytes(schedule),
                  pool ? schedule.threads() * schedule.vector * 4 : 0);
}

int64_t TiledDepthwiseProblem::registers(const Schedule &schedule) const {
  constexpr int64_t forTheRest = 36, unit = 8;
  int64_t openRows =
      std::min(schedule.patchHeight, divideCeilSigned(y.span(1), y.stride));
  int64_t perLane = y.taps * x.taps + openRows * schedule.patchWidth +
                    x.reads(schedule.patchWidth) + 2 +
                    schedule.patchHeight * schedule.patchWidth * sideBytes / 4;
  return llvm::alignTo(perLane * schedule.vector + forTheRest, unit);
}

int64_t TiledDepthwiseProblem::residentBlocks(const Schedule &schedule) const {
  // Each of an SM's four schedulers has a quarter of the registers.
  constexpr int64_t schedulers = 4, maxWarps = 32, maxBlocks = 16;
  int64_t warps =
      registersPerSm / schedulers / warpSize / registers(schedule) * schedulers;
  return std::min({std::min(warps, maxWarps) * warpSize / schedule.threads(),
                   device().multiprocessorSharedBytes /
                       (sharedBytes(schedule) + device().reservedSharedBytes),
                   maxBlocks});
}

} // namespace atlas
