//===- Rounding.cpp - Gives all readers of a 16-bit value one number ------===//
//
// A kernel holds a 16-bit float in f32, and rounds it only to store it. So a
// reader in the same kernel would see more digits than one in another, and a
// heat map's peaks would not equal its max pool:
//
//   %h = mul %x, %y          stored, and so rounded, for the pool
//   %m = pool max %h
//   %peak = compare eq %h, %m
//
// The same holds where what is stored is not the value but a copy of its
// elements, as %m is. Such values are rounded where they are computed. So are
// those that are compared with one another, whatever way each has come.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Fusion/Grouping.h"

#include "lib/Dialect/Constants.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

static bool widensForModel(CastOp cast) {
  return !cast.getRelaxed() && is16BitFloat(elementTypeOf(cast.getInput())) &&
         elementTypeOf(cast).isF32();
}

/// The operands whose elements the result copies or selects; none if `op` does
/// arithmetic.
static OperandRange copiedOperands(Operation *op) {
  OperandRange all = op->getOperands(), none = all.take_front(0);
  if (isView(op) || isa<MaterializeOp, ConcatOp, PadOp>(op))
    return all;
  return llvm::TypeSwitch<Operation *, OperandRange>(op)
      .Case([&](CastOp cast) { return widensForModel(cast) ? all : none; })
      .Case([&](GatherOp) { return all.take_front(); })
      .Case([&](SelectOp) { return all.drop_front(); })
      .Case<BinaryOp, ReduceOp, PoolOp>([&](auto typed) {
        using Kind = decltype(typed.getKind());
        Kind kind = typed.getKind();
        return kind == Kind::Max || kind == Kind::Min ? all : none;
      })
      .Default(none);
}

/// Whether `op`'s result in f32 is exactly representable in its own type.
static bool isExact(Operation *op) {
  auto cast = dyn_cast<CastOp>(op);
  return isa<ConstantOp, ParameterOp>(op) || writesOwnResults(op) ||
         (cast && !cast.getRelaxed() && !widensForModel(cast));
}

/// Adds the values whose elements `stored` copies, if they have other readers.
static void addSharedSources(Value stored, const Group &group,
                             DenseSet<Value> &rounded) {
  bool isReadHere = llvm::any_of(stored.getUsers(), [&](Operation *user) {
    return group.ops.contains(user);
  });
  // A value, and whether it or a copy of it has a reader that is not stored.
  llvm::SmallSetVector<std::pair<Value, int>, 8> sources;
  sources.insert({stored, isReadHere});
  for (size_t next = 0; next < sources.size(); ++next) {
    auto [value, isShared] = sources[next];
    Operation *op = value.getDefiningOp();
    if (!group.ops.contains(op) || isExact(op))
      continue;
    OperandRange copied = copiedOperands(op);
    if (copied.empty() && isShared)
      rounded.insert(value);
    for (Value operand : copied)
      sources.insert({operand, isShared || !operand.hasOneUse()});
  }
}

/// Adds the values whose elements are compared, unless with a constant.
static void addComparedSources(const Grouping &grouping,
                               DenseSet<Value> &rounded) {
  // A value, and the group that reads it.
  llvm::SetVector<std::pair<Value, const Group *>> sources;
  for (const Group &group : grouping.groups)
    for (Operation *op : group.ops)
      if (isa<CompareOp>(op) &&
          llvm::none_of(op->getOperands(), [](Value operand) {
            return static_cast<bool>(matchSplat(operand));
          }))
        for (Value operand : op->getOperands())
          sources.insert({operand, &group});
  for (size_t next = 0; next < sources.size(); ++next) {
    auto [value, reader] = sources[next];
    const Group *writer = grouping.members.lookup(value).group;
    Operation *op = value.getDefiningOp();
    bool isLoaded = writer && writer != reader;
    if (!op || isExact(op) ||
        (isLoaded && is16BitFloat(storedElement(value, *writer))))
      continue;
    OperandRange copied = copiedOperands(op);
    if (copied.empty() && is16BitFloat(elementTypeOf(value)))
      rounded.insert(value);
    for (Value operand : copied)
      sources.insert({operand, isLoaded ? writer : reader});
  }
}

DenseSet<Value> findValuesToRound(const Grouping &grouping,
                                  const DenseSet<Value> &stored) {
  DenseSet<Value> rounded;
  for (Value value : stored)
    if (const Group *writer = grouping.members.lookup(value).group;
        writer && is16BitFloat(storedElement(value, *writer)))
      addSharedSources(value, *writer, rounded);
  addComparedSources(grouping, rounded);
  return rounded;
}

} // namespace atlas
