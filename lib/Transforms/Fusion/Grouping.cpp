//===- Grouping.cpp - Decides which ops share a kernel --------------------===//

#include "lib/Transforms/Fusion/Grouping.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/CostModel.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Support/ExprLength.h"
#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {
namespace {

// These bound a kernel's code and its arguments, and keep the pass linear.
constexpr size_t maxRecomputedOps = 64, maxRecomputedInputs = 16;
constexpr size_t maxRecomputedCopies = 256, maxRecomputedBranches = 16;
constexpr size_t maxRepeatedLookups = 16, maxRepeatedMembers = 12;
constexpr size_t maxGroupOps = 256, maxGroupInputs = 48;

/// An op with the recomputed ops behind it, as far as stored tensors and
/// members.
struct Tree {
  SetVector<Operation *> ops;
  SetVector<Value> leaves;
  /// The instructions and the loaded bytes for one element.
  int64_t instructions = 0, bytes = 0;
};

/// Nothing, or the reason for a refusal.
using Veto = std::optional<StringRef>;

class Grouper {
public:
  Grouper(const Device &target, bool remarks)
      : target(target), remarks(remarks) {}
  Grouping run(func::FuncOp function);

private:
  bool isRecomputed(Value value) const;
  Group *groupOf(Value value) const;
  Tree treeOf(Operation *op) const;

  void storeOperand(OpOperand &operand);
  void findStoredValues(func::FuncOp function);
  void findKeys(func::FuncOp function);
  void storePieces(Value concatenation);
  void place(Operation *op);
  bool isFree(Operation *op, const Tree &tree) const;
  bool isBetterLeftToConsumer(Operation *op, const Tree &tree) const;
  bool isCheaperToRepeat(Operation *op, const Tree &tree) const;

  bool tryJoin(Operation *op, const Tree &tree);
  void placeReduction(ReduceOp op, const Tree &tree);
  Veto checkJoin(Operation *op, const Tree &tree, Group &group,
                 Index &index) const;
  std::optional<Index> forwardIndex(Operation *op, const Tree &tree,
                                    const Group &group) const;
  bool readsInStep(Operation *op, ArrayRef<Expr> index, const Tree &tree,
                   const Group &group) const;
  bool isInOwnRow(Value member, ArrayRef<Expr> index, const Group &group) const;
  void join(Operation *op, const Tree &tree, Group &group, Index index);
  void startGroup(Operation *op, const Tree &tree);
  void placeAssertion(AssertOp op, const Tree &tree);

  const Device &target;
  bool remarks;
  Grouping result;
  /// What anchors and the caller need in memory.
  DenseSet<Value> stored;
  /// The concatenations whose pieces an anchor reads where they are.
  DenseSet<Value> readInPieces;
  /// What serves only to make a sort's keys or a scatter's indices. Those are
  /// wider than what they are made from, which is needed in any case.
  DenseSet<Value> keys;
  /// For a stored tensor, the last group that reduces as many elements of it.
  DenseMap<Value, Group *> reducers;
  /// The group that further assertions may join, if there is one.
  Group *assertions = nullptr;
  unsigned nextOrder = 0;
};

} // namespace

/// Whether an op that has been placed is computed where it is read.
bool Grouper::isRecomputed(Value value) const {
  Operation *op = value.getDefiningOp();
  return op && !groupOf(value) &&
         (!isa<ConstantOp, ParameterOp>(op) || matchSplat(value));
}

Group *Grouper::groupOf(Value value) const {
  auto found = result.members.find(value);
  return found == result.members.end() ? nullptr : found->second.group;
}

static SmallVector<Operation *> latestFirst(const Tree &tree) {
  SmallVector<Operation *> ops(tree.ops.getArrayRef());
  llvm::sort(ops,
             [](Operation *a, Operation *b) { return b->isBeforeInBlock(a); });
  return ops;
}

Tree Grouper::treeOf(Operation *op) const {
  Tree tree;
  tree.ops.insert(op);
  for (size_t next = 0; next < tree.ops.size(); ++next)
    for (Value operand : tree.ops[next]->getOperands()) {
      if (isRecomputed(operand))
        tree.ops.insert(operand.getDefiningOp());
      else
        tree.leaves.insert(operand);
    }

  // An op that computes its own read index, such as a gather or a pool, can't
  // reuse other ops' loads.
  constexpr int64_t ceiling = 1 << 20;
  DenseMap<Value, int64_t> reads{{op->getResult(0), 1}}, shared;
  auto timesRead = [&](Value value) {
    return std::min(reads[value] + shared[value], ceiling);
  };
  for (Operation *part : latestFirst(tree)) {
    int64_t times = timesRead(part->getResult(0));
    tree.instructions += times * std::min(elementCost(part), ceiling);
    for (Value operand : part->getOperands()) {
      if (isElementwise(part))
        shared[operand] = std::max(shared[operand], times);
      else
        reads[operand] += times * std::min(readsPerElement(part), ceiling);
    }
  }
  int64_t size = std::max<int64_t>(elementCount(op->getResult(0)).hint(), 1);
  for (Value leaf : tree.leaves)
    if (elementCount(leaf).hint() * 16 >= size) // The rest stay in cache.
      tree.bytes += timesRead(leaf) * byteWidth(elementTypeOf(leaf));
  return tree;
}

//===----------------------------------------------------------------------===//
// Recomputing or storing
//===----------------------------------------------------------------------===//

void Grouper::storePieces(Value concatenation) {
  readInPieces.insert(concatenation);
  for (Value piece : concatenation.getDefiningOp()->getOperands())
    stored.insert(stripViews(piece));
}

static Value stripReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

/// Stores what the kernel of an anchor needs in memory.
void Grouper::storeOperand(OpOperand &operand) {
  switch (FamilyRegistry::of(operand.getOwner()).access(operand, target)) {
  case OperandAccess::DenseCopy:
    stored.insert(operand.get());
    break;
  case OperandAccess::InPlace:
    stored.insert(stripViews(operand.get()));
    break;
  case OperandAccess::ComputedOnLoad:
    break;
  case OperandAccess::PiecesInPlace:
    storePieces(operand.get());
    break;
  }
}

void Grouper::findStoredValues(func::FuncOp function) {
  for (Operation &op : function.getOps()) {
    if (isa<MaterializeOp>(op))
      stored.insert(op.getResult(0));
    for (OpOperand &operand : op.getOpOperands()) {
      bool isOverwritten =
          isa<ScatterOp>(op) && operand.getOperandNumber() == 0;
      if (isa<AppendOp, func::ReturnOp>(op) || isOverwritten)
        stored.insert(operand.get());
      else if (isa<CustomOp>(op))
        stored.insert(stripReshapes(operand.get()));
      else if (isAnchor(&op))
        storeOperand(operand);
    }
  }
}

void Grouper::findKeys(func::FuncOp function) {
  auto makesKeys = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto scatter = dyn_cast<ScatterOp>(user))
      return &use == &scatter.getIndicesMutable();
    bool passesOn = isElementwise(user) || isView(user) ||
                    (isa<PadOp, GatherOp>(user) && use.getOperandNumber() == 0);
    return isa<SortOp>(user) || (passesOn && keys.contains(user->getResult(0)));
  };
  for (Operation &op : llvm::reverse(function.front()))
    if (op.getNumResults() == 1 && llvm::all_of(op.getUses(), makesKeys))
      keys.insert(op.getResult(0));
}

/// Whether computing `op` where it is read can't be worse than loading it.
bool Grouper::isFree(Operation *op, const Tree &tree) const {
  constexpr int64_t fewInstructions = 8;
  auto cast = dyn_cast<CastOp>(op);
  bool upcasts = cast && byteWidth(elementTypeOf(cast)) >
                             byteWidth(elementTypeOf(cast.getInput()));
  return isView(op) || isa<DequantizeOp>(op) ||
         (upcasts && !isRecomputed(stripViews(cast.getInput()))) ||
         (tree.leaves.empty() && tree.instructions <= fewInstructions);
}

/// Whether joining its producer would store `op` to no purpose: its one
/// consumer could compute it from one tensor, which is stored in any case, or
/// is an anchor's result that only a reduction waits for. So could a sort.
bool Grouper::isBetterLeftToConsumer(Operation *op, const Tree &tree) const {
  SetVector<Operation *> consumers;
  forEachConsumer(op->getResult(0),
                  [&](OpOperand &use) { consumers.insert(use.getOwner()); });
  auto computed = llvm::filter_to_vector(
      tree.leaves, [&](Value leaf) { return groupOf(leaf) != nullptr; });
  if (computed.size() == 1 && keys.contains(op->getResult(0)))
    return true;
  if (consumers.size() != 1 || computed.size() != 1)
    return false;
  if (isa<ReduceOp>(consumers.front()))
    return true;
  return isElementwise(consumers.front()) &&
         anyConsumer(computed.front(), [&](OpOperand &use) {
           return !tree.ops.contains(use.getOwner());
         });
}

/// Whether a reshape, composed with those in its tree, gives an index
/// expression that is too long.
static bool scramblesIndex(Operation *op, const Tree &tree) {
  if (!isa<ReshapeOp>(op) ||
      llvm::count_if(tree.ops, llvm::IsaPred<ReshapeOp>) < 3)
    return false;
  // Where paths meet, the longest index stands for them all.
  DenseMap<Value, Index> indices;
  for (Operation *part : latestFirst(tree)) {
    Value value = part->getResult(0);
    Index index =
        indices.try_emplace(value, identityIndex(shapeOf(value))).first->second;
    if (isView(part))
      index = inputIndex(part, index);
    if (lengthOf(index) > longestIndex)
      return true;
    for (Value operand : part->getOperands())
      if (rankOf(operand) == std::ssize(index) &&
          lengthOf(index) > lengthOf(indices.lookup(operand)))
        indices[operand] = index;
  }
  return false;
}

/// Whether the tree's code would be too long. An op is emitted once for each
/// index that it is read at, so a chain of stencils doubles at every step. So
/// does one of concatenations, which branch to each operand, repeated or not.
/// A lookup, whose index comes from data, counts for more than other ops: all
/// that is behind it may be emitted again for each lane of a vector.
static bool unfoldsTooFar(const Tree &tree) {
  // An op, and a number for the index that it is read at.
  llvm::SmallSetVector<std::pair<Operation *, size_t>, 32> copies;
  SmallPtrSet<Operation *, 8> lookups;
  size_t indices = 0, branches = 0, repeatedLookups = 0;
  copies.insert({tree.ops.front(), indices});
  for (size_t next = 0; next < copies.size(); ++next) {
    auto [op, index] = copies[next];
    if (isa<ConcatOp>(op))
      branches += op->getNumOperands() - 1;
    if (isa<GatherOp, SearchOp>(op) && !lookups.insert(op).second)
      ++repeatedLookups;
    if (copies.size() > maxRecomputedCopies ||
        branches > maxRecomputedBranches ||
        repeatedLookups > maxRepeatedLookups)
      return true;
    if (!isElementwise(op))
      index = ++indices;
    for (Value operand : op->getOperands())
      if (!tree.leaves.contains(operand) && !matchSplat(operand))
        copies.insert(
            {operand.getDefiningOp(), isa<ConcatOp>(op) ? ++indices : index});
  }
  return false;
}

bool Grouper::isCheaperToRepeat(Operation *op, const Tree &tree) const {
  // In units of the time that a byte of memory traffic takes.
  constexpr double instructionTime = 0.1, cachedByteTime = 0.5;
  double launchTime = smallKernelSeconds(target) * target.bytesPerSecond;

  Value value = op->getResult(0);
  auto sizeOf = [](Value tensor) {
    return static_cast<double>(elementCount(tensor).hint());
  };
  double size = sizeOf(value), reads = 0;
  DenseSet<std::pair<Operation *, Value>> counted;
  forEachConsumer(value, [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (!counted.insert({user, use.get()}).second)
      return;
    bool picks = isa<GatherOp, PoolOp, SearchOp, SegmentReduceOp>(user);
    reads += sizeOf(picks ? user->getResult(0) : use.get()) *
             static_cast<double>(readsPerElement(user));
  });
  auto instructions = static_cast<double>(tree.instructions);
  auto loaded = static_cast<double>(tree.bytes);
  auto width = static_cast<double>(byteWidth(elementTypeOf(value)));
  double repeating =
      reads * (instructions * instructionTime + loaded * cachedByteTime);
  double storing = launchTime + reads * width * cachedByteTime +
                   size * (instructions * instructionTime + loaded + width);
  return reads <= size || repeating <= storing;
}

void Grouper::place(Operation *op) {
  Value value = op->getResult(0);
  if ((isa<ConstantOp, ParameterOp>(op) && !matchSplat(value)) ||
      readInPieces.contains(value))
    return;
  Tree tree = treeOf(op);
  if (auto assertion = dyn_cast<AssertOp>(op))
    return placeAssertion(assertion, tree);
  if (isAnchor(op) || ownsKernel(op) || isa<AppendOp>(op))
    return startGroup(op, tree);

  if (auto reduce = dyn_cast<ReduceOp>(op))
    return placeReduction(reduce, tree);

  bool mayRecompute =
      !stored.contains(value) &&
      tree.ops.size() <= maxRecomputedOps * (isView(op) ? 2 : 1) &&
      (tree.leaves.size() <= maxRecomputedInputs || isView(op)) &&
      !scramblesIndex(op, tree) && (isView(op) || !unfoldsTooFar(tree));
  if (mayRecompute && isFree(op, tree))
    return;
  bool isCheap = mayRecompute && isCheaperToRepeat(op, tree);
  if (isCheap && isBetterLeftToConsumer(op, tree))
    return;
  if (!tryJoin(op, tree) && !isCheap)
    startGroup(op, tree);
}

//===----------------------------------------------------------------------===//
// Joining a group
//===----------------------------------------------------------------------===//

/// The domain of a group that `op` would start.
static Shape domainOf(Operation *op) {
  return shapeOf(isa<ReduceOp>(op) ? op->getOperand(0) : op->getResult(0));
}

static bool hasRoom(const Group &group, const Tree &tree) {
  return group.ops.size() + tree.ops.size() <= maxGroupOps &&
         group.inputs.size() + tree.leaves.size() <= maxGroupInputs;
}

static bool keepsIndex(Operation *op) {
  return isElementwise(op) || isa<MaterializeOp>(op);
}

/// Whether `value` is a pool that is to be computed in its own order. A loop
/// that also rearranged it would run in the order of its result.
static bool isOrderedPool(Value value) {
  auto copy = value.getDefiningOp<MaterializeOp>();
  return copy && copy.getInput().getDefiningOp<PoolOp>();
}

/// Whether `group` samples an image, and so must run along its channels.
static bool samplesImage(const Group &group) {
  return llvm::any_of(group.ops, [](Operation *op) {
    return isa<SegmentReduceOp>(op) && rankOf(op->getOperand(0)) > 2;
  });
}

/// The element of `op` that belongs with a point of `group`, if `op` is made
/// from one of its members by elementwise ops and rearrangements.
std::optional<Index> Grouper::forwardIndex(Operation *op, const Tree &tree,
                                           const Group &group) const {
  DenseSet<Operation *> tried;
  auto indexOf = [&](auto &self, Operation *part) -> std::optional<Index> {
    if (!(keepsIndex(part) || isRearrangement(part)) ||
        !tried.insert(part).second)
      return std::nullopt;
    for (Value operand : part->getOperands()) {
      std::optional<Index> index;
      if (groupOf(operand) == &group && !isOrderedPool(operand))
        index = result.members.at(operand).index;
      else if (!tree.leaves.contains(operand))
        index = self(self, operand.getDefiningOp());
      if (index)
        return keepsIndex(part) ? *index : resultIndex(part, *index);
    }
    return std::nullopt;
  };
  return indexOf(indexOf, op);
}

/// Whether `member` is an elementwise op of a group of reductions, and `index`
/// differs from a point's own along reduced axes alone.
bool Grouper::isInOwnRow(Value member, ArrayRef<Expr> index,
                         const Group &group) const {
  const Index &own = result.members.at(member).index;
  ArrayRef<int64_t> reduced = cast<ReduceOp>(group.leader).getAxes();
  return isElementwise(member.getDefiningOp()) &&
         own == identityIndex(group.domain) &&
         llvm::all_of(llvm::seq<int64_t>(own.size()), [&](int64_t axis) {
           return index[axis] == own[axis] || llvm::is_contained(reduced, axis);
         });
}

/// Whether `op`, reading its operands at `index`, reads the members of `group`
/// only at their own indices. A GPU's thread that has a row's reductions can
/// also compute a few elements again elsewhere in the row, as a rotary
/// embedding needs after a norm.
bool Grouper::readsInStep(Operation *op, ArrayRef<Expr> index, const Tree &tree,
                          const Group &group) const {
  // An access with no index stands for one that isn't known.
  using Read = std::pair<Value, std::optional<Index>>;
  SmallVector<Read> reads;
  bool mayRepeat = !target.isCpu() && isa_and_present<ReduceOp>(group.leader) &&
                   !isa<ReduceOp>(op);
  auto follow = [&](Operation *reader, std::optional<Index> at) {
    if (at && isView(reader))
      at = inputIndex(reader, *at);
    else if (auto concat = dyn_cast<ConcatOp>(reader);
             at && concat && mayRepeat)
      (*at)[concat.getAxis()] = Expr::index(maxRank + reads.size(),
                                            shapeOf(concat)[concat.getAxis()]);
    else if (!keepsIndex(reader) && !isa<ReduceOp>(reader))
      at.reset();
    for (Value operand : reader->getOperands())
      if (!llvm::is_contained(reads, Read(operand, at)))
        reads.emplace_back(operand, at);
  };
  follow(op, Index(index));
  for (size_t next = 0, repeated = 0; next < reads.size(); ++next) {
    auto [value, at] = reads[next];
    Operation *source = value.getDefiningOp();
    if (groupOf(value) != &group) {
      if (isRecomputed(value))
        follow(source, at);
    } else if (at != result.members.at(value).index) {
      if (!mayRepeat || !at || !isInOwnRow(value, *at, group) ||
          ++repeated > maxRepeatedMembers)
        return false;
      follow(source, at);
    }
  }
  return true;
}

/// On success, sets `index` to that at which `op` reads its operands.
Veto Grouper::checkJoin(Operation *op, const Tree &tree, Group &group,
                        Index &index) const {
  if (isa_and_present<AppendOp>(group.leader))
    return "an append has no kernel";
  if (isa_and_present<CustomOp>(group.leader))
    return "a custom kernel has no epilogue";
  if (isa_and_present<ScatterOp>(group.leader))
    return "a scatter has no epilogue";
  if (ownsKernel(group.leader) && isa<ReduceOp>(op))
    return "the kernel's epilogue doesn't hold whole rows";
  if (auto layer = dyn_cast_if_present<RecurrenceOp>(group.leader);
      layer && llvm::any_of(layer.getLast(), [&](Value last) {
        return tree.leaves.contains(last);
      }))
    return "a recurrence's last states have no epilogue";
  if (!hasRoom(group, tree))
    return "the kernel would be too large";
  // A group that nothing reads yet can wait for the op's other inputs.
  if (group.hasReaders && llvm::any_of(tree.leaves, [&](Value leaf) {
        return groupOf(leaf) && groupOf(leaf)->order > group.order;
      }))
    return "another of its inputs is computed later";

  auto reduce = dyn_cast<ReduceOp>(op);
  if (reduce && isAnchor(group.leader))
    return "a contraction's epilogue doesn't hold whole rows";
  if (reduce && group.leader &&
      cast<ReduceOp>(group.leader).getAxes() != reduce.getAxes())
    return "the producer reduces other axes";

  SmallVector<Index, 2> candidates;
  if (domainOf(op) == group.domain)
    candidates.push_back(identityIndex(group.domain));
  if (std::optional<Index> forward = forwardIndex(op, tree, group);
      forward && lengthOf(*forward) <= longestIndex && !samplesImage(group))
    candidates.push_back(*forward);
  for (const Index &candidate : candidates)
    if (readsInStep(op, candidate, tree, group)) {
      index = candidate;
      return std::nullopt;
    }
  return "it needs elements that other threads of the producer compute";
}

bool Grouper::tryJoin(Operation *op, const Tree &tree) {
  SmallVector<Group *> producers;
  for (Value leaf : tree.leaves)
    if (Group *group = groupOf(leaf);
        group && !llvm::is_contained(producers, group))
      producers.push_back(group);
  llvm::sort(producers, [](Group *a, Group *b) { return a->order > b->order; });

  SmallVector<StringRef> reasons;
  for (Group *group : producers) {
    Index index;
    Veto refusal = checkJoin(op, tree, *group, index);
    if (!refusal) {
      join(op, tree, *group, index);
      return true;
    }
    reasons.push_back(*refusal);
  }
  if (remarks && !reasons.empty())
    emitRemark(op->getLoc())
        << op->getName().stripDialect()
        << " is not fused with its producer: " << reasons.front();
  return false;
}

void Grouper::join(Operation *op, const Tree &tree, Group &group, Index index) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    for (int64_t axis : llvm::reverse(reduce.getAxes()))
      index.erase(index.begin() + axis);
  if (!group.leader &&
      (isAnchor(op) || ownsKernel(op) || isa<AppendOp, ReduceOp>(op)))
    group.leader = op;
  group.ops.insert_range(tree.ops);
  for (Value leaf : tree.leaves) {
    Group *producer = groupOf(leaf);
    if (producer == &group)
      continue;
    group.inputs.insert(leaf);
    if (!producer)
      continue;
    producer->hasReaders = true;
    if (producer->order > group.order)
      group.order = nextOrder++;
  }
  result.members[op->getResult(0)] = {&group, std::move(index)};
  // A custom kernel writes its results as it likes.
  for (Value other : op->getResults().drop_front())
    result.members[other] = {&group, Index(rankOf(other))};
}

void Grouper::startGroup(Operation *op, const Tree &tree) {
  Group &group = result.groups.emplace_back();
  group.domain = domainOf(op);
  group.order = nextOrder++;
  join(op, tree, group, identityIndex(group.domain));
}

/// Like reductions of one large tensor share a launch, and so the reading of
/// it.
void Grouper::placeReduction(ReduceOp op, const Tree &tree) {
  constexpr int64_t minSharedElements = 1 << 16;
  Expr count = elementCount(op.getInput());
  auto shared = llvm::filter_to_vector(tree.leaves, [&](Value leaf) {
    // It may be read through a crop.
    return provablyAtMost(count, elementCount(leaf)) &&
           elementCount(leaf).hint() < 2 * count.hint() &&
           count.hint() >= minSharedElements;
  });
  auto joinsSibling = [&](Value leaf) {
    Group *sibling = reducers.lookup(leaf);
    Index index;
    if (!sibling || sibling->domain != domainOf(op) ||
        checkJoin(op, tree, *sibling, index))
      return false;
    join(op, tree, *sibling, index);
    return true;
  };
  if (!tryJoin(op, tree) && llvm::none_of(shared, joinsSibling))
    startGroup(op, tree);
  for (Value leaf : shared)
    reducers[leaf] = groupOf(op);
}

/// Nothing waits for an assertion, so they gather in one launch that comes
/// last. A launch that would keep large tensors alive stays where it is.
void Grouper::placeAssertion(AssertOp op, const Tree &tree) {
  constexpr int64_t maxHeldBytes = 1 << 20;
  if (assertions && hasRoom(*assertions, tree)) {
    join(op, tree, *assertions, {});
  } else {
    startGroup(op, tree);
    assertions = &result.groups.back();
  }
  int64_t heldBytes = 0;
  for (Value input : assertions->inputs)
    heldBytes += groupOf(input) ? byteCount(input).hint() : 0;
  if (heldBytes > maxHeldBytes)
    assertions = nullptr;
}

Grouping Grouper::run(func::FuncOp function) {
  findStoredValues(function);
  findKeys(function);
  for (Operation *op : opsOf(function))
    place(op);
  if (assertions)
    assertions->order = nextOrder++;
  return std::move(result);
}

Grouping groupOps(func::FuncOp function, const Device &target, bool remarks) {
  return Grouper(target, remarks).run(function);
}

} // namespace atlas
