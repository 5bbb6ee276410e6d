//===- ElementEmitter.cpp - Elements, memory and control flow -------------===//

#include "lib/Codegen/ElementEmitter.h"

#include "lib/Codegen/Kernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas {

void loadCodegenDialects(MLIRContext &context) {
  context
      .loadDialect<arith::ArithDialect, cf::ControlFlowDialect,
                   func::FuncDialect, math::MathDialect, memref::MemRefDialect,
                   scf::SCFDialect, vector::VectorDialect>();
}

SmallVector<Type> ElementEmitter::environmentTypes(FusionOp fusion) {
  SmallVector<Type> types;
  for (Value tensor : llvm::concat<Value>(ValueRange(fusion.getInputs()),
                                          ValueRange(fusion.getResults())))
    types.push_back(MemRefType::get(ShapedType::kDynamic,
                                    storageType(elementTypeOf(tensor))));
  types.append(dimensionsOf(fusion).size(),
               IndexType::get(fusion.getContext()));
  return types;
}

ElementEmitter::ElementEmitter(CodeBuilder &builder, FusionOp fusion,
                               ValueRange environment, ElementOptions options)
    : IndexEmitter(builder), b(builder), fusion(fusion), options(options) {
  size_t count = fusion.getNumOperands() + fusion.getNumResults();
  buffers = environment.take_front(count);
  for (auto [dimension, value] :
       llvm::zip(dimensionsOf(fusion), environment.drop_front(count)))
    bindDimension(dimension, value);
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

void ElementEmitter::define(Value tensor, Value value) {
  // What was computed from an earlier definition no longer holds.
  if (!defined.insert_or_assign(tensor, value).second)
    elements.clear();
}

Value ElementEmitter::element(Value tensor, Coordinates index) {
  if (Value value = defined.lookup(tensor))
    return value;
  for (auto &[where, value] : elements[tensor])
    if (Coordinates(where) == index && isVisible(value, b))
      return value;
  auto reader = readers.find(tensor);
  Value value =
      reader == readers.end() ? compute(tensor, index) : reader->second(index);
  elements[tensor].emplace_back(Index(index), value);
  return value;
}

Value ElementEmitter::storedElement(Value tensor, Coordinates index) {
  Value stored = toStorage(b, element(tensor, index), elementTypeOf(tensor));
  return broadcastLanes(b, stored, lanesOf(index));
}

Value ElementEmitter::perLane(Coordinates index,
                              function_ref<Value(Coordinates)> scalar) {
  SmallVector<Value> lanes;
  for (int64_t lane = 0; lane < lanesOf(index); ++lane)
    lanes.push_back(scalar(atLane(index, lane)));
  if (lanes.size() == 1)
    return lanes.front();
  auto type = VectorType::get(std::ssize(lanes), lanes.front().getType());
  return b.create<vector::FromElementsOp>(type, lanes);
}

std::optional<unsigned> ElementEmitter::resultNumberOf(Value result) {
  if (result.getDefiningOp() == fusion)
    return cast<OpResult>(result).getResultNumber();
  for (OpOperand &use : result.getUses())
    if (use.getOwner()->getParentOp() == fusion)
      return use.getOperandNumber();
  return std::nullopt;
}

void ElementEmitter::storeResult(Value result, Coordinates index,
                                 Value stored) {
  Shape shape = shapeOf(result);
  if (std::optional<unsigned> number = resultNumberOf(result))
    store(buffers[fusion.getNumOperands() + *number], linearize(index, shape),
          product(shape), stored);
}

void ElementEmitter::storeResults(Stage stage, Coordinates point,
                                  function_ref<bool(unsigned)> wanted) {
  SmallVector<std::pair<unsigned, Value>> values;
  for (auto [result, tensor] : llvm::enumerate(stage.getYielded()))
    if ((!wanted || wanted(result)) && resultNumberOf(stage->getResult(result)))
      values.emplace_back(
          result, storedElement(tensor, stage.getResultIndex(result, point)));
  for (auto [result, value] : values)
    storeResult(stage->getResult(result), stage.getResultIndex(result, point),
                value);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

SmallVector<Value> ElementEmitter::buffersOf(CustomOp op) {
  SmallVector<Value> list;
  for (Value input : op.getInputs())
    list.push_back(bufferOf(cast<BlockArgument>(stripViews(input))));
  llvm::append_range(list, ArrayRef(buffers).take_back(op.getNumResults()));
  return list;
}

void ElementEmitter::emitAssert(Value valid, StringRef what) {
  b.create<cf::AssertOp>(valid, (what + " is out of bounds").str());
}

void ElementEmitter::checkAccess(const Expr &offset, const Expr &size,
                                 StringRef what) {
  if (!options.checked)
    return;
  // An unsigned test of each end, on purpose trusting no proof about bounds.
  Value limit = emit(size), valid;
  for (int64_t lane : {int64_t(0), lanesOf(offset) - 1})
    valid = emitBoth(valid, b.create<arith::CmpIOp>(arith::CmpIPredicate::ult,
                                                    emit(atLane(offset, lane)),
                                                    limit));
  emitAssert(valid, what);
}

/// It reads nothing outside the span of the lanes, so the last load may overlap
/// the one before.
Value ElementEmitter::loadAndShuffle(Value buffer, const Expr &offset,
                                     const Expr &size) {
  int64_t lanes = lanesOf(offset);
  Expr first = atLane(offset, 0);
  SmallVector<int64_t> places;
  for (int64_t i : llvm::seq(lanes)) {
    Expr distance = atLane(offset, i) - first;
    if (!distance.isConstant())
      return {};
    places.push_back(distance.constantTerm());
  }
  int64_t low = *llvm::min_element(places);
  int64_t span = *llvm::max_element(places) - low + 1;
  auto width =
      static_cast<int64_t>(llvm::bit_floor<uint64_t>(std::min(span, lanes)));
  // A load and a shuffle cost as much as about two lanes do, one by one.
  if (width == 1 || 2 * llvm::divideCeilSigned(span, width) > lanes)
    return {};
  Value result;
  for (int64_t next = 0; next < span; next += width) {
    int64_t start = low + std::min(next, span - width);
    SmallVector<int64_t> picks, blend;
    for (auto [i, place] : llvm::enumerate(places)) {
      bool isHere = start <= place && place < start + width;
      picks.push_back(isHere ? place - start : vector::ShuffleOp::kPoisonIndex);
      blend.push_back(static_cast<int64_t>(i) + (isHere ? lanes : 0));
    }
    if (*llvm::max_element(picks) < 0)
      continue;
    Value part = load(buffer, first + start + lane(width), size);
    part = b.create<vector::ShuffleOp>(part, part, picks);
    result = result ? b.create<vector::ShuffleOp>(result, part, blend) : part;
  }
  return result;
}

Value ElementEmitter::load(Value buffer, const Expr &offset, const Expr &size) {
  if (!isContiguous(offset, options.alignedVectors)) {
    if (!options.alignedVectors)
      if (Value shuffled = loadAndShuffle(buffer, offset, size))
        return shuffled;
    return perLane(offset,
                   [&](Coordinates at) { return load(buffer, at[0], size); });
  }
  checkAccess(offset, size, "a read");
  Value first = emit(atLane(offset, 0));
  int64_t lanes = lanesOf(offset);
  if (lanes == 1)
    return b.create<memref::LoadOp>(buffer, first);
  auto type = VectorType::get(lanes, getElementTypeOrSelf(buffer));
  return b.create<vector::LoadOp>(type, buffer, first);
}

void ElementEmitter::store(Value buffer, const Expr &offset, const Expr &size,
                           Value value) {
  int64_t lanes = lanesOf(offset);
  value = broadcastLanes(b, value, lanes);
  if (!isContiguous(offset, options.alignedVectors)) {
    for (int64_t lane = 0; lane < lanes; ++lane)
      store(buffer, atLane(offset, lane), size,
            b.create<vector::ExtractOp>(value, lane));
    return;
  }
  checkAccess(offset, size, "a write");
  Value first = emit(atLane(offset, 0));
  if (lanes == 1)
    b.create<memref::StoreOp>(value, buffer, first);
  else
    b.create<vector::StoreOp>(value, buffer, first);
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

void ElementEmitter::emitIf(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = b.create<scf::IfOp>(condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  body();
}

Value ElementEmitter::emitIfElse(Value condition, Type element, int64_t lanes,
                                 function_ref<Value()> onTrue,
                                 function_ref<Value()> onFalse) {
  if (!condition)
    return onTrue();
  Type type = computeType(element);
  if (lanes > 1)
    type = VectorType::get(lanes, type);
  auto branch = b.create<scf::IfOp>(type, condition, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  b.create<scf::YieldOp>(broadcastLanes(b, onTrue(), lanes));
  b.setInsertionPointToStart(branch.elseBlock());
  b.create<scf::YieldOp>(broadcastLanes(b, onFalse(), lanes));
  return branch.getResult(0);
}

SmallVector<Value> ElementEmitter::emitFor(const Expr &first, const Expr &limit,
                                           int64_t step, int64_t multiple,
                                           ValueRange initial, LoopBody body) {
  Value from = emit(first), to = emit(limit), by = emit(step);
  auto loop = b.create<scf::ForOp>(from, to, by, initial);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  SmallVector<Value> next =
      body(variable(loop.getInductionVar(), limit, multiple),
           loop.getRegionIterArgs());
  if (!initial.empty())
    b.create<scf::YieldOp>(next);
  return loop.getResults();
}

} // namespace atlas
