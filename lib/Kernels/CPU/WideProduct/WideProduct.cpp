//===- WideProduct.cpp - `cpu_wide_product`: matmuls of f64 ---------------===//
//
// The tiles and panels are those of `cpu_product`. An f64 passes through them
// as the bits of two neighbouring f32, so here columns are counted in such
// words.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/BlockProduct.h"
#include "lib/Kernels/CPU/Common/ContractionProblem.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas::cpu {

constexpr int64_t wordsPerElement = 2;

/// The bytes of `value` as a vector of `element`.
static Value bytesAs(CodeBuilder &b, Type element, Value value) {
  Type own = getElementTypeOrSelf(value);
  int64_t lanes = laneCount(value);
  if (lanes == 1)
    value = b.create<vector::BroadcastOp>(VectorType::get(1, own), value);
  lanes = lanes * byteWidth(own) / byteWidth(element);
  value = b.create<vector::BitCastOp>(VectorType::get(lanes, element), value);
  return lanes == 1 ? b.create<vector::ExtractOp>(value, 0) : value;
}

namespace {
class WideProductKernel {
public:
  WideProductKernel(KernelEmitter &e, const ContractionProblem &product,
                    const BlockedSchedule &schedule)
      : e(e), b(e.builder()), product(product), schedule(schedule),
        tile(schedule.tile()),
        totals(e.allocate(schedule.rows, schedule.columns)) {}

  void emit();

private:
  void addProduct(const Block &depth);
  /// The result's columns for a vector of the block's words.
  Expr columnsOf(const Expr &word) const {
    return floorDiv(words.first + e.atLane(word, 0), wordsPerElement) +
           e.lane(e.lanesOf(word) / wordsPerElement);
  }
  Value asWords(Value value) { return bytesAs(b, b.getF32Type(), value); }
  Value asElements(Value value) { return bytesAs(b, b.getF64Type(), value); }

  KernelEmitter &e;
  CodeBuilder &b;
  const ContractionProblem &product;
  BlockedSchedule schedule;
  RegisterTile tile;
  Matrix totals;

  // The task.
  Expr batch;
  Block rows, words;
};
} // namespace

void WideProductKernel::addProduct(const Block &depth) {
  Panels packed(e, schedule.depth, schedule.columns);
  packed.packRows(
      depth.count, words.count, [&](const Expr &k, const Expr &word) {
        return asWords(e.storedElement(
            product.rhs(),
            product.rhsIndex(batch, depth.first + k, columnsOf(word))));
      });
  BlockProduct block(e, tile, packed, {rows.count, words.count, depth.count},
                     [&](Value left, Value right, Value total) {
                       return asWords(e.multiplyAdd(asElements(left),
                                                    asElements(right),
                                                    asElements(total)));
                     });
  e.loop(0, rows.count, tile.rows, [&](const Expr &top) {
    auto left = [&](const Expr &row, const Expr &k) {
      Value element = e.element(
          product.lhs(),
          product.lhsIndex(batch, rows.first + top + row, depth.first + k));
      return asWords(broadcastLanes(b, element, tile.lanes / wordsPerElement));
    };
    block.multiplyRows(top, left, [&](const Expr &first, ValueRange vectors) {
      for (int64_t n = 0; Value vector : vectors) {
        Expr i = top + n / tile.vectors;
        Expr j = first + n++ % tile.vectors * tile.lanes + e.lane(tile.lanes);
        e.write(totals, i, j,
                asWords(emitBinary(b, BinaryKind::Add, b.getF64Type(),
                                   asElements(e.read(totals, i, j)),
                                   asElements(vector))));
      }
    });
  });
}

void WideProductKernel::emit() {
  int64_t height = schedule.rows, width = schedule.columns;
  Expr allWords = product.columns * wordsPerElement;
  Shape grid{product.batches, ceilDiv(product.rows, height),
             ceilDiv(allWords, width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    batch = task[0];
    rows = e.block(task[1] * height, height, product.rows);
    words = e.block(task[2] * width, width, allWords);
    e.clear(totals, 0, height, width);
    e.loop(0, product.depth, schedule.depth, [&](const Expr &k) {
      addProduct(e.block(k, schedule.depth, product.depth));
    });
    e.loop(0, rows.count, 1, [&](const Expr &row) {
      e.sweep(words.count, [&](const Expr &word) {
        e.define(product.result(), asElements(e.read(totals, row, word)));
        e.storeResults(
            product.resultIndex(batch, rows.first + row, columnsOf(word)));
      });
    });
  });
}

static BlockedWork workOf(const ContractionProblem &product) {
  constexpr double copyingCycles = 0.3;
  return {.batches = typicalExtent(product.batches),
          .rows = typicalExtent(product.rows),
          .columns = typicalExtent(product.columns) * wordsPerElement,
          .depth = typicalExtent(product.depth),
          .rhsCycles = copyingCycles};
}

namespace {
struct WideProductFamily final
    : CpuFamily<ContractionProblem, BlockedSchedule> {
  StringRef name() const override { return "cpu_wide_product"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto product = ContractionProblem::of(graph, device, /*isWide=*/true);
    if (!product || product->asConv())
      return Refusal{"needs a matmul of f64"};
    return *product;
  }

  Schedules candidates(const ContractionProblem &product) const override {
    return {workOf(product).chooseSchedule(product.device())};
  }

  Estimate estimate(const ContractionProblem &product,
                    const BlockedSchedule &schedule) const override {
    return estimateKernel(product, workOf(product).cycles(schedule.tile()));
  }

  void emit(const ContractionProblem &product, const BlockedSchedule &schedule,
            KernelEmitter &e) const override {
    WideProductKernel(e, product, schedule).emit();
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuWideProductFamily() {
  return std::make_unique<cpu::WideProductFamily>();
}

} // namespace atlas
