//===- Boundaries.cpp - Reads at the edges of pads and concatenations -----===//

#include "lib/Codegen/ElementEmitter.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Codegen/Lanes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas {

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

} // namespace atlas
