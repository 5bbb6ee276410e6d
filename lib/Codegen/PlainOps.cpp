//===- PlainOps.cpp - One element of each op ------------------------------===//

#include "lib/Codegen/ElementEmitter.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/StageGraph.h"
#include "lib/Dialect/Constants.h"
#include "lib/Support/ExprLength.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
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

/// `first`, `first + step`... in the type of the scalar `first`.
static Value emitSteps(CodeBuilder &b, Value first, int64_t step,
                       int64_t lanes) {
  SmallVector<Attribute> steps;
  for (int64_t i : llvm::seq(lanes))
    steps.push_back(b.getIntegerAttr(first.getType(), i * step));
  auto type = VectorType::get(lanes, first.getType());
  return b.create<arith::AddIOp>(
      broadcastLanes(b, first, lanes),
      b.create<arith::ConstantOp>(DenseElementsAttr::get(type, steps)));
}

/// How far `value` moves from one lane to the next, if that is a number.
static std::optional<int64_t> laneStride(const Expr &value) {
  int64_t lanes = IndexEmitter::lanesOf(value);
  if (lanes == 1)
    return 0;
  std::optional<Expr> stride = value.strideOf(IndexEmitter::lane(lanes));
  return stride ? stride->asConstant() : std::nullopt;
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

/// A vector that starts anywhere is of use only where it need not be aligned.
bool ElementEmitter::canTestEnds(ArrayRef<Range> ranges) const {
  return !options.alignedVectors &&
         llvm::all_of(ranges, [](const Range &range) {
           return laneStride(range.value).has_value();
         });
}

Value ElementEmitter::chooseWhole(ArrayRef<Range> ranges, Type type,
                                  int64_t lanes, function_ref<Value()> inside,
                                  function_ref<Value()> otherwise) {
  SmallVector<Range> ends;
  for (const auto &[low, value, high] : ranges) {
    ends.push_back({low, atLane(value, 0), high});
    if (lanesOf(value) > 1)
      ends.push_back({low, atLane(value, lanes - 1), high});
  }
  return choose(ends, type, lanes, inside, otherwise);
}

Value ElementEmitter::emitLaneMask(ArrayRef<Range> ranges) {
  Value mask;
  for (const auto &[low, value, high] : ranges) {
    Expr place = value - low, count = high - low;
    bool isSmall = llvm::isInt<32>(place.lowerBound()) &&
                   llvm::isInt<32>(place.upperBound()) &&
                   llvm::isInt<32>(count.upperBound());
    auto number = [&](const Expr &scalar) -> Value {
      return b.create<arith::IndexCastOp>(b.getIntegerType(isSmall ? 32 : 64),
                                          emit(scalar));
    };
    int64_t lanes = lanesOf(place);
    Value places = emitSteps(b, number(atLane(place, 0)),
                             laneStride(place).value_or(0), lanes);
    mask = emitBoth(
        mask, b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, places,
                                      broadcastLanes(b, number(count), lanes)));
  }
  return mask;
}

/// What a pad reads for `index`, if all lanes are inside or outside together.
static std::optional<Access> readThroughPad(PadOp pad, ArrayRef<Expr> index) {
  Access inner{pad.getInput(), {}};
  for (auto [coordinate, low, step, bare, padded] :
       llvm::zip_equal(index, pad.getLow().getValues(), pad.getSteps(),
                       shapeOf(pad.getInput()), shapeOf(pad))) {
    if (step != 1 ||
        (IndexEmitter::lanesOf(coordinate) > 1 && (low != 0 || bare != padded)))
      return std::nullopt;
    inner.index.push_back(coordinate - low);
  }
  return inner;
}

/// A lane that is out of range reads some other element, which is dropped. Only
/// at the two ends of the buffer is there none to read. A pad of other axes may
/// lie between.
Value ElementEmitter::loadOr(Value input, Coordinates index,
                             ArrayRef<Range> ranges,
                             function_ref<Value()> outside,
                             function_ref<Value()> eachLane) {
  Access access = resolveViews(input, index);
  auto pad = access.tensor.getDefiningOp<PadOp>();
  SmallVector<Range> unpadded;
  if (auto inner = pad ? readThroughPad(pad, access.index) : std::nullopt) {
    for (auto [coordinate, extent] :
         llvm::zip_equal(inner->index, shapeOf(inner->tensor)))
      if (lanesOf(coordinate) == 1)
        unpadded.push_back({0, coordinate, extent});
    access = resolveViews(inner->tensor, inner->index);
  }
  auto stored = dyn_cast<BlockArgument>(access.tensor);
  Expr offset = access.offset(), size = elementCount(access.tensor);
  if (!stored || !laneStride(offset))
    return {};

  Type type = elementTypeOf(input);
  int64_t lanes = lanesOf(index);
  auto read = [&] {
    return fromStorage(b, load(bufferOf(stored), offset, size), type);
  };
  auto readAll = [&] {
    return chooseWhole(Range{0, offset, size}, type, lanes, read, eachLane);
  };
  SmallVector<Range> shared, varying;
  for (const Range &range : ranges)
    (lanesOf(range.value) == 1 ? shared : varying).push_back(range);
  auto masked = [&] {
    Value all = choose(unpadded, type, lanes, readAll,
                       [&] { return element(pad.getFill(), {}); });
    return emitSelect(b, emitLaneMask(varying), all, outside());
  };
  return choose(shared, type, lanes, masked, outside);
}

Value ElementEmitter::elementOr(Value input, Coordinates index,
                                function_ref<Value()> outside) {
  SmallVector<Range> ranges;
  for (auto [coordinate, extent] : llvm::zip_equal(index, shapeOf(input)))
    ranges.push_back({0, coordinate, extent});
  Type type = elementTypeOf(input);
  auto inside = [&] { return element(input, index); };
  auto eachLane = [&] {
    return perLane(
        index, [&](Coordinates at) { return elementOr(input, at, outside); });
  };
  if (areUniform(ranges))
    return choose(ranges, type, lanesOf(index), inside, outside);
  if (!canTestEnds(ranges))
    return eachLane();
  // For a vector that is seldom needed, a loop is less code.
  auto loopOverLanes = [&] {
    int64_t lanes = lanesOf(index);
    auto insert = [&](const Expr &which, ValueRange vector) {
      Index at = llvm::map_to_vector<4>(index, [&](const Expr &coordinate) {
        return coordinate.substitute(lane(lanes), which);
      });
      Value scalar = elementOr(input, at, outside);
      return SmallVector<Value>{b.create<vector::InsertOp>(
          scalar, vector[0], OpFoldResult(emit(which)))};
    };
    return emitFor(0, lanes, 1, 1, broadcastLanes(b, outside(), lanes),
                   insert)[0];
  };
  if (Value loaded = loadOr(input, index, ranges, outside, loopOverLanes))
    return loaded;
  return chooseWhole(ranges, type, lanesOf(index), inside, eachLane);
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
  Type type = elementTypeOf(op);
  if (areUniform(before))
    return choose(before, type, lanesOf(index), here, [&] {
      return computeConcat(op, index, firstInput + 1, before.high);
    });

  // Only a vector that straddles two inputs is taken lane by lane.
  auto within = [&](auto &self, unsigned number, const Expr &from) -> Value {
    if (number == op.getNumOperands() || !canTestEnds(before))
      return perLane(index, [&](Coordinates at) {
        return computeConcat(op, at, firstInput, start);
      });
    Value piece = op.getInputs()[number];
    Expr extent = shapeOf(piece)[axis];
    auto later = [&] { return self(self, number + 1, from + extent); };
    if (extent.upperBound() < lanesOf(index))
      return later();
    Index inner(index);
    inner[axis] = index[axis] - from;
    return chooseWhole(
        Range{0, inner[axis], extent}, type, lanesOf(index),
        [&] { return element(piece, inner); }, later);
  };
  return within(within, firstInput, start);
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

/// A gather's indices as places on an axis of `extent`. An assertion reports a
/// bad index, and the clamp keeps the read in bounds. It is done in 64 bits,
/// before the index narrows.
static Value emitPlaces(ElementEmitter &e, Value picked, const Expr &extent) {
  CodeBuilder &b = e.builder();
  int64_t lanes = laneCount(picked);
  Type i64 = b.getI64Type();
  if (getElementTypeOrSelf(picked) != i64)
    picked = b.create<arith::ExtSIOp>(
        lanes == 1 ? i64 : VectorType::get(lanes, i64), picked);
  auto number = [&](const Expr &value) {
    return broadcastLanes(
        b, b.createOrFold<arith::IndexCastOp>(i64, e.emit(value)), lanes);
  };
  Value zero = broadcastLanes(b, b.create<arith::ConstantIntOp>(0, 64), lanes);
  Value size = number(extent), last = number(extent - 1);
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
  Shape window(op.getWindow());
  auto term = [&](Coordinates tap) {
    return elementOr(op.getInput(), windowPosition(op, index, tap),
                     [&] { return emitIdentity(b, op.getKind(), type); });
  };
  // LLVM is not asked to unroll, as NVRTC is. That folds a tap's arithmetic.
  constexpr int64_t maxUnrolled = 16;
  Value source = stripViews(op.getInput());
  if (auto pad = source.getDefiningOp<PadOp>())
    source = stripViews(pad.getInput());
  int64_t taps = product(window).upperBound();
  if (options.alignedVectors || taps > maxUnrolled ||
      !isa<BlockArgument>(source))
    return fold(op.getKind(), type, lanesOf(index), window, term);
  Value total = emitIdentity(b, op.getKind(), type);
  for (int64_t tap : llvm::seq(taps))
    total = emitCombine(b, op.getKind(), type, total,
                        term(delinearize(tap, window)));
  return total;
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
