//===- PlainOps.cpp - One element of each op ------------------------------===//

#include "lib/Codegen/ElementEmitter.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/StageGraph.h"
#include "lib/Codegen/Lanes.h"
#include "lib/Dialect/Constants.h"
#include "lib/Support/ExprLength.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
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
  if (std::optional<int64_t> stride = laneStride(value);
      !options.alignedVectors && stride.value_or(0) != 0)
    return emitSteps(b, computeIndex(atLane(value, 0)), *stride,
                     lanesOf(value));
  return perLane(value, [&](Coordinates at) -> Value {
    return b.create<arith::IndexCastOp>(b.getI64Type(), emit(at[0]));
  });
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

/// Whether a vector of a reshape is mostly within one row of its input, and
/// contiguous there, but may run on into another row that is stored elsewhere.
static bool mayLeaveRow(Operation *view, ArrayRef<Expr> index) {
  int64_t lanes = IndexEmitter::lanesOf(index);
  Shape input = shapeOf(view->getOperand(0));
  if (!isa<ReshapeOp>(view) || lanes == 1 || input.empty() ||
      input.back().lowerBound() < 2 * lanes)
    return false;
  Value result = view->getResult(0);
  Index any = identityIndex(input);
  Access stored = resolveViews(view->getOperand(0), any);
  return isa<BlockArgument>(stored.tensor) &&
         stored.offset().strideOf(any.back()) == Expr(1) &&
         laneStride(linearize(index, shapeOf(result))) == 1 &&
         !laneStride(resolveViews(result, index).offset());
}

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
  Value input = view->getOperand(0);
  Index inner = inputIndex(view, shorter);
  auto anywhere = [&] { return element(input, inner); };
  if (options.alignedVectors || !mayLeaveRow(view, shorter))
    return anywhere();
  int64_t lanes = lanesOf(index);
  Expr starts = shapeOf(input).back() - lanes + 1;
  Index inRow = atLane(inner, 0);
  auto withinRow = [&] {
    inRow.back() = variable(emit(inRow.back()), starts) + lane(lanes);
    return element(input, inRow);
  };
  return emitIfElse(emitLess(inRow.back(), starts), elementTypeOf(input), lanes,
                    withinRow, anywhere);
}

/// A gather's indices as places on an axis of `extent`. An assertion reports a
/// bad index, and the clamp keeps the read in bounds. It is done in a type that
/// holds both the indices and the extent, before the index narrows.
static Value emitPlaces(ElementEmitter &e, Value picked, const Expr &extent) {
  CodeBuilder &b = e.builder();
  int64_t lanes = laneCount(picked);
  bool isShort = getElementTypeOrSelf(picked).isInteger(32) &&
                 extent.upperBound() <= llvm::maxIntN(32);
  Type type = b.getIntegerType(isShort ? 32 : 64);
  if (getElementTypeOrSelf(picked) != type)
    picked = b.create<arith::ExtSIOp>(
        lanes == 1 ? type : VectorType::get(lanes, type), picked);
  auto number = [&](const Expr &value) {
    return broadcastLanes(
        b, b.createOrFold<arith::IndexCastOp>(type, e.emit(value)), lanes);
  };
  Value zero = number(0), size = number(extent), last = number(extent - 1);
  Value negative =
      b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, picked, zero);
  picked = b.create<arith::SelectOp>(
      negative, b.create<arith::AddIOp>(picked, size), picked);
  return b.create<arith::MaxSIOp>(b.create<arith::MinSIOp>(picked, last), zero);
}

/// The element of a gather's input for its result's `index`, at `place`.
static Index gatheredIndex(GatherOp op, ArrayRef<Expr> index,
                           const Expr &place) {
  Index inner(index.take_front(op.getAxis()));
  inner.push_back(place);
  llvm::append_range(inner,
                     index.drop_front(op.getAxis() + rankOf(op.getIndices())));
  return inner;
}

Value ElementEmitter::computeGather(GatherOp op, Coordinates index) {
  Coordinates where = index.slice(op.getAxis(), rankOf(op.getIndices()));
  Expr extent = shapeOf(op.getInput())[op.getAxis()];
  if (lanesOf(where) > 1 && extent.lowerBound() > 0)
    return computeGatherByLanes(op, index);
  if (lanesOf(where) > 1)
    return perLane(index,
                   [&](Coordinates at) { return computeGather(op, at); });

  Value picked = emitPlaces(*this, element(op.getIndices(), where), extent);
  Index inner = gatheredIndex(
      op, index,
      variable(b.create<arith::IndexCastOp>(b.getIndexType(), picked), extent));
  // An axis that is empty at run time has no element to clamp to.
  return emitIfElse(
      emitLess(0, extent), elementTypeOf(op), lanesOf(index),
      [&] { return element(op.getInput(), inner); },
      [&] { return emitIdentity(b, ReduceKind::Sum, elementTypeOf(op)); });
}

/// The indices are computed as a vector. They are often neighbours, as they are
/// between the edges of a reflected image, and then the elements are one too.
Value ElementEmitter::computeGatherByLanes(GatherOp op, Coordinates index) {
  int64_t lanes = lanesOf(index), axis = op.getAxisAttr().getInt();
  Expr extent = shapeOf(op.getInput())[axis];
  Value picked =
      element(op.getIndices(), index.slice(axis, rankOf(op.getIndices())));
  Value places = emitPlaces(*this, broadcastLanes(b, picked, lanes), extent);
  auto placeOf = [&](int64_t which, const Expr &limit) {
    Value place = b.create<vector::ExtractOp>(places, which);
    return variable(b.create<arith::IndexCastOp>(b.getIndexType(), place),
                    limit);
  };
  auto eachLane = [&] {
    return perLane(lane(lanes), [&](Coordinates at) {
      int64_t which = at[0].constantTerm();
      return element(op.getInput(), gatheredIndex(op, atLane(index, which),
                                                  placeOf(which, extent)));
    });
  };
  if (options.alignedVectors || axis + 1 != rankOf(op.getInput()) ||
      extent.upperBound() < lanes)
    return eachLane();
  Value run = emitSteps(b, b.create<vector::ExtractOp>(places, 0), 1, lanes);
  Value areNeighbours = b.create<vector::ReductionOp>(
      vector::CombiningKind::AND,
      b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, places, run));
  auto together = [&] {
    Expr first = placeOf(0, max(extent - lanes + 1, 1));
    return element(op.getInput(),
                   gatheredIndex(op, index, first + lane(lanes)));
  };
  return emitIfElse(areNeighbours, elementTypeOf(op), lanes, together,
                    eachLane);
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
/// same steps, with no branch. The lanes take each step together, and so wait
/// for their loads at the same time.
Value ElementEmitter::computeSearch(SearchOp op, Coordinates index) {
  Expr extent = shapeOf(op.getSorted()).back();
  Expr bits = llvm::bit_width<uint64_t>(extent.upperBound());
  Value zero = b.create<arith::ConstantIntOp>(0, 64);
  if (bits == 0)
    return zero;
  Value size = computeIndex(extent);
  // A loose bound would cost more steps than it takes to count the real ones.
  constexpr int64_t maxFixedSteps = 20;
  if (!extent.isConstant() && provablyLess(maxFixedSteps, bits))
    bits = variable(emitBitWidth(b, size), 64);
  int64_t lanes = lanesOf(index);
  SmallVector<Value> wanted;
  for (int64_t which : llvm::seq(lanes))
    wanted.push_back(element(op.getValues(), atLane(index, which)));

  Value one = b.create<arith::ConstantIntOp>(1, 64);
  auto step = [&](const Expr &round, ValueRange counts) {
    Value bit = b.create<arith::ShLIOp>(one, computeIndex(bits - 1 - round));
    SmallVector<Value> next;
    for (auto [which, count] : llvm::enumerate(counts)) {
      Value more =
          b.create<arith::MinSIOp>(b.create<arith::AddIOp>(count, bit), size);
      Index last = atLane(index, static_cast<int64_t>(which));
      last.back() =
          variable(b.create<arith::IndexCastOp>(
                       b.getIndexType(), b.create<arith::SubIOp>(more, one)),
                   extent);
      Value isBefore =
          b.create<arith::CmpIOp>(op.getInclusive() ? arith::CmpIPredicate::sle
                                                    : arith::CmpIPredicate::slt,
                                  element(op.getSorted(), last), wanted[which]);
      next.push_back(b.create<arith::SelectOp>(isBefore, more, count));
    }
    return next;
  };
  auto search = [&] {
    SmallVector<Value> counts =
        emitFor(0, bits, 1, 1, SmallVector<Value>(lanes, zero), step);
    return perLane(lane(lanes), [&](Coordinates at) {
      return counts[at[0].constantTerm()];
    });
  };
  return emitIfElse(emitLess(0, extent), b.getI64Type(), lanes, search,
                    [&] { return zero; });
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

} // namespace atlas
