//===- SharedSchedules.cpp - Spares the kernels that gain little ----------===//

#include "lib/Compiler/SharedSchedules.h"

#include "lib/Compiler/KernelSet.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

/// As fractions of a plan's estimate: what it may lose in all, and for each
/// kernel that is spared.
constexpr double maxLoss = 0.03, maxLossPerKernel = 0.005;

namespace {

/// Equal fusions of one size class, which change their kernel together.
struct Use {
  size_t plan;
  SmallVector<FusionOp> fusions;
  /// The kernel that tiling gave them.
  unsigned own;
  /// The kernels that they can launch, their own among them.
  llvm::SmallMapVector<unsigned, Candidate, 2> options;

  double secondsWith(unsigned kernel) const {
    return double(fusions.size()) *
           options.find(kernel)->second.estimate.seconds;
  }
};

/// For each plan, the estimate that it may reach. None leaves the plan out.
using Budgets = std::vector<std::optional<double>>;

/// A kernel for each Use, and how many differ.
struct Selection {
  std::vector<unsigned> kernelOfUse;
  size_t kernels = 0;
};

/// The kernels of some size classes, and which of them each fusion can take.
class KernelChoices {
public:
  /// `plans` go from the largest down.
  KernelChoices(const Variant &variant, ArrayRef<func::FuncOp> plans);

  /// With the schedules that tiling chose.
  double secondsOf(size_t plan) const { return seconds[plan]; }
  Selection select(const Budgets &budgets) const;
  /// Returns the plans that changed.
  llvm::SetVector<Operation *> apply(const Selection &selection) const;

private:
  class Pruner;
  void findOptions(Use &use, ArrayRef<unsigned> alike, const Device &device);

  KernelSet kernels;
  /// Those of the last plan come first, and are always compiled.
  size_t fixedKernels;
  std::vector<Use> uses;
  std::vector<double> seconds;
};

/// Gives up kernels one by one, within the budgets.
class KernelChoices::Pruner {
public:
  Pruner(const KernelChoices &choices, const Budgets &budgets);
  Selection run();

private:
  /// What giving up a kernel takes.
  struct Removal {
    /// For each of its users, the best of the other kernels.
    SmallVector<unsigned> heirs;
    std::map<size_t, double> addedSeconds;
    /// The sum of those, each as a fraction of its plan.
    double loss = 0;
  };
  bool isCompiled(unsigned kernel) const {
    return kernel < choices.fixedKernels || !users[kernel].empty();
  }
  std::optional<Removal> removalOf(unsigned kernel) const;
  void removeIfCheap(unsigned kernel);

  const KernelChoices &choices;
  const Budgets &budgets;
  std::vector<double> seconds;
  std::vector<SmallVector<size_t>> users;
  std::vector<unsigned> kernelOfUse;
};

} // namespace

KernelChoices::KernelChoices(const Variant &variant,
                             ArrayRef<func::FuncOp> plans)
    : kernels(variant), seconds(plans.size()) {
  kernels.add(variant.function.get());
  fixedKernels = kernels.fusions().size();
  FusionNumbering numbering;
  for (auto [plan, function] : llvm::enumerate(plans)) {
    DenseMap<unsigned, size_t> useOfKind;
    for (auto [fusion, kernel] :
         llvm::zip_equal(launchesOf(function), kernels.add(function))) {
      auto [entry, isNew] =
          useOfKind.try_emplace(numbering.numberOf(fusion), uses.size());
      if (isNew)
        uses.push_back({plan, {}, kernel, {}});
      uses[entry->second].fusions.push_back(fusion);
    }
  }
  std::map<KernelSet::Code, SmallVector<unsigned>> byCode;
  for (auto [kernel, source] : llvm::enumerate(kernels.fusions()))
    byCode[kernels.codeOf(source)].push_back(kernel);
  for (Use &use : uses) {
    findOptions(use, byCode.at(kernels.codeOf(use.fusions.front())),
                *variant.target);
    seconds[use.plan] += use.secondsWith(use.own);
  }
}

void KernelChoices::findOptions(Use &use, ArrayRef<unsigned> alike,
                                const Device &device) {
  FusionOp fusion = use.fusions.front();
  SmallVector<unsigned> serving;
  SmallVector<ScheduleAttr> schedules;
  for (unsigned kernel : alike)
    if (FusionOp source = kernels.fusions()[kernel];
        kernels.covers(source, fusion)) {
      serving.push_back(kernel);
      schedules.push_back(source.getScheduleAttr());
    }
  for (const Candidate &candidate :
       FamilyRegistry::of(fusion).select(fusion, device, schedules))
    for (unsigned kernel : serving)
      if (FusionOp source = kernels.fusions()[kernel];
          candidate.isAppliedTo(source) &&
          (kernel == use.own || candidate.caveat.empty()))
        use.options.insert({kernel, candidate});
  // A family may not list the schedule once it has packed the constants.
  if (!use.options.contains(use.own)) {
    use.options.clear();
    use.options.insert({use.own, Candidate{}});
  }
}

KernelChoices::Pruner::Pruner(const KernelChoices &choices,
                              const Budgets &budgets)
    : choices(choices), budgets(budgets), seconds(choices.seconds),
      users(choices.kernels.fusions().size()) {
  for (auto [number, use] : llvm::enumerate(choices.uses)) {
    kernelOfUse.push_back(use.own);
    if (budgets[use.plan])
      users[use.own].push_back(number);
  }
}

std::optional<KernelChoices::Pruner::Removal>
KernelChoices::Pruner::removalOf(unsigned kernel) const {
  Removal removal;
  for (size_t user : users[kernel]) {
    const Use &use = choices.uses[user];
    std::optional<unsigned> best;
    for (unsigned other : llvm::make_first_range(use.options))
      if (other != kernel && isCompiled(other) &&
          (!best || use.secondsWith(other) < use.secondsWith(*best)))
        best = other;
    if (!best)
      return std::nullopt;
    double added = use.secondsWith(*best) - use.secondsWith(kernel);
    removal.heirs.push_back(*best);
    removal.addedSeconds[use.plan] += added;
    if (added > 0)
      removal.loss += added / choices.seconds[use.plan];
  }
  return removal;
}

void KernelChoices::Pruner::removeIfCheap(unsigned kernel) {
  std::optional<Removal> removal = removalOf(kernel);
  if (!removal || removal->loss > maxLossPerKernel)
    return;
  for (auto [plan, added] : removal->addedSeconds)
    if (seconds[plan] + added > budgets[plan])
      return;
  for (auto [plan, added] : removal->addedSeconds)
    seconds[plan] += added;
  for (auto [user, heir] : llvm::zip_equal(users[kernel], removal->heirs)) {
    kernelOfUse[user] = heir;
    users[heir].push_back(user);
  }
  users[kernel].clear();
}

Selection KernelChoices::Pruner::run() {
  auto all = llvm::seq<unsigned>(users.size());
  std::vector<std::pair<double, unsigned>> byLoss;
  for (unsigned kernel : llvm::drop_begin(all, choices.fixedKernels))
    if (std::optional<Removal> removal = removalOf(kernel))
      byLoss.emplace_back(removal->loss, kernel);
  llvm::sort(byLoss);
  for (unsigned kernel : llvm::make_second_range(byLoss))
    removeIfCheap(kernel);
  size_t count =
      llvm::count_if(all, [&](unsigned kernel) { return isCompiled(kernel); });
  return {std::move(kernelOfUse), count};
}

Selection KernelChoices::select(const Budgets &budgets) const {
  return Pruner(*this, budgets).run();
}

llvm::SetVector<Operation *>
KernelChoices::apply(const Selection &selection) const {
  llvm::SetVector<Operation *> changed;
  for (auto [use, kernel] : llvm::zip_equal(uses, selection.kernelOfUse))
    if (kernel != use.own)
      for (FusionOp fusion : use.fusions) {
        use.options.find(kernel)->second.applyTo(fusion);
        changed.insert(fusion->getParentOp());
      }
  return changed;
}

bool takesLongToCompile(const Variant &variant) {
  // A CPU's kernels compile too quickly to be worth any of their speed.
  if (variant.target->isCpu())
    return false;
  constexpr size_t many = 32;
  KernelSet kernels(variant);
  kernels.add(variant.function.get());
  return kernels.fusions().size() >= many;
}

LogicalResult shareSchedules(Variant &variant, Substitutes substitutes) {
  std::vector<SizeClass> &classes = variant.sizeClasses;
  if (classes.empty())
    return success();
  // A substitute stands just before its class.
  SmallVector<func::FuncOp> plans;
  std::vector<size_t> planOf(classes.size());
  for (size_t position : llvm::reverse(llvm::seq(classes.size()))) {
    if (auto found = substitutes.find(position); found != substitutes.end())
      plans.push_back(*found->second.function);
    planOf[position] = plans.size();
    plans.push_back(*classes[position].function);
  }
  KernelChoices choices(variant, plans);
  Budgets budgets(plans.size());
  for (size_t plan : planOf)
    budgets[plan] = (1 + maxLoss) * choices.secondsOf(plan);
  Selection best = choices.select(budgets);

  std::erase_if(substitutes, [&](const auto &entry) {
    size_t plan = planOf[entry.first];
    return choices.secondsOf(plan - 1) > budgets[plan];
  });
  for (size_t position : llvm::make_first_range(substitutes))
    std::swap(budgets[planOf[position] - 1], budgets[planOf[position]]);
  // Estimates miss what a constant extent saves in index arithmetic.
  constexpr size_t minSpared = 8;
  if (Selection other = choices.select(budgets);
      other.kernels + minSpared <= best.kernels) {
    best = std::move(other);
    for (auto &[position, substitute] : substitutes)
      std::swap(classes[position], substitute);
  }

  // A schedule brings its own scratch memory.
  auto passes = PassManager::on<func::FuncOp>(variant.function->getContext());
  passes.enableVerifier(false);
  passes.addPass(createPlanPass());
  passes.addPass(createVerifyPlanPass());
  for (Operation *plan : choices.apply(best))
    if (failed(passes.run(plan)))
      return failure();
  return success();
}

} // namespace atlas
