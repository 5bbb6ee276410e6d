//===- Kernel.cpp - The kernel of `cpu_integer_product` -------------------===//
//
// Four neighbours along the depth make a word, and words are blocked, tiled and
// broadcast just as f32 elements are, whose type they borrow. Only a term
// differs. It is exact either way, and no instruction saturates:
//
// - VNNI's `vpdpbusd` sums a word's four products, of unsigned and signed
//   bytes. So it is given b + 128, and 128 times the sum of a is taken off.
// - Elsewhere, each word becomes two, of its even and of its odd bytes in 16
//   bits each, and `pmaddwd` sums two products.
//
// The left operand's last word ends in zeros, so the right one's may hold
// anything there.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/IntegerProduct/Kernel.h"

#include "lib/Kernels/CPU/Common/BlockProduct.h"
#include "lib/Kernels/CPU/Common/Totals.h"
#include "lib/Kernels/CPU/Common/Windows.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

constexpr int64_t wordBytes = 4;

class IntegerProductKernel {
public:
  IntegerProductKernel(KernelEmitter &e, const ContractionProblem &product,
                       const BlockedSchedule &schedule)
      : e(e), b(e.builder()), product(product), schedule(schedule),
        tile(schedule.tile()), maxWords(schedule.depth / wordBytes),
        hasVnni(e.device().hasVnni), totals(e, product, schedule) {}

  void emit();

private:
  /// The bits of a scalar or a vector, as elements of another type.
  Value as(Type element, Value value);
  Value asIntegers(Value value) { return as(b.getI32Type(), value); }
  Value asWords(Value value) { return as(b.getF32Type(), value); }
  Value splat(Type element, int64_t value, int64_t lanes);
  Value addTerm(Value left, Value right, Value total);
  /// The even bytes of each word, or for a `parity` of 1 the odd ones.
  Value widen(Value packed, const Expr &parity);

  /// A word of the block, from `bytesAt` each k. Either `word` may use the
  /// lane, or `bytesAt` may give that many `lanes`.
  Value wordOf(const Expr &word, int64_t lanes,
               function_ref<Value(const Expr &)> bytesAt);
  Panels rightWords();
  Panels widened(const Panels &packed);
  /// The whole block, transposed, if its rows are what is contiguous.
  std::optional<Matrix> leftColumns();
  Matrix leftWords(const Block &tileRows,
                   const std::optional<Matrix> &transposed);
  Elements widened(const Matrix &packed, const Block &tileRows);
  /// For each row, what VNNI's unsigned operand adds to its totals.
  Matrix excesses(const Matrix &packed, const Block &tileRows);
  Values lessExcess(ValueRange vectors, const Matrix &excess);

  void addProduct();

  KernelEmitter &e;
  CodeBuilder &b;
  const ContractionProblem &product;
  BlockedSchedule schedule;
  RegisterTile tile;
  int64_t maxWords;
  bool hasVnni;
  Totals totals;

  // The task, the block of the depth, and the words that hold that.
  Expr batch;
  Block rows, columns, depth;
  Expr words;
};

} // namespace

//===----------------------------------------------------------------------===//
// Words
//===----------------------------------------------------------------------===//

Value IntegerProductKernel::as(Type element, Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  if (!vector)
    return b.createOrFold<arith::BitcastOp>(element, value);
  int64_t bits = vector.getNumElements() * vector.getElementTypeBitWidth();
  return b.create<vector::BitCastOp>(
      VectorType::get(bits / element.getIntOrFloatBitWidth(), element), value);
}

Value IntegerProductKernel::splat(Type element, int64_t value, int64_t lanes) {
  return broadcastLanes(b, emitConstant(b, b.getIntegerAttr(element, value)),
                        lanes);
}

Value IntegerProductKernel::wordOf(const Expr &word, int64_t lanes,
                                   function_ref<Value(const Expr &)> bytesAt) {
  Expr first = e.atLane(word, 0) * wordBytes;
  if (int64_t count = e.lanesOf(word) * wordBytes; count > wordBytes)
    return asWords(broadcastLanes(b, bytesAt(first + e.lane(count)), count));

  Value result = splat(b.getI32Type(), 0, lanes);
  for (int64_t i : llvm::seq(wordBytes)) {
    Expr k = product.depth.isMultipleOf(wordBytes)
                 ? first + i
                 : e.clampBelow(first + i, depth.count);
    Value wide = b.create<arith::ExtUIOp>(result.getType(),
                                          broadcastLanes(b, bytesAt(k), lanes));
    result = b.create<arith::OrIOp>(
        result,
        b.create<arith::ShLIOp>(wide, splat(b.getI32Type(), 8 * i, lanes)));
  }
  return asWords(result);
}

Value IntegerProductKernel::addTerm(Value left, Value right, Value total) {
  Value sum = asIntegers(total);
  auto call = [&](const Twine &name, ValueRange operands) {
    return b
        .create<LLVM::CallIntrinsicOp>(
            sum.getType(), b.getStringAttr("llvm.x86." + name), operands)
        .getResult(0);
  };
  if (hasVnni) {
    Type byte = b.getI8Type();
    Value raised = b.create<arith::XOrIOp>(
        as(byte, right), splat(byte, -128, tile.lanes * wordBytes));
    return asWords(call("avx512.vpdpbusd." + Twine(tile.lanes * 32),
                        {sum, asIntegers(raised), asIntegers(left)}));
  }
  StringRef name = tile.lanes == 16  ? "avx512.pmaddw.d.512"
                   : tile.lanes == 8 ? "avx2.pmadd.wd"
                                     : "sse2.pmadd.wd";
  Value term =
      call(name, {as(b.getI16Type(), left), as(b.getI16Type(), right)});
  return asWords(b.create<arith::AddIOp>(sum, term));
}

Value IntegerProductKernel::widen(Value packed, const Expr &parity) {
  Type half = b.getI16Type();
  Value halves = as(half, packed);
  int64_t lanes = laneCount(halves);
  Value shift = broadcastLanes(
      b, b.createOrFold<arith::IndexCastOp>(half, e.emit(8 - 8 * parity)),
      lanes);
  return asWords(b.create<arith::ShRSIOp>(
      b.create<arith::ShLIOp>(halves, shift), splat(half, 8, lanes)));
}

//===----------------------------------------------------------------------===//
// The right operand
//===----------------------------------------------------------------------===//

Panels IntegerProductKernel::rightWords() {
  std::optional<Panels> stored = Panels::of(e, product, batch);
  if (stored)
    return stored->from(floorDiv(depth.first, wordBytes), columns.first);
  Panels packed(e, maxWords, schedule.columns);
  Elements source = [this](const Expr &word, const Expr &column) {
    return wordOf(word, e.lanesOf(column), [&](const Expr &k) {
      return e.element(product.rhs(), product.rhsIndex(batch, depth.first + k,
                                                       columns.first + column));
    });
  };
  if (product.rhsRunsAlongDepth() && product.depth.isMultipleOf(wordBytes))
    packed.packColumns(words, columns.count, source);
  else
    packed.packRows(words, columns.count, source);
  return packed;
}

Panels IntegerProductKernel::widened(const Panels &packed) {
  Panels wide(e, 2 * maxWords, schedule.columns);
  wide.packVectors(
      2 * words, columns.count, [&](const Expr &row, const Expr &column) {
        return widen(packed.read(floorDiv(row, 2), column), mod(row, 2));
      });
  return wide;
}

//===----------------------------------------------------------------------===//
// The left operand
//===----------------------------------------------------------------------===//

std::optional<Matrix> IntegerProductKernel::leftColumns() {
  if (!product.lhsRunsAlongRows() || !product.depth.isMultipleOf(wordBytes))
    return std::nullopt;
  Matrix transposed = e.allocatePadded(maxWords, schedule.rows);
  e.loop(0, words, 1, [&](const Expr &word) {
    e.sweep(rows.count, [&](const Expr &row) {
      auto bytesAt = [&](const Expr &k) {
        return e.element(
            product.lhs(),
            product.lhsIndex(batch, rows.first + row, depth.first + k));
      };
      e.write(transposed, word, row, wordOf(word, e.lanesOf(row), bytesAt));
    });
  });
  return transposed;
}

/// Each row ends in zeros, to the end of its last vector.
Matrix
IntegerProductKernel::leftWords(const Block &tileRows,
                                const std::optional<Matrix> &transposed) {
  Matrix packed = e.allocatePadded(tile.rows, maxWords);
  Value bytes = e.reinterpret(e.scratch(), b.getI8Type());
  int64_t lanes = tile.lanes * wordBytes;
  e.setVectorLanes(lanes);
  e.loop(0, tileRows.count, 1, [&](const Expr &row) {
    auto write = [&](const Expr &k, Value value) {
      e.store(bytes, (packed.start + row * packed.stride) * wordBytes + k,
              (packed.start + packed.rows * packed.stride) * wordBytes, value);
    };
    if (!depth.count.isMultipleOf(lanes))
      write(floorDiv(depth.count, lanes) * lanes + e.lane(lanes),
            splat(b.getI8Type(), 0, 1));
    Expr number = rows.first + tileRows.first + row;
    if (transposed)
      return e.sweep(words, {tile.lanes, 1}, [&](const Expr &word) {
        e.write(packed, row, word,
                e.read(*transposed, word, tileRows.first + row));
      });
    if (product.asConv())
      return packWindow(e, product, {batch, number, depth, schedule.depth},
                        lanes, write);
    e.sweep(depth.count, {lanes, lanes / 4, 1}, [&](const Expr &k) {
      write(k, e.element(product.lhs(),
                         product.lhsIndex(batch, number, depth.first + k)));
    });
  });
  e.setVectorLanes(tile.lanes);
  return packed;
}

Elements IntegerProductKernel::widened(const Matrix &packed,
                                       const Block &tileRows) {
  Matrix wide = e.allocatePadded(2 * tile.rows, maxWords);
  e.loop(0, tileRows.count, 1, [&](const Expr &row) {
    e.loop(0, words, tile.lanes, [&](const Expr &first) {
      Expr word = first + e.lane(tile.lanes);
      Value vector = e.read(packed, row, word);
      for (int64_t parity : {0, 1})
        e.write(wide, 2 * row + parity, word, widen(vector, parity));
    });
  });
  return [=, this](const Expr &row, const Expr &k) {
    return e.read(wide, 2 * row + mod(k, 2), floorDiv(k, 2));
  };
}

Matrix IntegerProductKernel::excesses(const Matrix &packed,
                                      const Block &tileRows) {
  Matrix excess = e.allocate(tile.rows, 1);
  e.loop(0, tileRows.count, 1, [&](const Expr &row) {
    Value zero = e.real(0, tile.lanes);
    Values total = e.loop(
        0, words, tile.lanes, zero, [&](const Expr &word, ValueRange carried) {
          Value left = e.read(packed, row, word + e.lane(tile.lanes));
          return Values{addTerm(left, zero, carried[0])};
        });
    e.write(excess, row, 0,
            asWords(e.foldLanes(ReduceKind::Sum, b.getI32Type(),
                                asIntegers(total[0]))));
  });
  return excess;
}

Values IntegerProductKernel::lessExcess(ValueRange vectors,
                                        const Matrix &excess) {
  Values exact;
  for (Value vector : vectors) {
    Value extra = e.read(excess, std::ssize(exact) / tile.vectors, 0);
    exact.push_back(asWords(emitBinary(b, BinaryKind::Sub, b.getI32Type(),
                                       asIntegers(vector), asIntegers(extra))));
  }
  return exact;
}

//===----------------------------------------------------------------------===//
// The product
//===----------------------------------------------------------------------===//

void IntegerProductKernel::emit() {
  totals.forEachBlock([&](const ProductBlock &block) {
    batch = block.batch;
    rows = block.rows;
    columns = block.columns;
    depth = block.depth;
    words = e.pin(ceilDiv(depth.count, wordBytes), maxWords,
                  product.depth.isMultipleOf(2 * wordBytes) ? 2 : 1);
    addProduct();
  });
}

void IntegerProductKernel::addProduct() {
  Panels right = rightWords();
  BlockProduct block(e, tile, hasVnni ? right : widened(right),
                     {rows.count, columns.count, hasVnni ? words : 2 * words},
                     std::bind_front(&IntegerProductKernel::addTerm, this));
  std::optional<Matrix> transposed = leftColumns();
  e.loop(0, rows.count, tile.rows, [&](const Expr &first) {
    Block tileRows = e.block(first, tile.rows, rows.count);
    Matrix packed = leftWords(tileRows, transposed);
    Elements left = [&](const Expr &row, const Expr &word) {
      return e.read(packed, row, word);
    };
    std::optional<Matrix> excess;
    if (hasVnni)
      excess = excesses(packed, tileRows);
    else
      left = widened(packed, tileRows);
    block.multiplyRows(tileRows.first, left,
                       [&](const Expr &column, ValueRange vectors) {
                         totals.addTile(tileRows, column,
                                        excess ? lessExcess(vectors, *excess)
                                               : Values(vectors));
                       });
  });
}

void emitIntegerProductKernel(KernelEmitter &e,
                              const ContractionProblem &product,
                              const BlockedSchedule &schedule) {
  IntegerProductKernel(e, product, schedule).emit();
}

} // namespace atlas::cpu
