//===- FamilyRegistry.cpp - Asks all the kernel families ------------------===//

#include "lib/Kernels/FamilyRegistry.h"

#include "lib/Analysis/Indexing.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas {

const FamilyRegistry &FamilyRegistry::of(Operation *op) {
  return static_cast<const FamilyRegistry &>(
      ScheduleVerifier::of(op->getContext()));
}

void FamilyRegistry::add(std::unique_ptr<KernelFamily> family) {
  families.push_back(std::move(family));
}

const KernelFamily *FamilyRegistry::lookup(StringRef name) const {
  for (const auto &family : families)
    if (family->name() == name)
      return family.get();
  return nullptr;
}

/// None unless all the stages have a role, and else the greatest of them.
static MergeRole roleOf(const KernelFamily &family, ArrayRef<Stage> stages,
                        const Device &device) {
  MergeRole greatest = MergeRole::None;
  for (Stage stage : stages) {
    MergeRole role = family.isForCpu() == device.isCpu()
                         ? family.mergeRole(stage, device)
                         : MergeRole::None;
    if (role == MergeRole::None)
      return role;
    greatest = std::max(greatest, role);
  }
  return greatest;
}

/// None if the family isn't one to ask.
static std::optional<Match> ask(const KernelFamily &family,
                                const StageGraph &graph, const Device &device) {
  if (family.isForCpu() != device.isCpu() ||
      (graph.fusion().hasStageOps() &&
       roleOf(family, graph.stages(), device) != MergeRole::Leader))
    return std::nullopt;
  Match match = family.match(graph, device);
  if (match && match.problem().scope > graph.scope().value_or(Scope::Cluster))
    return Refusal{"needs a wider scope for the stages' results"};
  return match;
}

Candidates FamilyRegistry::rank(FusionOp fusion, const Device &device,
                                size_t limit) const {
  StageGraph graph(fusion);
  Candidates all;
  for (const auto &family : families)
    if (std::optional<Match> match = ask(*family, graph, device);
        match && *match)
      all.append(family->rank(match->problem(), limit));
  // A fallback's estimate is too rough to compete, so those come last.
  auto key = [](const Candidate &candidate) {
    return std::pair(!candidate.caveat.empty(), candidate.estimate.seconds);
  };
  llvm::stable_sort(all, [&](const Candidate &a, const Candidate &b) {
    return key(a) < key(b);
  });
  all.truncate(std::min(limit, all.size()));
  return all;
}

Candidates FamilyRegistry::select(FusionOp fusion, const Device &device,
                                  ArrayRef<ScheduleAttr> schedules) const {
  StageGraph graph(fusion);
  Candidates all;
  for (const auto &family : families) {
    auto own = llvm::filter_to_vector(schedules, [&](ScheduleAttr schedule) {
      return schedule.getFamily() == family->name();
    });
    if (own.empty())
      continue;
    if (std::optional<Match> match = ask(*family, graph, device);
        match && *match)
      all.append(family->rankAmong(match->problem(), own));
  }
  return all;
}

std::optional<Candidate> FamilyRegistry::fastest(FusionOp fusion,
                                                 const Device &device) const {
  Candidates best = rank(fusion, device, 1);
  return best.empty() ? std::nullopt : std::optional(best.front());
}

std::string FamilyRegistry::explainRefusal(FusionOp fusion,
                                           const Device &device) const {
  StageGraph graph(fusion);
  SmallVector<std::string> reasons;
  for (const auto &family : families)
    if (std::optional<Match> match = ask(*family, graph, device))
      reasons.push_back(
          (family->name() + " " +
           (*match ? "finds nothing that fits the device" : match->reason()))
              .str());
  return reasons.empty() ? noFamilyMerges.str() : llvm::join(reasons, "; ");
}

bool isStrided(OpOperand &operand) {
  Index index = identityIndex(shapeOf(operand.get()));
  Expr offset = resolveViews(operand.get(), index).offset();
  auto hasStride = [&](const Expr &axis) {
    return offset.strideOf(axis).has_value();
  };
  auto isDense = [&](const Expr &axis) {
    return axis.isConstant() || offset.strideOf(axis) == Expr(1);
  };
  size_t readable = isa<MatmulOp>(operand.getOwner()) ? 2 : 1;
  return llvm::all_of(index, hasStride) &&
         llvm::any_of(ArrayRef(index).take_back(readable), isDense);
}

OperandAccess FamilyRegistry::access(OpOperand &operand,
                                     const Device &device) const {
  std::optional<OperandAccess> best;
  for (const auto &family : families)
    if (family->isForCpu() == device.isCpu())
      best = std::max(best, family->access(operand, device));
  if (best)
    return *best;
  return isStrided(operand) ? OperandAccess::InPlace : OperandAccess::DenseCopy;
}

Mergers FamilyRegistry::mergers(FusionOp fusion, const Device &device) const {
  SmallVector<Stage, 2> stages = stagesOf(fusion);
  Mergers mergers;
  for (const auto &family : families) {
    MergeRole role = roleOf(*family, stages, device);
    mergers.admitted.push_back(role != MergeRole::None);
    mergers.led.push_back(role == MergeRole::Leader);
  }
  return mergers;
}

std::string FamilyRegistry::findFault(ScheduleAttr schedule) const {
  const KernelFamily *family = lookup(schedule.getFamily());
  if (!family) {
    auto names = llvm::map_range(
        families, [](const auto &known) { return known->name(); });
    return ("there is no kernel family '" + schedule.getFamily() +
            "'; there are " + llvm::join(names, ", "))
        .str();
  }
  SmallVector<StringRef> fields = family->scheduleFields();
  for (NamedAttribute entry : schedule.getParameters())
    if (!llvm::is_contained(fields, entry.getName().strref()))
      return ("the family '" + family->name() + "' has no field '" +
              entry.getName().strref() + "'; it has " +
              (fields.empty() ? "none" : llvm::join(fields, ", ")))
          .str();
  return "";
}

} // namespace atlas
