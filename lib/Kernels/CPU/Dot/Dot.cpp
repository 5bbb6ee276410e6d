//===- Dot.cpp - `cpu_dot`: matmuls with few rows or few columns ----------===//
//
// The large operand is used about once, so packing it would cost as much as the
// product. Vectors run along the depth instead, straight from both operands.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/BlockProduct.h"
#include "lib/Kernels/CPU/Common/ContractionProblem.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

/// The product of each of `rows` with each of `columns`, row by row.
static Values emitDots(KernelEmitter &e, const ContractionProblem &product,
                       const Expr &batch, ArrayRef<Expr> rows,
                       ArrayRef<Expr> columns, int64_t lanes) {
  Type f32 = e.builder().getF32Type();
  Values totals(rows.size() * columns.size(), e.real(0));
  for (const SweepPart &part : sweepParts(product.depth, {lanes, 1})) {
    auto step = [&](const Expr &first, ValueRange carried) {
      Expr k = first + e.lane(part.lanes);
      Values next;
      for (const Expr &row : rows) {
        Value left = e.element(product.lhs(), product.lhsIndex(batch, row, k));
        for (const Expr &column : columns)
          next.push_back(e.multiplyAdd(
              left,
              e.element(product.rhs(), product.rhsIndex(batch, k, column)),
              carried[next.size()]));
      }
      return next;
    };
    Values parts = e.loop(part.first, part.limit, part.lanes,
                          Values(totals.size(), e.real(0, part.lanes)), step);
    for (auto [total, part] : llvm::zip_equal(totals, parts))
      total = e.builder().create<arith::AddFOp>(
          total, e.foldLanes(ReduceKind::Sum, f32, part));
  }
  return totals;
}

/// `count` places of `block` from `first`. Past its end, the last is repeated.
static Index placesIn(KernelEmitter &e, const Block &block, const Expr &first,
                      int64_t count) {
  Index places;
  for (int64_t i = 0; i < count; ++i)
    places.push_back(block.first + e.clampBelow(first + i, block.count));
  return places;
}

namespace {
struct DotSchedule {
  /// The elements in a vector.
  int64_t vector = 0;
  /// The dot products that are computed together, and share their loads.
  int64_t tileRows = 0, tileColumns = 0;
  /// The block of one batch's result that a task computes.
  int64_t rows = 0, columns = 0;

  static constexpr auto fields() {
    using S = DotSchedule;
    return std::array{Field("vector", &S::vector),
                      Field("tile_rows", &S::tileRows),
                      Field("tile_columns", &S::tileColumns),
                      Field("rows", &S::rows), Field("columns", &S::columns)};
  }
};

struct DotFamily final : CpuFamily<ContractionProblem, DotSchedule> {
  StringRef name() const override { return "cpu_dot"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto product = ContractionProblem::ofFloats(graph, device);
    if (!product || !product->isThin())
      return Refusal{"needs a matmul of floats with at most 4 rows or columns"};
    if (product->depth.hint() < 2 * device.vectorLanes())
      return Refusal{"needs a depth of at least two vectors"};
    if (!product->lhsRunsAlongDepth() || !product->rhsRunsAlongDepth())
      return Refusal{"needs both operands to be contiguous along the depth"};
    return *product;
  }

  Schedules candidates(const ContractionProblem &product) const override {
    constexpr int64_t taskElements = 1 << 15, maxBlock = 256, maxTile = 8;
    const Device &device = product.device();
    int64_t lanes = device.vectorLanes();
    int64_t m = typicalExtent(product.rows), n = typicalExtent(product.columns);
    int64_t thin = std::min(m, n);
    // A tile and a block span the thin axis, and these are their other extents.
    int64_t tile =
        std::min({device.vectorRegisters / 2 / thin, maxTile, std::max(m, n)});
    int64_t block =
        std::clamp(taskElements / product.depth.hint(), lanes, maxBlock);
    block = evenBlock(evenBlock(block, 1, lanes), 1, tile);
    if (m <= n)
      return {DotSchedule{lanes, thin, tile, thin, block}};
    return {DotSchedule{lanes, tile, thin, block, thin}};
  }

  /// The FMAs or streaming the large operand, whichever takes longer.
  Estimate estimate(const ContractionProblem &product,
                    const DotSchedule &schedule) const override {
    double m = hintOf(product.rows), n = hintOf(product.columns);
    double stepCycles =
        std::max(m * n / (fmasPerCycle * double(schedule.vector)),
                 std::max(m, n) / l2ElementsPerCycle);
    return estimateKernel(product, hintOf(product.batches) *
                                       hintOf(product.depth) * stepCycles);
  }

  void emit(const ContractionProblem &product, const DotSchedule &schedule,
            KernelEmitter &e) const override {
    int64_t height = schedule.rows, width = schedule.columns;
    int64_t down = schedule.tileRows, along = schedule.tileColumns;
    Matrix totals = e.allocate(height, width);
    Shape grid{product.batches, ceilDiv(product.rows, height),
               ceilDiv(product.columns, width)};
    e.forEachTask(grid, [&](ArrayRef<Expr> task) {
      Block rows = e.block(task[1] * height, height, product.rows);
      Block columns = e.block(task[2] * width, width, product.columns);
      e.loop(0, rows.count, down, [&](const Expr &row) {
        Index tileRows = placesIn(e, rows, row, down);
        e.loop(0, columns.count, along, [&](const Expr &column) {
          Values dots =
              emitDots(e, product, task[0], tileRows,
                       placesIn(e, columns, column, along), schedule.vector);
          for (int64_t n = 0; n < down * along; ++n)
            e.write(totals, row + n / along, column + n % along, dots[n]);
        });
      });
      auto total = [&](const Expr &row, const Expr &column) {
        return e.read(totals, row, column);
      };
      emitEpilogue(e, product, total, task[0], rows, columns);
    });
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuDotFamily() {
  return std::make_unique<cpu::DotFamily>();
}

} // namespace atlas
