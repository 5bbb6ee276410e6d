//===- Cases.cpp - Values whose rank depends on a branch ------------------===//

#include "lib/Import/Cases.h"

#include "lib/Frontend/Guards.h"
#include "lib/Import/NodeRefusal.h"
#include "lib/Import/SequenceFlow.h"

using namespace mlir;

namespace atlas::importer {

struct Cases::Split {
  BranchBuilder branch;
  /// By the condition's value.
  std::array<Cases, 2> sides;
};

Cases::Cases(Tensors values) : values(std::move(values)) {}
Cases::Cases(Cases &&) noexcept = default;
Cases &Cases::operator=(Cases &&) noexcept = default;
Cases::~Cases() = default;

/// Fails the runs that would take `side`, and meet `refusal` there.
static void forbid(BranchBuilder &branch, bool side,
                   const NodeRefusal &refusal) {
  branch.precede();
  Tensor condition = branch.condition();
  TensorBuilder &b = condition.graph().builder;
  std::string cause = llvm::formatv(
      "cannot follow the choice that node '{0}' makes in this run ({1})",
      cast<NameLoc>(b.getLocation()).getName().getValue(), refusal.message);
  b.setLocation(refusal.node);
  if (std::optional<Shape> test = condition.knownSizes())
    checkEqual(condition.graph(), test->front(), side ? 0 : 1, {cause});
  else
    (side ? condition.apply(UnaryKind::Not) : condition)
        .assertTrue("it " + cause);
}

Cases Cases::fill(BranchBuilder branch, function_ref<Cases(bool)> build) {
  std::array<Cases, 2> sides;
  std::optional<std::pair<bool, NodeRefusal>> dropped;
  for (bool side : {true, false}) {
    branch.enter(side);
    try {
      sides[side] = build(side);
    } catch (const NodeRefusal &refusal) {
      if (!refusal.isMisfit || dropped)
        throw;
      dropped.emplace(side, refusal);
    }
  }
  branch.leave();
  if (!dropped) {
    Cases both;
    both.split = std::make_unique<Split>(branch, std::move(sides));
    return both;
  }
  const auto &[side, refusal] = *dropped;
  forbid(branch, side, refusal);
  branch.keepOnly(!side);
  return std::move(sides[!side]);
}

Cases Cases::branch(const Tensor &condition, function_ref<Cases(bool)> build) {
  if (std::optional<bool> side = decide(condition))
    return build(*side);
  return fill(BranchBuilder(condition), build);
}

Cases Cases::then(function_ref<Cases(const Tensors &)> build) && {
  if (!split)
    return build(values);
  split->branch.resume();
  return fill(split->branch, [&](bool side) {
    return std::move(split->sides[side]).then(build);
  });
}

Cases Cases::close(
    function_ref<bool(const Tensor &, const Tensor &)> agree) && {
  if (!split)
    return std::move(*this);
  auto &[branch, sides] = *split;
  branch.resume();
  for (bool side : {true, false}) {
    branch.enter(side);
    sides[side] = std::move(sides[side]).close(agree);
  }
  branch.leave();
  if (sides[true].split || sides[false].split ||
      !llvm::equal(sides[true].values, sides[false].values, agree))
    return std::move(*this);
  return finishBranch(branch, sides[true].values, sides[false].values);
}

static bool agreeInRank(const Tensor &a, const Tensor &b) {
  return Sequence::isToken(a) || Sequence::isToken(b) || a.rank() == b.rank();
}

Cases Cases::merged() && {
  // The shapes of tensors that differ in rank must stay apart too.
  return std::move(*this).close([](const Tensor &a, const Tensor &b) {
    bool areShapes = !a.isFloat() && a.rank() == 1 && b.rank() == 1 &&
                     a.extent(0) != b.extent(0) && a.knownSizes() &&
                     b.knownSizes();
    return agreeInRank(a, b) && !areShapes;
  });
}

Tensors Cases::finish() && {
  Cases closed = std::move(*this).close(agreeInRank);
  if (closed.isSingle())
    return closed.values;
  Refusal refusal{"the ranks of its results depend on conditions that are "
                  "known only at run time"};
  for (const Tensor &condition : closed.conditions())
    refusal.needs.add(needsKnown(condition.value()));
  throw refusal;
}

SmallVector<Tensors, 2> Cases::leaves() const {
  if (!split)
    return {values};
  SmallVector<Tensors, 2> all = split->sides[true].leaves();
  all.append(split->sides[false].leaves());
  return all;
}

Tensors Cases::conditions() const {
  if (!split)
    return {};
  Tensors all{split->branch.condition()};
  for (const Cases &side : split->sides)
    all.append(side.conditions());
  return all;
}

} // namespace atlas::importer
