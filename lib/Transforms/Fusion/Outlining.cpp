//===- Outlining.cpp - Turns groups of ops into fusions -------------------===//

#include "lib/Transforms/Fusion/Grouping.h"

#include "lib/Transforms/Rewriting.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace atlas {

Type storedElement(Value value, const Group &group) {
  Type element = elementTypeOf(value);
  auto cast = value.getDefiningOp<CastOp>();
  bool widens = is16BitFloat(element) && (!cast || cast.getRelaxed()) &&
                isa_and_present<ReduceOp>(group.leader) &&
                elementCount(value) != product(group.domain) &&
                !anyConsumer(value, [](OpOperand &use) {
                  Operation *user = use.getOwner();
                  return isAnchor(user) || writesOwnResults(user) ||
                         isa<AppendOp, ConcatOp, func::ReturnOp>(user);
                });
  return widens ? Float32Type::get(value.getContext()) : element;
}

static ArrayAttr mapsOf(const Group &group, ArrayRef<Value> results,
                        const Grouping &grouping) {
  MLIRContext *context = results.front().getContext();
  SmallVector<Attribute> maps;
  for (Value result : results) {
    // A loop with one result runs in the order that it is stored.
    Shape shape = shapeOf(result);
    maps.push_back(!group.leader && results.size() == 1
                       ? MapAttr::get(context, shape, identityIndex(shape))
                       : MapAttr::get(context, group.domain,
                                      grouping.members.at(result).index));
  }
  return ArrayAttr::get(context, maps);
}

/// What `stored` has become. An `atlas.append` is copied here, just before its
/// first reader, so that it separates no other fusions.
static Value lookUp(OpBuilder &builder, Value stored, IRMapping &outlined) {
  auto append = stored.getDefiningOp<AppendOp>();
  if (append && !outlined.contains(stored)) {
    for (Value operand : append->getOperands())
      lookUp(builder, operand, outlined);
    builder.clone(*append, outlined);
  }
  return outlined.lookupOrDefault(stored);
}

/// Ties the result of `fusion` to the data of its scatter. If the updates or
/// the indices come from that tensor too, it is passed twice, and so gets
/// copied.
static void tieToData(FusionOp fusion, ScatterOp scatter) {
  auto data = cast<BlockArgument>(scatter.getData());
  if (!data.hasOneUse()) {
    fusion.getInputsMutable().append(fusion.getOperand(data.getArgNumber()));
    data = fusion.getBody()->addArgument(data.getType(), data.getLoc());
    scatter.getDataMutable().assign(data);
  }
  fusion.setTiedOperands(ArrayRef<int64_t>{data.getArgNumber()});
}

/// Builds the fusion of `group`. `outlined` maps stored values to the results
/// of earlier fusions, and learns of this one's.
static void outline(OpBuilder &builder, const Group &group,
                    ArrayRef<Value> results, const Grouping &grouping,
                    const DenseSet<Value> &rounded, IRMapping &outlined) {
  SmallVector<Operation *> ops(group.ops.getArrayRef());
  llvm::sort(ops,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  SmallVector<Location> locations;
  for (Operation *op : ops)
    if (!isView(op) && op->getNumOperands() > 0)
      locations.push_back(op->getLoc());
  Location location =
      locations.empty() ? ops.back()->getLoc() : builder.getFusedLoc(locations);

  auto inputs = llvm::map_to_vector(group.inputs, [&](Value input) {
    return lookUp(builder, input, outlined);
  });
  auto types = llvm::map_to_vector(results, [&](Value result) -> Type {
    return tensorType(shapeOf(result), storedElement(result, group));
  });
  auto fusion = FusionOp::create(builder, location, types, inputs,
                                 ArrayRef<NamedAttribute>());
  fusion.setMapsAttr(mapsOf(group, results, grouping));
  outlined.map(results, fusion.getResults());

  Block &body = fusion.getRegion().emplaceBlock();
  TensorBuilder b(OpBuilder::atBlockEnd(&body), location);
  IRMapping inside;
  for (auto [original, input] : llvm::zip_equal(group.inputs, inputs))
    inside.map(original,
               b.cast(body.addArgument(input.getType(), input.getLoc()),
                      elementTypeOf(original), /*relaxed=*/true));
  for (Operation *op : ops) {
    Value value = op->getResult(0), copy = b.clone(*op, inside)->getResult(0);
    if (rounded.contains(value))
      inside.map(value, b.cast(b.cast(copy, b.getF32Type(), /*relaxed=*/true),
                               elementTypeOf(value)));
  }
  SmallVector<Value> yielded;
  for (auto [result, type] : llvm::zip_equal(results, types))
    yielded.push_back(b.cast(inside.lookup(result), getElementTypeOrSelf(type),
                             /*relaxed=*/true));
  YieldOp::create(b, location, yielded);
  if (auto scatter = dyn_cast_if_present<ScatterOp>(kernelOwner(fusion)))
    tieToData(fusion, scatter);
}

void outlineGroups(func::FuncOp function, Grouping &grouping) {
  Operation *exit = function.front().getTerminator();
  DenseSet<Value> needed(exit->operand_begin(), exit->operand_end());
  for (const Group &group : grouping.groups) {
    needed.insert_range(group.inputs);
    if (isa_and_present<AssertOp, CustomOp>(group.leader))
      needed.insert_range(group.leader->getResults());
  }
  DenseMap<const Group *, SmallVector<Value>> results;
  for (Operation *op : opsOf(function))
    for (Value value : op->getResults())
      if (needed.contains(value) && grouping.members.contains(value))
        results[grouping.members[value].group].push_back(value);

  // The fusions are built aside, since inserting into a block invalidates its
  // cached op order.
  auto groups = llvm::to_vector(llvm::make_pointer_range(grouping.groups));
  llvm::sort(groups, [](Group *a, Group *b) { return a->order < b->order; });
  Block fusions;
  OpBuilder builder(function.getContext());
  builder.setInsertionPointToEnd(&fusions);
  IRMapping outlined;
  DenseSet<Value> rounded = findValuesToRound(grouping, needed);
  for (const Group *group : groups)
    if (!isa_and_present<AppendOp>(group->leader))
      outline(builder, *group, results[group], grouping, rounded, outlined);
  for (OpOperand &result : exit->getOpOperands())
    result.set(lookUp(builder, result.get(), outlined));
  function.front().getOperations().splice(exit->getIterator(),
                                          fusions.getOperations());
  for (AssertOp copied :
       llvm::make_early_inc_range(function.getOps<AssertOp>()))
    copied.erase();
  eraseUnusedOps(function);
}

} // namespace atlas
