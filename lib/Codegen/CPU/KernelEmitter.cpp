//===- KernelEmitter.cpp - Tasks, loops and scratch memory ----------------===//

#include "lib/Codegen/CPU/KernelEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas::cpu {

/// The f32 elements in a cache line.
constexpr int64_t lineElements = cacheLineBytes / sizeof(float);

KernelEmitter::KernelEmitter(CodeBuilder &builder, FusionOp fusion,
                             ValueRange environment, const Call &call,
                             const Device &device, bool checked)
    : ElementEmitter(builder, fusion, environment,
                     {.checked = checked, .alignedVectors = false}),
      results(
          environment.slice(fusion.getNumOperands(), fusion.getNumResults())),
      call(call), target(device), vectorLanes(device.vectorLanes()) {}

//===----------------------------------------------------------------------===//
// Tasks and blocks
//===----------------------------------------------------------------------===//

void KernelEmitter::forEachTask(ArrayRef<Expr> grid,
                                function_ref<void(Coordinates)> body) {
  tasks = product(grid);
  if (tasks.upperBound() == 0)
    return;
  CodeBuilder &b = builder();
  auto taskLoop = b.create<scf::ForOp>(call.begin, call.end, emit(1));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(taskLoop.getBody());
  Index task = delinearize(variable(taskLoop.getInductionVar(), tasks), grid);
  for (auto [coordinate, extent] : llvm::zip_equal(task, grid))
    coordinate = variable(emit(coordinate), extent);
  body(task);
}

Block KernelEmitter::block(const Expr &first, int64_t size,
                           const Expr &extent) {
  if (extent.isMultipleOf(size))
    return {first, size};
  if (provablyAtMost(extent, size))
    return {0, extent};
  int64_t unit = size & -size;
  while (!extent.isMultipleOf(unit))
    unit /= 2;
  return {first, pin(min(extent - first, size), size, unit)};
}

Expr KernelEmitter::pin(const Expr &value, int64_t bound, int64_t multipleOf) {
  if (value.isConstant())
    return value;
  return variable(emit(value), std::min(bound, maxElements) + 1, multipleOf);
}

Expr KernelEmitter::clampBelow(const Expr &position, const Expr &count,
                               int64_t unit) {
  if (provablyLess(position, count))
    return position;
  Expr last = floorDiv(count - 1, unit) * unit;
  return pin(min(position, last), last.upperBound(), unit);
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

SmallVector<SweepPart, 3> sweepParts(const Expr &count,
                                     ArrayRef<int64_t> widths) {
  SmallVector<SweepPart, 3> parts;
  Expr first = 0;
  for (int64_t lanes : widths) {
    Expr limit = floorDiv(count, lanes) * lanes;
    if (!provablyAtMost(limit, first))
      parts.push_back({first, limit, lanes});
    first = limit;
  }
  return parts;
}

Values KernelEmitter::loop(const Expr &first, const Expr &limit, int64_t step,
                           ValueRange initial, LoopBody body) {
  if (provablyAtMost(limit, first))
    return initial;
  if (provablyLess(first, limit) && provablyAtMost(limit, first + step))
    return body(first, initial);
  return emitFor(first, limit, step, first.isMultipleOf(step) ? step : 1,
                 initial, body);
}

void KernelEmitter::loop(const Expr &first, const Expr &limit, int64_t step,
                         Body body) {
  loop(first, limit, step, {}, [&](const Expr &position, ValueRange) {
    body(position);
    return Values();
  });
}

void KernelEmitter::sweep(const Expr &count, ArrayRef<int64_t> widths,
                          Body body) {
  for (const SweepPart &part : sweepParts(count, widths))
    loop(part.first, part.limit, part.lanes,
         [&](const Expr &position) { body(position + lane(part.lanes)); });
}

SmallVector<int64_t, 3> KernelEmitter::widthsFor(const Expr &count) const {
  int64_t widest = vectorLanes;
  while (widest > 1 && widest > count.upperBound())
    widest /= 2;
  int64_t narrowest = widest;
  while (!count.isMultipleOf(narrowest))
    narrowest /= 2;
  return {widest, narrowest};
}

void KernelEmitter::sweep(const Expr &count, Body body) {
  sweep(count, widthsFor(count), body);
}

void KernelEmitter::branch(Value condition, function_ref<void()> then,
                           function_ref<void()> otherwise) {
  if (!condition || !otherwise)
    return emitIf(condition, then);
  CodeBuilder &b = builder();
  auto op = b.create<scf::IfOp>(condition, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.thenBlock());
  then();
  b.setInsertionPointToStart(op.elseBlock());
  otherwise();
}

void KernelEmitter::ifLess(const Expr &lhs, const Expr &rhs,
                           function_ref<void()> then,
                           function_ref<void()> otherwise) {
  if (!provablyAtMost(rhs, lhs))
    branch(emitLess(lhs, rhs), then, otherwise);
  else if (otherwise)
    otherwise();
}

//===----------------------------------------------------------------------===//
// Scratch memory
//===----------------------------------------------------------------------===//

int64_t KernelEmitter::scratchBytes() const {
  return scratchElements * static_cast<int64_t>(sizeof(float));
}

Matrix KernelEmitter::allocate(int64_t rows, int64_t stride) {
  Matrix matrix{scratchElements, stride, rows};
  scratchElements += roundUp(rows * stride, lineElements).constantTerm();
  return matrix;
}

Matrix KernelEmitter::allocatePadded(int64_t rows, int64_t columns) {
  int64_t lines = llvm::divideCeilSigned(columns + vectorLanes, lineElements);
  return allocate(rows, (lines | 1) * lineElements);
}

Value KernelEmitter::read(const Matrix &matrix, const Expr &row,
                          const Expr &column) {
  return load(call.scratch, row * matrix.stride + column + matrix.start,
              matrix.start + matrix.rows * matrix.stride);
}

void KernelEmitter::write(const Matrix &matrix, const Expr &row,
                          const Expr &column, Value value) {
  store(call.scratch, row * matrix.stride + column + matrix.start,
        matrix.start + matrix.rows * matrix.stride, value);
}

Value KernelEmitter::readWord(const Matrix &words, const Expr &position) {
  CodeBuilder &b = builder();
  Value word = b.create<vector::BitCastOp>(VectorType::get(1, b.getI64Type()),
                                           read(words, position, lane(2)));
  return b.create<vector::ExtractOp>(word, 0);
}

void KernelEmitter::writeWord(const Matrix &words, const Expr &position,
                              Value word) {
  CodeBuilder &b = builder();
  word =
      b.create<vector::BroadcastOp>(VectorType::get(1, b.getI64Type()), word);
  write(words, position, lane(2),
        b.create<vector::BitCastOp>(VectorType::get(2, b.getF32Type()), word));
}

void KernelEmitter::clear(const Matrix &matrix, const Expr &first,
                          const Expr &limit, const Expr &columns) {
  loop(first, limit, 1, [&](const Expr &row) {
    loop(0, columns, vectorLanes, [&](const Expr &column) {
      write(matrix, row, column + lane(vectorLanes), real(0));
    });
  });
}

/// All memrefs of one axis are lowered to the same descriptor, so the cast
/// cancels.
Value KernelEmitter::reinterpret(Value buffer, Type element) {
  Type type = MemRefType::get(ShapedType::kDynamic, element);
  if (buffer.getType() == type)
    return buffer;
  return builder()
      .create<UnrealizedConversionCastOp>(type, buffer)
      .getResult(0);
}

void KernelEmitter::prefetch(Value buffer, const Expr &offset) {
  builder().create<memref::PrefetchOp>(buffer, emit(offset), /*isWrite=*/false,
                                       /*localityHint=*/2,
                                       /*isDataCache=*/true);
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Value KernelEmitter::real(double value, int64_t lanes) {
  CodeBuilder &b = builder();
  return broadcastLanes(
      b, emitConstant(b, b.getFloatAttr(b.getF32Type(), value)), lanes);
}

Value KernelEmitter::multiplyAdd(Value x, Value y, Value z) {
  CodeBuilder &b = builder();
  x = broadcastLanes(b, x, laneCount(z));
  y = broadcastLanes(b, y, laneCount(z));
  if (target.hasFma)
    return b.create<math::FmaOp>(x, y, z);
  return b.create<arith::AddFOp>(b.create<arith::MulFOp>(x, y), z);
}

Value KernelEmitter::reduceLanes(Value value, int64_t lanes,
                                 function_ref<Value(Value, Value)> combine) {
  CodeBuilder &b = builder();
  while (laneCount(value) > lanes) {
    int64_t half = laneCount(value) / 2;
    auto from = [&](int64_t first) -> Value {
      if (half == 1)
        return b.create<vector::ExtractOp>(value, first);
      return b.create<vector::ShuffleOp>(
          value, value, llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value low = from(0), high = from(half);
    value = combine(low, high);
  }
  return value;
}

Value KernelEmitter::foldLanes(ReduceKind kind, Type element, Value value) {
  return reduceLanes(value, 1, [&](Value x, Value y) {
    return emitCombine(builder(), kind, element, x, y);
  });
}

KernelEmitter::Tap KernelEmitter::tapOf(ConvOp conv, Coordinates pixel,
                                        Coordinates window) {
  Shape input = shapeOf(conv.getInput());
  Tap tap{{pixel.front()}, {}};
  for (auto [axis, offset] : llvm::enumerate(window)) {
    Expr position = pixel[axis + 1] * conv.getStrides()[axis] +
                    offset * conv.getDilations()[axis] -
                    conv.getPadding()[axis];
    tap.isInside = emitBoth(tap.isInside, emitLess(-1, position));
    tap.isInside = emitBoth(tap.isInside, emitLess(position, input[axis + 1]));
    tap.pixel.push_back(position);
  }
  return tap;
}

} // namespace atlas::cpu
