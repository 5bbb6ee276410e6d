//===- PlainReductions.cpp - One element of a reduction or a product ------===//

#include "lib/Codegen/ElementEmitter.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace atlas {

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
  Coordinates range = index.drop_back();
  if (lanesOf(range) > 1)
    return perLane(
        index, [&](Coordinates at) { return computeSegmentReduce(op, at); });
  Expr rows = shapeOf(op.getInput()).end()[-2];
  auto clamped = [&](Value bounds) {
    Value bound = b.create<arith::MaxSIOp>(
        b.create<arith::MinSIOp>(element(bounds, range), computeIndex(rows)),
        computeIndex(0));
    return b.create<arith::IndexCastOp>(b.getIndexType(), bound);
  };
  Value begin = clamped(op.getBegins()), end = clamped(op.getEnds());
  Type type = elementTypeOf(op);
  Value identity =
      broadcastLanes(b, emitIdentity(b, op.getKind(), type), lanesOf(index));
  if (rows == 0)
    return identity;
  // A GPU's thread waits for each row unless it asks for several at once. Past
  // the end it loads the last row again, which would double a short range's
  // work.
  constexpr int64_t group = 4;
  int64_t together =
      options.alignedVectors && op.getLengthHint() > uint64_t(group) ? group
                                                                     : 1;
  Value last = b.create<arith::SubIOp>(end, emit(1));
  auto loop = b.create<scf::ForOp>(begin, end, emit(together), identity);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Value total = loop.getRegionIterArg(0), first = loop.getInductionVar();
  for (int64_t step : llvm::seq(together)) {
    Value wanted = b.createOrFold<arith::AddIOp>(first, emit(step));
    Value row = step == 0 ? first : b.create<arith::MinSIOp>(wanted, last);
    Index inner(range.take_front(rankOf(op.getInput()) - 2));
    inner.append({variable(row, rows), index.back()});
    Value next = emitCombine(b, op.getKind(), type, total,
                             element(op.getInput(), inner));
    total = step == 0 ? next
                      : b.create<arith::SelectOp>(
                            b.create<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                                    wanted, end),
                            next, total);
  }
  b.create<scf::YieldOp>(total);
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
