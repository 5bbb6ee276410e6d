//===- RadixPass.cpp - `cpu_radix_pass`: a task for each tile -------------===//

#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

/// Fills `places` with that of the tile's first word of each digit. It follows
/// the row's words with lesser digits, and the earlier tiles' with the same.
static void findStarts(KernelEmitter &e, RadixPassOp op, const Expr &row,
                       const Expr &tile, const Matrix &places) {
  CodeBuilder &b = e.builder();
  Value zero = b.create<arith::ConstantIntOp>(0, 64);
  auto step = [&](const Expr &digit, ValueRange lesser) {
    auto plusTotal = [&](const Expr &through) -> Value {
      return b.create<arith::AddIOp>(
          lesser[0], b.create<arith::ExtSIOp>(
                         b.getI64Type(),
                         e.element(op.getTotals(), {row, digit, through})));
    };
    e.ifLess(
        0, tile, [&] { e.writeWord(places, digit, plusTotal(tile - 1)); },
        [&] { e.writeWord(places, digit, lesser[0]); });
    return Values{plusTotal(shapeOf(op.getTotals())[2] - 1)};
  };
  e.loop(0, op.getRadix(), 1, zero, step);
}

static void moveWord(KernelEmitter &e, RadixPassOp op, const Expr &row,
                     const Expr &position, const Matrix &places) {
  CodeBuilder &b = e.builder();
  auto integer = [&](int64_t value) {
    return b.create<arith::ConstantIntOp>(value, 64);
  };
  auto asIndex = [&](Value value) {
    return b.create<arith::IndexCastOp>(b.getIndexType(), value);
  };
  Value word = e.element(op.getWords(), {row, position});
  Value bits = b.create<arith::AndIOp>(
      b.create<arith::ShRUIOp>(word, integer(op.getShiftAttr().getInt())),
      integer(op.getRadix() - 1));
  Expr digit = e.variable(asIndex(bits), op.getRadix());
  Value place = e.readWord(places, digit);
  e.writeWord(places, digit, b.create<arith::AddIOp>(place, integer(1)));

  // Only wrong totals lead out of the row.
  Expr length = shapeOf(op)[1];
  Value inRow = b.create<arith::MinUIOp>(asIndex(place), e.emit(length - 1));
  e.define(op, word);
  e.storeResults({row, e.variable(inRow, length)});
}

namespace {
struct RadixPassFamily final : CpuFamily<Problem, EmptySchedule> {
  StringRef name() const override { return "cpu_radix_pass"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<RadixPassOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an atlas.radix_pass"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &) const override {
    return {EmptySchedule{}};
  }

  Estimate estimate(const Problem &problem,
                    const EmptySchedule &) const override {
    constexpr double cyclesPerWord = 8;
    return estimateKernel(
        problem, cyclesPerWord * hintOf(product(problem.fusion().getDomain())));
  }

  void emit(const Problem &problem, const EmptySchedule &,
            KernelEmitter &e) const override {
    auto op = cast<RadixPassOp>(kernelOwner(problem.fusion()));
    Shape totals = shapeOf(op.getTotals());
    int64_t tile = op.getTileAttr().getInt();
    Matrix places = e.allocateWords(op.getRadix());
    e.forEachTask({totals[0], totals[2]}, [&](ArrayRef<Expr> task) {
      findStarts(e, op, task[0], task[1], places);
      Block words = e.block(task[1] * tile, tile, shapeOf(op)[1]);
      e.loop(0, words.count, 1, [&](const Expr &i) {
        moveWord(e, op, task[0], words.first + i, places);
      });
    });
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuRadixPassFamily() {
  return std::make_unique<cpu::RadixPassFamily>();
}

} // namespace atlas
