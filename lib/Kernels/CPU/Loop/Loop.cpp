//===- Loop.cpp - `cpu_loop`: any fusion without a reduction --------------===//
//
// It computes a vector of each result at a time, through the element emitter.
// That makes it the fallback for contractions too.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/ContractionProblem.h"
#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/Common/Footprint.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CPU/Loop/Staging.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

/// Vectors run along the columns, in which the first result is contiguous. If
/// another tensor is contiguous along another axis, the nest `transposes`, and
/// the rows are that axis.
struct LoopNest {
  AxisGroup outer, rows, columns;
  bool transposes = false;
};

struct LoopSchedule {
  /// The neighbouring columns that are computed at once.
  int64_t vector = 0;
  /// The block of the nest that a task computes.
  int64_t rows = 0, columns = 0;

  static constexpr auto fields() {
    using S = LoopSchedule;
    return std::array{Field("vector", &S::vector), Field("rows", &S::rows),
                      Field("columns", &S::columns)};
  }
};

} // namespace

static LoopNest chooseNest(FusionOp fusion) {
  AxisSorter sorter(fusion);
  ArrayRef<Stream> streams = sorter.footprint.streams;
  auto axes = sorter.nonUnit(
      llvm::to_vector<4>(llvm::seq<int64_t>(std::ssize(sorter.domain))));
  LoopNest nest;
  nest.columns =
      sorter.takeRun(axes, sorter.contiguousAxis(streams.front(), axes));

  SmallVector<Stream> transposed;
  for (const Stream &stream : streams)
    if (sorter.contiguousAxis(stream, axes) &&
        stream.step(sorter.point[nest.columns.axes.back()]).upperBound() > 1)
      transposed.push_back(stream);
  nest.transposes = !transposed.empty();
  if (nest.transposes)
    nest.rows =
        sorter.takeRun(axes, sorter.contiguousAxis(*largest(transposed), axes));
  (nest.transposes ? nest.outer : nest.rows) = sorter.group(axes);
  return nest;
}

/// Whether vectors run along the channels of a pool. Its tests for padding are
/// then shared by all lanes, so wider steps make fewer of them.
static bool runsAlongPooledChannels(FusionOp fusion, const LoopNest &nest) {
  auto pools = fusion.getOps<PoolOp>();
  int64_t last = std::ssize(fusion.getDomain()) - 1;
  auto hasStride = [&](const Stream &stream) {
    return stream.offset.strideOf(identityIndex(fusion.getDomain()).back())
        .has_value();
  };
  return !pools.empty() && !nest.transposes &&
         llvm::equal(nest.columns.axes, ArrayRef(last)) &&
         llvm::all_of(Footprint(fusion).streams, hasStride) &&
         llvm::all_of(pools, [&](PoolOp pool) {
           return llvm::equal(shapeOf(pool), fusion.getDomain()) &&
                  pool.getWindow().back() == 1;
         });
}

/// Whether vectors run along the columns of a matmul, as its right operand
/// does. Each sum waits for its last term, so wider steps keep more in flight.
static bool runsAlongProductColumns(FusionOp fusion, const LoopNest &nest) {
  auto matmul = dyn_cast_if_present<MatmulOp>(fusion.getAnchor());
  int64_t last = std::ssize(fusion.getDomain()) - 1;
  if (!matmul || !llvm::equal(nest.columns.axes, ArrayRef(last)))
    return false;
  Index right = identityIndex(shapeOf(matmul.getRhs()));
  return runsAlong(matmul.getRhs(), right, right.back());
}

/// Whether vectors run along the rows that a segment reduction sums. Each row's
/// place is then found once for all lanes.
static bool runsAlongSegmentRows(FusionOp fusion, const LoopNest &nest) {
  int64_t last = std::ssize(fusion.getDomain()) - 1;
  return !fusion.getOps<SegmentReduceOp>().empty() && !nest.transposes &&
         llvm::equal(nest.columns.axes, ArrayRef(last));
}

/// A vector that straddles two pieces of a concatenation is read lane by lane,
/// with a test for every piece. Where several are shorter than `lanes`, this is
/// the width that straddles none, unless that is too narrow to gain.
static int64_t lanesWithinPieces(FusionOp fusion, const LoopNest &nest,
                                 int64_t lanes) {
  constexpr int64_t minShortPieces = 3, minLanes = 4;
  int64_t aligned = lanes, shortPieces = 0;
  for (ConcatOp concat : fusion.getOps<ConcatOp>()) {
    size_t axis = concat.getAxis();
    if (shapeOf(concat).size() != fusion.getDomain().size() ||
        !llvm::equal(nest.columns.axes, ArrayRef(int64_t(axis))))
      continue;
    for (Value piece : concat.getInputs()) {
      Expr extent = shapeOf(piece)[axis];
      shortPieces += extent.upperBound() < lanes;
      while (!extent.isMultipleOf(aligned))
        aligned /= 2;
    }
  }
  return shortPieces >= minShortPieces && aligned >= minLanes ? aligned : lanes;
}

/// Whether the end of a row is best computed as one more whole vector, which
/// overlaps the one before, and not in several narrow ones.
static bool overlapsLastVector(FusionOp fusion, const Expr &count,
                               int64_t lanes) {
  // A result that overwrites an operand must be computed only once.
  return count.isConstant() && !fusion.getTiedOperands() &&
         llvm::popcount<uint64_t>(count.constantTerm() % lanes) > 1;
}

static void emitLoops(KernelEmitter &e, FusionOp fusion, const LoopNest &nest,
                      const LoopSchedule &schedule) {
  e.setVectorLanes(schedule.vector);
  int64_t height = schedule.rows, width = schedule.columns;
  Shape grid{nest.outer.extent(), ceilDiv(nest.rows.extent(), height),
             ceilDiv(nest.columns.extent(), width)};
  std::optional<StagedInput> staged;
  if (nest.transposes)
    staged =
        StagedInput::find(e, fusion, nest.rows, nest.columns, height, width);
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    Block rows = e.block(task[1] * height, height, nest.rows.extent());
    Block columns = e.block(task[2] * width, width, nest.columns.extent());
    auto pointAt = [&](const Expr &row, const Expr &column) {
      Index point(fusion.getDomain().size());
      nest.outer.place(task[0], point);
      nest.rows.place(row, point);
      nest.columns.place(column, point);
      return point;
    };
    SmallVector<int64_t, 4> widths = e.widthsFor(columns.count);
    int64_t lanes = widths.front();
    bool overlaps = overlapsLastVector(fusion, columns.count, lanes);
    if (overlaps)
      widths = {lanes};
    if (runsAlongSegmentRows(fusion, nest))
      widths.insert(widths.begin(), {4 * schedule.vector, 2 * schedule.vector});
    else if (runsAlongPooledChannels(fusion, nest) ||
             runsAlongProductColumns(fusion, nest))
      widths.insert(widths.begin(), 4 * schedule.vector);
    auto eachVector = [&](KernelEmitter::Body body) {
      e.sweep(columns.count, widths, body);
      if (overlaps)
        body(columns.count - lanes + e.lane(lanes));
    };
    auto store = [&](const Expr &row, const Expr &column) {
      if (staged)
        staged->moveTo(row, column);
      e.storeResults(pointAt(rows.first + row, columns.first + column));
    };
    if (staged)
      staged->fill(rows, columns, pointAt);
    // The lanes of a transposed read lie in a cache line each. Going down the
    // rows uses those lines up before any others are fetched.
    if (nest.transposes && !staged)
      eachVector([&](const Expr &column) {
        e.loop(0, rows.count, 1, [&](const Expr &row) { store(row, column); });
      });
    else
      e.loop(0, rows.count, 1, [&](const Expr &row) {
        eachVector([&](const Expr &column) { store(row, column); });
      });
  });
}

namespace {
struct LoopProblem : Problem {
  LoopProblem(const StageGraph &graph, const Device &device)
      : Problem(graph, device), nest(chooseNest(graph.fusion())) {}

  LoopNest nest;
};

struct LoopFamily final : CpuFamily<LoopProblem, LoopSchedule> {
  StringRef name() const override { return "cpu_loop"; }

  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &) const override {
    return contractionAccess(operand);
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    FusionOp fusion = graph.fusion();
    if (kernelOwner(fusion))
      return Refusal{"computes no op that has a kernel of its own"};
    if (!fusion.getOps<ReduceOp>().empty())
      return Refusal{"computes no reduction"};
    return LoopProblem(graph, device);
  }

  Schedules candidates(const LoopProblem &problem) const override {
    // Such a tile uses whole cache lines of both tensors, and fits in L2.
    constexpr int64_t transposeTile = 128;
    const LoopNest &nest = problem.nest;
    int64_t vector = lanesWithinPieces(
        problem.fusion(), nest,
        nest.columns.vectorLanes(problem.device().vectorLanes()));
    if (nest.transposes)
      return {LoopSchedule{vector, transposeTile, transposeTile}};
    int64_t points = pointsPerTask(problem.fusion());
    return {LoopSchedule{.vector = vector,
                         .rows = std::max<int64_t>(
                             points / typicalExtent(nest.columns.extent()), 1),
                         .columns = std::max(powerOfTwoFloor(points), vector)}};
  }

  Estimate estimate(const LoopProblem &problem,
                    const LoopSchedule &) const override {
    return estimateKernel(problem, plainContractionCycles(problem.fusion()));
  }

  void emit(const LoopProblem &problem, const LoopSchedule &schedule,
            KernelEmitter &e) const override {
    emitLoops(e, problem.fusion(), problem.nest, schedule);
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuLoopFamily() {
  return std::make_unique<cpu::LoopFamily>();
}

} // namespace atlas
