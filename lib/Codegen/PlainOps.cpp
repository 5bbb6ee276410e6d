//===- PlainOps.cpp - One element of each op ------------------------------===//

#include "lib/Codegen/ElementEmitter.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/StageGraph.h"
#include "lib/Dialect/Constants.h"
#include "lib/Support/ExprLength.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

Value ElementEmitter::compute(Value tensor, Coordinates index) {
  Operation *op = tensor.getDefiningOp();
  if (!op) {
    Value buffer = buffers[cast<BlockArgument>(tensor).getArgNumber()];
    Shape shape = shapeOf(tensor);
    return fromStorage(b, load(buffer, linearize(index, shape), product(shape)),
                       elementTypeOf(tensor));
  }
  if (isView(op))
    return computeView(op, index);
  if (isElementwise(op)) {
    SmallVector<Value, 3> operands;
    for (Value operand : op->getOperands())
      operands.push_back(element(operand, index));
    return emitElementwise(b, op, operands);
  }
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](ConstantOp) { return emitConstant(b, matchSplat(tensor)); })
      .Case([&](IotaOp) { return computeIndex(index[0]); })
      .Case([&](SizeOp size) {
        return computeIndex(size.getSize().getValues()[0]);
      })
      .Case([&](MaterializeOp copy) { return element(copy.getInput(), index); })
      .Case([&](StageOp) {
        // Rounded as if it had been stored, so that merging changes no bits.
        Type type = elementTypeOf(tensor);
        return fromStorage(
            b, toStorage(b, element(yieldedFor(tensor), index), type), type);
      })
      .Case([&](ConcatOp concat) { return computeConcat(concat, index, 0, 0); })
      .Case([&](PadOp pad) { return computePad(pad, index); })
      .Case([&](GatherOp gather) { return computeGather(gather, index); })
      .Case([&](SearchOp search) { return computeSearch(search, index); })
      .Case([&](DequantizeOp weights) {
        return computeDequantize(weights, index);
      })
      .Case([&](ReduceOp reduce) { return computeReduce(reduce, index); })
      .Case([&](PoolOp pool) { return computePool(pool, index); })
      .Case([&](SegmentReduceOp reduce) {
        return computeSegmentReduce(reduce, index);
      })
      .Case([&](MatmulOp matmul) { return computeMatmul(matmul, index); })
      .Case([&](ConvOp conv) { return computeConv(conv, index); });
}

Value ElementEmitter::computeIndex(const Expr &value) {
  return perLane(value, [&](Coordinates at) -> Value {
    return b.create<arith::IndexCastOp>(b.getI64Type(), emit(at[0]));
  });
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

/// Each reshape of a transpose doubles the length of an index expression. A
/// long one is evaluated here, and goes on as a variable.
Value ElementEmitter::computeView(Operation *view, Coordinates index) {
  constexpr int64_t maxLength = 24;
  Index shorter(index);
  for (auto [coordinate, extent] :
       llvm::zip_equal(shorter, shapeOf(view->getResult(0)))) {
    if (lengthOf(coordinate) <= maxLength)
      continue;
    if (!isContiguous(coordinate))
      return perLane(index,
                     [&](Coordinates at) { return computeView(view, at); });
    int64_t lanes = lanesOf(coordinate);
    coordinate =
        variable(emit(coordinate - lane(lanes)), extent, lanes) + lane(lanes);
  }
  return element(view->getOperand(0), inputIndex(view, shorter));
}

bool ElementEmitter::areUniform(ArrayRef<Range> ranges) {
  auto agree = [](const Expr &value, const Expr &limit) {
    return provablyLess(value, limit) || provablyAtMost(limit, value) ||
           lanesOf(floorDiv(value - limit, lanesOf(value))) == 1;
  };
  return llvm::all_of(ranges, [&](const Range &range) {
    return agree(range.value, range.low) && agree(range.value, range.high);
  });
}

Value ElementEmitter::choose(ArrayRef<Range> ranges, Type type, int64_t lanes,
                             function_ref<Value()> inside,
                             function_ref<Value()> outside) {
  for (const auto &[low, value, high] : ranges)
    if (provablyLess(value, low) || provablyAtMost(high, value) || low == high)
      return outside();
  Value condition;
  for (const auto &[low, value, high] : ranges) {
    condition = emitBoth(condition, emitLess(low - 1, atLane(value, 0)));
    condition = emitBoth(condition, emitLess(atLane(value, 0), high));
  }
  return emitIfElse(condition, type, lanes, inside, outside);
}

Value ElementEmitter::elementOr(Value input, Coordinates index,
                                function_ref<Value()> outside) {
  SmallVector<Range> ranges;
  for (auto [coordinate, extent] : llvm::zip_equal(index, shapeOf(input)))
    ranges.push_back({0, coordinate, extent});
  if (!areUniform(ranges))
    return perLane(
        index, [&](Coordinates at) { return elementOr(input, at, outside); });
  return choose(
      ranges, elementTypeOf(input), lanesOf(index),
      [&] { return element(input, index); }, outside);
}

/// The element, given that it lies in `firstInput`, at `start`, or after it.
Value ElementEmitter::computeConcat(ConcatOp op, Coordinates index,
                                    unsigned firstInput, const Expr &start) {
  size_t axis = op.getAxis();
  Value input = op.getInputs()[firstInput];
  auto here = [&] {
    Index inner(index);
    inner[axis] = index[axis] - start;
    return element(input, inner);
  };
  if (firstInput + 1 == op.getNumOperands())
    return here();
  Range before{index[axis].lowerBound(), index[axis],
               start + shapeOf(input)[axis]};
  if (!areUniform(before))
    return perLane(index, [&](Coordinates at) {
      return computeConcat(op, at, firstInput, start);
    });
  return choose(before, elementTypeOf(op), lanesOf(index), here, [&] {
    return computeConcat(op, index, firstInput + 1, before.high);
  });
}

Value ElementEmitter::computePad(PadOp op, Coordinates index) {
  Index inner;
  SmallVector<Range> onGrid;
  for (auto [coordinate, low, step] :
       llvm::zip_equal(index, op.getLow().getValues(), op.getSteps())) {
    inner.push_back(floorDiv(coordinate - low, step));
    onGrid.push_back({0, mod(coordinate - low, step), 1});
  }
  if (!areUniform(onGrid))
    return perLane(index, [&](Coordinates at) { return computePad(op, at); });
  auto fill = [&] { return element(op.getFill(), {}); };
  return choose(
      onGrid, elementTypeOf(op), lanesOf(index),
      [&] { return elementOr(op.getInput(), inner, fill); }, fill);
}

Value ElementEmitter::computeGather(GatherOp op, Coordinates index) {
  size_t axis = op.getAxis(), rank = rankOf(op.getIndices());
  Coordinates where = index.slice(axis, rank);
  if (lanesOf(where) > 1)
    return perLane(index,
                   [&](Coordinates at) { return computeGather(op, at); });

  // An assertion reports a bad index, and the clamp keeps the read in bounds.
  // It is done in 64 bits, before the index narrows.
  Value picked = element(op.getIndices(), where);
  if (!picked.getType().isInteger(64))
    picked = b.create<arith::ExtSIOp>(b.getI64Type(), picked);
  Expr extent = shapeOf(op.getInput())[axis];
  Value zero = b.create<arith::ConstantIntOp>(0, 64);
  Value size = b.createOrFold<arith::IndexCastOp>(b.getI64Type(), emit(extent));
  Value last =
      b.createOrFold<arith::IndexCastOp>(b.getI64Type(), emit(extent - 1));
  Value negative =
      b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, picked, zero);
  picked = b.create<arith::SelectOp>(
      negative, b.create<arith::AddIOp>(picked, size), picked);
  picked =
      b.create<arith::MaxSIOp>(b.create<arith::MinSIOp>(picked, last), zero);

  Index inner(index.take_front(axis));
  inner.push_back(
      variable(b.create<arith::IndexCastOp>(b.getIndexType(), picked), extent));
  llvm::append_range(inner, index.drop_front(axis + rank));
  // An axis that is empty at run time has no element to clamp to.
  return emitIfElse(
      emitLess(0, extent), elementTypeOf(op), lanesOf(index),
      [&] { return element(op.getInput(), inner); },
      [&] { return emitIdentity(b, ReduceKind::Sum, elementTypeOf(op)); });
}

/// The number of bits of a non-negative i64, or 1 for 0, as an `index`.
static Value emitBitWidth(CodeBuilder &b, Value value) {
  auto constant = [&](int64_t c) {
    return b.create<arith::ConstantIntOp>(c, 64);
  };
  Value top = constant(0);
  for (int64_t step = 32; step > 0; step /= 2) {
    Value higher = b.create<arith::AddIOp>(top, constant(step));
    Value isReached = b.create<arith::CmpIOp>(
        arith::CmpIPredicate::sgt, b.create<arith::ShRSIOp>(value, higher),
        constant(0));
    top = b.create<arith::SelectOp>(isReached, higher, top);
  }
  return b.create<arith::IndexCastOp>(
      b.getIndexType(), b.create<arith::AddIOp>(top, constant(1)));
}

/// Builds the count from its highest bit down, so that every search takes the
/// same steps.
Value ElementEmitter::computeSearch(SearchOp op, Coordinates index) {
  if (lanesOf(index) > 1)
    return perLane(index,
                   [&](Coordinates at) { return computeSearch(op, at); });

  Expr extent = shapeOf(op.getSorted()).back();
  Expr bits = llvm::bit_width<uint64_t>(extent.upperBound());
  Value zero = b.create<arith::ConstantIntOp>(0, 64);
  if (bits == 0)
    return zero;
  Value wanted = element(op.getValues(), index), size = computeIndex(extent);
  // A loose bound would cost more steps than it takes to count the real ones.
  constexpr int64_t maxFixedSteps = 20;
  if (!extent.isConstant() && provablyLess(maxFixedSteps, bits))
    bits = variable(emitBitWidth(b, size), 64);
  Value one = b.create<arith::ConstantIntOp>(1, 64);
  auto step = [&](const Expr &round, ValueRange count) {
    Value more = b.create<arith::AddIOp>(
        count[0], b.create<arith::ShLIOp>(one, computeIndex(bits - 1 - round)));
    auto probe = [&]() -> Value {
      Index last(index);
      last.back() =
          variable(b.create<arith::IndexCastOp>(
                       b.getIndexType(), b.create<arith::SubIOp>(more, one)),
                   extent);
      Value isBefore =
          b.create<arith::CmpIOp>(op.getInclusive() ? arith::CmpIPredicate::sle
                                                    : arith::CmpIPredicate::slt,
                                  element(op.getSorted(), last), wanted);
      return b.create<arith::SelectOp>(isBefore, more, count[0]);
    };
    Value fits = b.create<arith::CmpIOp>(arith::CmpIPredicate::sle, more, size);
    return SmallVector<Value>{
        emitIfElse(fits, b.getI64Type(), 1, probe, [&] { return count[0]; })};
  };
  return emitFor(0, bits, 1, 1, zero, step)[0];
}

Value ElementEmitter::computeCodes(DequantizeOp op, Coordinates index) {
  if (op.getBits() == 8)
    return element(op.getCodes(), index);
  Type byte = elementTypeOf(op.getCodes());
  auto nibble = [&](Value bytes, const Expr &half) {
    Value shift =
        b.createOrFold<arith::IndexCastOp>(b.getI8Type(), emit(half * 4));
    return emitBinary(b, BinaryKind::And, byte,
                      emitBinary(b, BinaryKind::Shr, byte, bytes, shift),
                      b.create<arith::ConstantIntOp>(15, 8));
  };
  const Expr &row = index[0], &k = index[1];
  int64_t lanes = lanesOf(k);
  if (lanes == 1)
    return nibble(element(op.getCodes(), {row, floorDiv(k, 2)}), mod(k, 2));
  if (lanes == 2 || lanesOf(row) > 1 || !isContiguous(k))
    return perLane(index, [&](Coordinates at) { return computeCodes(op, at); });

  // Neighbours come from one load of half as many bytes.
  Value bytes =
      broadcastLanes(b,
                     element(op.getCodes(), {row, floorDiv(atLane(k, 0), 2) +
                                                      lane(lanes / 2)}),
                     lanes / 2);
  std::array halves{nibble(bytes, 0), nibble(bytes, 1)};
  return perLane(lane(lanes), [&](Coordinates at) -> Value {
    int64_t which = at[0].constantTerm();
    return b.create<vector::ExtractOp>(halves[which % 2], which / 2);
  });
}

Value ElementEmitter::computeDequantize(DequantizeOp op, Coordinates index) {
  Value codes = computeCodes(op, index);
  Type real = b.getF32Type(), type = real;
  if (laneCount(codes) > 1)
    type = VectorType::get(laneCount(codes), real);
  Index block{index[0], floorDiv(index[1], op.getBlockSize())};
  Value steps = b.create<arith::UIToFPOp>(type, codes);
  steps = emitBinary(b, BinaryKind::Sub, real, steps,
                     element(op.getZeros(), block));
  return emitBinary(b, BinaryKind::Mul, real, steps,
                    element(op.getScales(), block));
}

//===----------------------------------------------------------------------===//
// Reductions and contractions
//===----------------------------------------------------------------------===//

Value ElementEmitter::fold(ReduceKind kind, Type type, int64_t lanes,
                           ArrayRef<Expr> shape,
                           function_ref<Value(Coordinates)> term) {
  Index counters;
  auto nest = [&](auto &self, Value total) -> Value {
    if (counters.size() == shape.size())
      return emitCombine(b, kind, type, total, term(counters));
    auto descend = [&](const Expr &counter, ValueRange carried) {
      counters.push_back(counter);
      SmallVector<Value> next{self(self, carried[0])};
      counters.pop_back();
      return next;
    };
    const Expr &extent = shape[counters.size()];
    return extent == 1 ? descend(0, total)[0]
                       : emitFor(0, extent, 1, 1, total, descend)[0];
  };
  return nest(nest, broadcastLanes(b, emitIdentity(b, kind, type), lanes));
}

Value ElementEmitter::computeReduce(ReduceOp op, Coordinates index) {
  Shape shape = shapeOf(op.getInput()), reduced;
  for (int64_t axis : op.getAxes())
    reduced.push_back(shape[axis]);
  return fold(op.getKind(), elementTypeOf(op), lanesOf(index), reduced,
              [&](Coordinates counters) {
                Index inner(index);
                for (auto [axis, counter] : llvm::zip(op.getAxes(), counters))
                  inner.insert(inner.begin() + axis, counter);
                return element(op.getInput(), inner);
              });
}

Value ElementEmitter::computeSegmentReduce(SegmentReduceOp op,
                                           Coordinates index) {
  if (lanesOf(index[0]) > 1)
    return perLane(
        index, [&](Coordinates at) { return computeSegmentReduce(op, at); });
  Expr rows = shapeOf(op.getInput())[0];
  auto clamped = [&](Value bounds) {
    Value bound = b.create<arith::MaxSIOp>(
        b.create<arith::MinSIOp>(element(bounds, index[0]), computeIndex(rows)),
        computeIndex(0));
    return b.create<arith::IndexCastOp>(b.getIndexType(), bound);
  };
  Value begin = clamped(op.getBegins()), end = clamped(op.getEnds());
  Type type = elementTypeOf(op);
  Value identity =
      broadcastLanes(b, emitIdentity(b, op.getKind(), type), lanesOf(index));
  if (rows == 0)
    return identity;
  auto loop = b.create<scf::ForOp>(begin, end, emit(1), identity);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Value term = element(op.getInput(),
                       {variable(loop.getInductionVar(), rows), index[1]});
  b.create<scf::YieldOp>(
      emitCombine(b, op.getKind(), type, loop.getRegionIterArg(0), term));
  return loop.getResult(0);
}

/// The input position of the window's element `tap`, for the result at `index`.
template <typename Op>
static Index windowPosition(Op op, ArrayRef<Expr> index, ArrayRef<Expr> tap) {
  Index position;
  for (size_t axis = 0; axis < index.size(); ++axis)
    position.push_back(index[axis] * op.getStrides()[axis] +
                       tap[axis] * op.getDilations()[axis] -
                       op.getPadding()[axis]);
  return position;
}

Value ElementEmitter::computePool(PoolOp op, Coordinates index) {
  Type type = elementTypeOf(op);
  return fold(op.getKind(), type, lanesOf(index), Shape(op.getWindow()),
              [&](Coordinates tap) {
                return elementOr(
                    op.getInput(), windowPosition(op, index, tap),
                    [&] { return emitIdentity(b, op.getKind(), type); });
              });
}

/// One term of a contraction that accumulates in `type`.
static Value emitProduct(CodeBuilder &b, Type type, Value lhs, Value rhs) {
  Type sum = computeType(type);
  for (Value *factor : {&lhs, &rhs}) {
    auto lanes = dyn_cast<VectorType>(factor->getType());
    if (getElementTypeOrSelf(*factor) != sum)
      *factor = b.create<arith::ExtSIOp>(lanes ? Type(lanes.clone(sum)) : sum,
                                         *factor);
  }
  return emitBinary(b, BinaryKind::Mul, type, lhs, rhs);
}

Value ElementEmitter::computeMatmul(MatmulOp op, Coordinates index) {
  Type type = elementTypeOf(op);
  return fold(ReduceKind::Sum, type, lanesOf(index),
              shapeOf(op.getLhs()).back(), [&](Coordinates k) {
                Index left(index), right(index.take_back(rankOf(op.getRhs())));
                left.back() = right.end()[-2] = k[0];
                Value lhs = element(op.getLhs(), left);
                return emitProduct(b, type, lhs, element(op.getRhs(), right));
              });
}

/// Where an element of the filter, less its first axis, lies in the fine
/// window.
auto ElementEmitter::fineTaps(ConvOp op, Coordinates tap)
    -> SmallVector<Range> {
  if (!op.getSubpixels())
    return {};
  ArrayRef<int64_t> subpixels = op.getSubpixelsAttr();
  Shape block(subpixels);
  block.push_back(floorDiv(shapeOf(op.getFilter()).back(), product(block)));
  Index inBlock = delinearize(tap.back(), block);
  SmallVector<Range> ranges;
  for (auto [axis, taps] : llvm::enumerate(op.getFineWindowAttr().asArrayRef()))
    ranges.push_back({0, tap[axis] * subpixels[axis] + inBlock[axis], taps});
  return ranges;
}

Value ElementEmitter::computeConv(ConvOp op, Coordinates index) {
  Type type = elementTypeOf(op);
  Shape filter = shapeOf(op.getFilter());
  // A result sums over its own block of its own group.
  auto blocks = static_cast<int64_t>(op.getBlocks().value_or(1));
  Expr block =
      floorDiv(index.back(),
               floorDiv(filter.front(), op.getGroupsAttr().getInt() * blocks));
  filter.back() = floorDiv(filter.back(), blocks);
  auto zero = [&] {
    return emitIdentity(b, ReduceKind::Sum, elementTypeOf(op.getInput()));
  };
  return fold(
      ReduceKind::Sum, type, lanesOf(index), Coordinates(filter).drop_front(),
      [&](Coordinates tap) {
        Index pixel{index.front()}, weight{index.back()};
        llvm::append_range(
            pixel, windowPosition(op, index.drop_front().drop_back(), tap));
        pixel.push_back(block * filter.back() + tap.back());
        llvm::append_range(weight, tap);
        weight.back() += mod(block, blocks) * filter.back();
        Value input = choose(
            fineTaps(op, tap), elementTypeOf(op.getInput()), lanesOf(pixel),
            [&] { return elementOr(op.getInput(), pixel, zero); }, zero);
        return emitProduct(b, type, input, element(op.getFilter(), weight));
      });
}

void ElementEmitter::defineAccumulators(Value contraction, Coordinates index,
                                        Value accumulators) {
  auto conv = contraction.getDefiningOp<ConvOp>();
  Type type = elementTypeOf(contraction);
  if (conv && (conv.getBlocks() || conv.getSubpixels()) && !type.isInteger()) {
    Value total = emitCombineLanes(b, ReduceKind::Sum, type, accumulators);
    accumulators = emitIfElse(
        b.create<arith::CmpFOp>(arith::CmpFPredicate::UNE, total, total), type,
        laneCount(accumulators), [&] { return computeConv(conv, index); },
        [&] { return accumulators; });
  }
  define(contraction, accumulators);
}

} // namespace atlas
