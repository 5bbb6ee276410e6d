//===- Sort.cpp - `cpu_sort`: the least keys of a row, by a heap ----------===//
//
// A word is a key above its position, so all words differ, and their order is
// that of a stable sort. A binary heap holds the least words so far, with the
// greatest of them on top. In a long row, most vectors have no key under the
// top's, and cost one comparison.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace mlir;

namespace atlas::cpu {
namespace {

class HeapSort {
public:
  HeapSort(KernelEmitter &e, SortOp op)
      : e(e), b(e.builder()), op(op), kept(shapeOf(op)[1]),
        levels(
            llvm::bit_width<uint64_t>(std::max<int64_t>(kept.upperBound(), 1))),
        heap(e.allocateWords(int64_t(1) << levels)) {}

  void sortRow(const Expr &row);

private:
  Value wordOf(Value key, const Expr &position);
  void offer(const Expr &row, const Expr &position);
  void replaceTop(Value word);

  Value integer(int64_t value) {
    return b.create<arith::ConstantIntOp>(value, 64);
  }
  Value less(Value x, Value y) {
    return b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, x, y);
  }

  static constexpr int64_t top = 1, positionBits = 32;
  static constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
  /// Greater than any word. Its position is in no row, and not negative.
  static constexpr int64_t absent = 0x7fffffff7fffffff;

  KernelEmitter &e;
  CodeBuilder &b;
  SortOp op;
  Expr kept;
  int64_t levels;
  /// Node n has the children 2n and 2n + 1. The nodes after the first `kept`
  /// fill the tree up, and hold a word that never rises.
  Matrix heap;
};

} // namespace

/// Sifts `word` down, with no branches: once it has found its node, the steps
/// that are left write it there again.
void HeapSort::replaceTop(Value word) {
  int64_t nodes = heap.rows;
  auto descend = [&](const Expr &, ValueRange carried) {
    Expr node = e.variable(carried[0], nodes / 2);
    Value left = e.readWord(heap, node * 2);
    Value right = e.readWord(heap, node * 2 + 1);
    Value greater = b.create<arith::MaxSIOp>(left, right);
    e.writeWord(heap, node, b.create<arith::MaxSIOp>(greater, word));
    Value child = emitSelect(b, less(left, right), e.emit(node * 2 + 1),
                             e.emit(node * 2));
    return Values{emitSelect(b, less(word, greater), child, carried[0])};
  };
  Value last = e.loop(1, levels, 1, e.emit(top), descend)[0];
  e.writeWord(heap, e.variable(last, nodes), word);
}

Value HeapSort::wordOf(Value key, const Expr &position) {
  Value wide = b.create<arith::ExtSIOp>(b.getI64Type(), key);
  return b.create<arith::OrIOp>(
      b.create<arith::ShLIOp>(wide, integer(positionBits)),
      b.create<arith::IndexCastOp>(b.getI64Type(), e.emit(position)));
}

void HeapSort::offer(const Expr &row, const Expr &position) {
  Value word = wordOf(e.element(op.getKeys(), {row, position}), position);
  e.emitIf(less(word, e.readWord(heap, top)), [&] { replaceTop(word); });
}

void HeapSort::sortRow(const Expr &row) {
  e.loop(top, heap.rows, 1, [&](const Expr &node) {
    Value isUsed = e.emitLess(node, kept + top);
    e.writeWord(heap, node,
                isUsed ? emitSelect(b, isUsed, integer(absent), integer(lowest))
                       : integer(absent));
  });

  Expr length = shapeOf(op.getKeys())[1];
  int64_t lanes = e.device().vectorLanes();
  e.sweep(length, {lanes, 1}, [&](const Expr &positions) {
    if (IndexEmitter::lanesOf(positions) == 1)
      return offer(row, positions);
    Value least = e.foldLanes(ReduceKind::Min, b.getI32Type(),
                              e.storedElement(op.getKeys(), {row, positions}));
    Expr first = IndexEmitter::atLane(positions, 0);
    Value word = wordOf(least, first);
    e.emitIf(less(word, e.readWord(heap, top)), [&] {
      e.loop(0, lanes, 1, [&](const Expr &lane) { offer(row, first + lane); });
    });
  });

  e.loop(0, kept, 1, [&](const Expr &taken) {
    e.define(op,
             b.create<arith::AndIOp>(e.readWord(heap, top),
                                     integer(llvm::maxUIntN(positionBits))));
    e.storeResults({row, kept - 1 - taken});
    replaceTop(integer(lowest));
  });
}

namespace {
struct SortSchedule {
  /// In a task.
  int64_t rows = 0;

  static constexpr auto fields() {
    return std::array{Field("rows", &SortSchedule::rows)};
  }
};

struct SortFamily final : CpuFamily<Problem, SortSchedule> {
  StringRef name() const override { return "cpu_sort"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto op = dyn_cast_if_present<SortOp>(kernelOwner(graph.fusion()));
    if (!op || !op.fitsKernel())
      return Refusal{"needs an atlas.sort that fits its heap"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &problem) const override {
    constexpr int64_t keysPerTask = 4096;
    auto op = cast<SortOp>(kernelOwner(problem.fusion()));
    return {SortSchedule{std::max<int64_t>(
        keysPerTask / typicalExtent(shapeOf(op.getKeys())[1]), 1)}};
  }

  /// Of n keys in a random order, about k (1 + ln(n / k)) enter a heap of k.
  Estimate estimate(const Problem &problem,
                    const SortSchedule &) const override {
    constexpr double cyclesPerLevel = 10;
    auto op = cast<SortOp>(kernelOwner(problem.fusion()));
    auto kept = double(typicalExtent(shapeOf(op)[1]));
    double length = std::max(hintOf(shapeOf(op.getKeys())[1]), kept);
    double sifts = kept * (2 + std::log(length / kept));
    return estimateKernel(
        problem, hintOf(shapeOf(op)[0]) *
                     (length + sifts * std::log2(kept) * cyclesPerLevel));
  }

  void emit(const Problem &problem, const SortSchedule &schedule,
            KernelEmitter &e) const override {
    auto op = cast<SortOp>(kernelOwner(problem.fusion()));
    HeapSort sort(e, op);
    Expr all = shapeOf(op)[0];
    e.forEachTask({ceilDiv(all, schedule.rows)}, [&](ArrayRef<Expr> task) {
      Block rows = e.block(task[0] * schedule.rows, schedule.rows, all);
      e.loop(0, rows.count, 1,
             [&](const Expr &row) { sort.sortRow(rows.first + row); });
    });
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuSortFamily() {
  return std::make_unique<cpu::SortFamily>();
}

} // namespace atlas
