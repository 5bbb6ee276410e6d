//===- Problem.cpp - What the wgmma family computes -----------------------===//

#include "lib/Kernels/CUDA/Wgmma/Problem.h"

#include "lib/Analysis/Symmetry.h"

using namespace mlir;

namespace atlas {

/// The layouts with the fewest batch axes, and so the least waste at the edges.
/// An output that is contiguous along m is worth a batch axis, though.
static std::optional<TmaOperands> chooseLayouts(const Contraction &whole,
                                                int64_t stepBytes) {
  constexpr int64_t minRows = 32;
  // An im2col box runs on from one row of pixels to the next, but starts in an
  // image.
  size_t most = isa<ConvOp>(whole.op()) ? 1 : whole.maxBatchAxes();
  std::optional<TmaOperands> first;
  for (size_t axes = whole.batchAxes(); axes <= most; ++axes) {
    Contraction c = Contraction::of(whole.op(), axes);
    if (c.rows() != whole.rows() && c.rows().upperBound() < minRows)
      break;
    std::optional<TmaOperands> layouts = TmaOperands::of(c, stepBytes);
    if (layouts && (c.outputAccess().axis == Axis::N || outputLayout(c)))
      return layouts;
    if (!first)
      first = layouts;
  }
  return first;
}

/// A tap takes a whole step however few its channels. If that wastes half of
/// the steps, a kernel that packs the taps does better.
static bool wastesSteps(const TmaOperands &layouts) {
  const Contraction &c = layouts.contraction;
  Expr tiles = layouts.steps() * layouts.step.taps;
  return tiles != 1 && provablyAtMost(2 * c.depth() * c.elementBytes(),
                                      tiles * layouts.step.bytes);
}

std::optional<Gemm> Gemm::of(const Contraction &c) {
  std::optional<TmaOperands> layouts = chooseLayouts(c, wgmmaStepBytes);
  if (!layouts || wastesSteps(*layouts))
    return std::nullopt;
  return Gemm(*layouts);
}

SmallVector<Gemm, 0> Gemm::withShortSteps(const Contraction &c) {
  // Beyond this, the further steps cost more than the zeros do.
  constexpr int64_t maxStepsPerTap = 7;
  SmallVector<Gemm, 0> gemms;
  for (int64_t bytes : {64, 32}) {
    std::optional<TmaOperands> layouts = chooseLayouts(c, bytes);
    if (!layouts || layouts->a.size() > 1 || wastesSteps(*layouts))
      continue;
    // An even number of steps holds what steps of twice the length do.
    int64_t steps = layouts->a.front().stepsPerTap.hint();
    if (steps % 2 == 1 && steps <= maxStepsPerTap)
      gemms.push_back(Gemm(std::move(*layouts)));
  }
  return gemms;
}

SmallVector<Gemm, 0> Gemm::withHalo(const Contraction &c,
                                    const std::optional<Gemm> &plain) {
  // The results are stored from registers, which is slow for more than a few
  // columns unless those are contiguous.
  constexpr int64_t fewColumns = 16;
  if (!isa<ConvOp>(c.op()) || (c.outputAccess().axis != Axis::N &&
                               c.columns().upperBound() > fewColumns))
    return {};
  SmallVector<Gemm, 0> gemms;
  for (TmaOperands &layouts : TmaOperands::withHalo(c))
    if (!wastesSteps(layouts) &&
        (!plain || layouts.steps().hint() < plain->work.steps))
      gemms.push_back(Gemm(std::move(layouts)));
  return gemms;
}

Gemm::Gemm(TmaOperands layouts)
    : operands(std::move(layouts)), work(WgmmaWork::of(operands)),
      output(operands.step.halo > 0 ? std::nullopt
                                    : outputLayout(contraction())),
      minSteps(operands.steps().lowerBound()),
      maxSteps(operands.steps().upperBound()),
      outputAccess(contraction().outputAccess()),
      minRows(contraction().rows().lowerBound()),
      columns(contraction().columns().asConstant().value_or(0)) {
  // The code that numbers a triangle's tiles grows with its rows.
  constexpr int64_t maxSymmetricRows = 16384;
  isSymmetric = hasSymmetricResult(contraction().stage()) && output &&
                !output->isTransposed && contraction().rows() == columns &&
                columns % 8 == 0 && columns <= maxSymmetricRows;
}

bool Gemm::append(Stage stage, Value edge) {
  const Contraction &c = contraction();
  if (c.stage() != edge.getDefiningOp() || rowEpilogue || pairEpilogue)
    return false;
  rowEpilogue = RowEpilogue::of(c, stage, edge);
  if (rowEpilogue) {
    work.addRowEpilogue(*rowEpilogue, c);
  } else {
    pairEpilogue = PairEpilogue::of(c, stage, edge);
    if (!pairEpilogue)
      return false;
    work.addPairEpilogue(stage, c);
    // The edge is not stored, so its type does not limit the vectors.
    outputAccess = {Axis::N, 8};
  }
  output.reset();
  isSymmetric = false;
  return true;
}

bool Gemm::holdsRows(const WgmmaSchedule &schedule) const {
  // Beside each accumulator, a thread holds its result and what it loads for
  // that. A kernel that spills is slower than two launches.
  constexpr int64_t forTheRest = 32;
  int64_t bytes = 4 + work.edgeBytes + work.sideBytes;
  return schedule.splitK == 1 && columns <= schedule.tileN &&
         schedule.accumulatorsPerThread() * bytes / 4 + forTheRest <=
             schedule.registerLimit();
}

int64_t Gemm::maxAccumulators(const WgmmaSchedule &schedule) const {
  constexpr int64_t few = 96, usual = 128, many = 192;
  // Beside a halo's row numbers, computing NaNs again leaves less room.
  auto conv = dyn_cast<ConvOp>(contraction().op());
  if (schedule.splitK > 1 ||
      (schedule.halo > 0 && (conv.getBlocks() || conv.getSubpixels())))
    return few;
  // An epilogue that neither loads nor masks leaves room for more.
  bool isPlain = columns >= schedule.tileN && work.sideBytes == 0 &&
                 columns % 32 == 0 && minRows >= schedule.tileM &&
                 outputAccess.axis == Axis::N && !rowEpilogue &&
                 schedule.halo == 0;
  return isPlain ? many : usual;
}

bool Gemm::admits(const WgmmaSchedule &schedule) const {
  bool fillsTile = columns >= schedule.tileN;
  // A block loads B in whole boxes: 64 rows if it is N-major, and 32 where they
  // may be permuted.
  int64_t unit = operands.b.isTransposed ? 64 : schedule.multicast > 1 ? 32 : 8;
  return schedule.accumulatorsPerThread() <= maxAccumulators(schedule) &&
         schedule.tileN % (unit * schedule.multicast) == 0 &&
         (schedule.multicast == 1 ||
          (fillsTile && work.rows > schedule.tileM)) &&
         schedule.tileN % (8 * schedule.splitK) == 0 &&
         (schedule.splitK == 1 || minSteps >= schedule.splitK) &&
         (!schedule.triangle || (isSymmetric && schedule.clusterSize() == 1)) &&
         (!rowEpilogue || holdsRows(schedule)) &&
         (contraction().groups() == 1 ||
          (fillsTile && columns % schedule.tileN == 0));
}

WgmmaSchedule Gemm::withEpilogue(WgmmaSchedule schedule) const {
  const Contraction &c = contraction();
  schedule.batchAxes = int64_t(c.batchAxes());
  bool canPermute = !schedule.triangle && outputAccess.axis == Axis::N &&
                    outputAccess.width == 8 &&
                    schedule.ownedColumns() % 32 == 0 &&
                    c.columns().isMultipleOf(32) && !operands.b.isTransposed &&
                    operands.b.batch.empty();
  bool canPair = c.columns().isMultipleOf(2);
  if (!output || !canPair || schedule.splitK > 1)
    schedule.stagingBuffers = 0;
  if (canPermute && (schedule.stagingBuffers == 0 || work.sideBytes > 0))
    schedule.vector = 8;
  else
    schedule.vector = canPair ? 2 : 1;
  return schedule;
}

Match WgmmaProblem::match(const StageGraph &graph, const Device &device) {
  // Their tensor maps must fit among a kernel's parameters.
  constexpr size_t maxGemms = 4;
  if (!device.hasWgmma || !device.hasTma)
    return Refusal{"needs the wgmma instructions and TMA"};
  WgmmaProblem problem(graph, device);
  Gemms gemms;
  // The other shapes of step, for a contraction that has the launch to itself.
  SmallVector<Gemm, 0> alone;
  for (Stage stage : graph.stages()) {
    auto edges = llvm::filter_to_vector(inputsOf(stage), [](Value input) {
      return input.getDefiningOp<StageOp>();
    });
    std::optional<Contraction> c = Contraction::ofStage(stage);
    if (c && !edges.empty())
      return Refusal{"loads a contraction's inputs from global memory alone"};
    if (!c && edges.empty())
      return Refusal{"needs a matmul or a convolution first"};
    if (!c) {
      auto takes = [&](Gemm &gemm) { return gemm.append(stage, edges[0]); };
      if (edges.size() > 1 || llvm::none_of(gemms, takes))
        return Refusal{"follows a contraction only with reductions along its "
                       "rows, or with work on pairs of its columns, which read "
                       "one of its results"};
      llvm::erase_if(alone, std::not_fn(takes));
      continue;
    }
    if (!suitsTensorCores(*c, device))
      return Refusal{"needs f16, bf16 or TF32 operands"};
    std::optional<Gemm> plain = Gemm::of(*c);
    bool isOnlyStage = graph.stages().size() == 1;
    alone.clear();
    if (gemms.empty())
      alone = Gemm::withShortSteps(*c);
    if (isOnlyStage)
      alone.append(Gemm::withHalo(*c, plain));
    if (plain)
      gemms.push_back(std::move(*plain));
    else if (!isOnlyStage || alone.empty())
      return Refusal{"needs operands that TMA loads efficiently"};
  }
  if (gemms.size() > maxGemms)
    return Refusal{"takes at most four contractions"};
  if (!gemms.empty())
    problem.variants.push_back(std::move(gemms));
  for (Gemm &gemm : alone)
    problem.variants.push_back({std::move(gemm)});
  return problem;
}

const Gemms &WgmmaProblem::gemmsOf(const WgmmaSchedule &schedule) const {
  return *llvm::find_if(variants, [&](const Gemms &gemms) {
    return gemms.front().operands.step == schedule.step();
  });
}

} // namespace atlas
