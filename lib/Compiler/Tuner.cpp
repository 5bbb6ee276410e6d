//===- Tuner.cpp - Picks schedules by timing them -------------------------===//

#include "lib/Compiler/Tuner.h"

#include "lib/Analysis/StructuralEquality.h"
#include "lib/Compiler/TestBench.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "runtime/support/System.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {
namespace {

struct Contender : Candidate {
  CudaKernel kernel;
  CudaBinary binary;
};

/// The fusions that share a fingerprint, and so a schedule.
struct Kind {
  SmallVector<FusionOp> fusions;
  /// Best first, by the family's estimate.
  Candidates untried;
  Contender chosen;
  /// Whether one has won, and whether time ran out for one that was compiled.
  bool improved = false, cutShort = false;
};

class Tuner {
public:
  Tuner(func::FuncOp function, const Device &target,
        const TuningOptions &options, Progress &progress)
      : function(function), target(target), options(options),
        progress(progress), deadline(progress.seconds() + options.seconds) {}

  LogicalResult run(TuningFile &file);

private:
  /// Pairs of a kind's number and a candidate for it.
  using Batch = std::vector<std::pair<size_t, Contender>>;

  void findKinds(const TuningFile &file);
  Batch nextBatch();
  LogicalResult compile(Batch &batch);
  FailureOr<Variant> assemble();
  LogicalResult attempt(Kind &kind, Contender candidate);
  bool isFaster(runtime::Context &challenger, double &ratio);

  func::FuncOp function;
  const Device &target;
  const TuningOptions &options;
  Progress &progress;
  double deadline, tolerance = 1e-4;
  std::vector<Kind> kinds;
  SmallVector<unsigned> kindOfLaunch;
  std::optional<TestBench> bench;
  std::optional<runtime::Context> champion;
};

} // namespace

void Tuner::findKinds(const TuningFile &file) {
  constexpr size_t maxCandidates = 24;
  llvm::StringMap<unsigned> numbers;
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    auto [entry, isNew] =
        numbers.try_emplace(fingerprint(fusion), kinds.size());
    kindOfLaunch.push_back(entry->second);
    Kind &kind = isNew ? kinds.emplace_back() : kinds[entry->second];
    kind.fusions.push_back(fusion);
    if (!isNew)
      continue;
    ScheduleAttr schedule = fusion.getScheduleAttr();
    bool isTuned = file.lookup(target, fusion) == formatSchedule(schedule);
    for (Candidate &other : FamilyRegistry::of(fusion).rank(fusion, target)) {
      // A contraction's plain loop is there to be correct, and could take
      // minutes.
      bool isFallback = fusion.getAnchor() &&
                        other.schedule.getFamily() == "loop" &&
                        schedule.getFamily() != "loop";
      if (other.schedule == schedule)
        kind.chosen = {other};
      else if (!isTuned && !isFallback && kind.untried.size() < maxCandidates)
        kind.untried.push_back(other);
    }
  }
}

/// Takes candidates from each kind in turn, enough to keep every core
/// compiling.
Tuner::Batch Tuner::nextBatch() {
  size_t wanted = size_t(2) * rt::availableProcessors();
  Batch batch;
  for (size_t before = -1; batch.size() < wanted && batch.size() != before;) {
    before = batch.size();
    for (auto [number, kind] : llvm::enumerate(kinds))
      if (!kind.untried.empty()) {
        batch.push_back({number, {kind.untried.front()}});
        kind.untried.erase(kind.untried.begin());
      }
  }
  return batch;
}

LogicalResult Tuner::compile(Batch &batch) {
  Variant all{&target, nullptr};
  for (auto &[number, candidate] : batch) {
    FusionOp fusion = kinds[number].fusions.front();
    candidate.applyTo(fusion);
    all.launches.push_back(fusion);
    all.kernelOfLaunch.push_back(all.cuda.size());
    all.cuda.push_back(emitCudaKernel(fusion, kernelName(fusion, number),
                                      target,
                                      /*checked=*/false));
  }
  if (failed(compileCuda(all, target.architecture, progress)))
    return failure();
  for (auto [entry, kernel, binary] :
       llvm::zip_equal(batch, all.cuda, all.binaries)) {
    entry.second.kernel = std::move(kernel);
    entry.second.binary = std::move(binary);
  }
  return success();
}

/// Gives the function the chosen schedules, and returns a copy with their code.
FailureOr<Variant> Tuner::assemble() {
  for (Kind &kind : kinds)
    for (FusionOp fusion : kind.fusions)
      kind.chosen.applyTo(fusion);
  auto passes = PassManager::on<func::FuncOp>(function.getContext());
  passes.enableVerifier(false);
  passes.addPass(createPlanPass());
  if (failed(passes.run(function)))
    return failure();
  Variant variant{&target, function.clone()};
  variant.launches = llvm::to_vector(variant.function->getOps<FusionOp>());
  variant.kernelOfLaunch = kindOfLaunch;
  for (const Kind &kind : kinds) {
    variant.cuda.push_back(kind.chosen.kernel);
    variant.binaries.push_back(kind.chosen.binary);
  }
  return variant;
}

/// A run-off in alternating rounds, so that a drifting clock favours neither.
/// It ends as soon as the challenger has lost two.
bool Tuner::isFaster(runtime::Context &challenger, double &ratio) {
  constexpr size_t rounds = 7, maxLost = 1;
  constexpr double margin = 0.9995;
  SmallVector<double> ratios;
  size_t lost = 0;
  while (ratios.size() < rounds && lost <= maxLost) {
    bool goesFirst = ratios.size() % 2 == 0;
    double first = bench->time(goesFirst ? challenger : *champion);
    double second = bench->time(goesFirst ? *champion : challenger);
    ratios.push_back(goesFirst ? first / second : second / first);
    lost += ratios.back() < margin ? 0 : 1;
  }
  llvm::sort(ratios);
  ratio = ratios[ratios.size() / 2];
  return lost <= maxLost;
}

/// Nothing, if the card refuses the variant, as a MIG slice may large clusters.
static std::optional<runtime::Context> loadIfItFits(const TestBench &bench,
                                                    const Variant &variant) {
  try {
    return bench.load(variant);
  } catch (const runtime::Error &error) {
    if (error.code() != ATLAS_UNAVAILABLE)
      throw;
    return std::nullopt;
  }
}

LogicalResult Tuner::attempt(Kind &kind, Contender candidate) {
  // Shared memory and occupancy are the family's to check; these only ptxas
  // knows.
  if (candidate.binary.spillBytes > kind.chosen.binary.spillBytes ||
      candidate.binary.serialized)
    return success();
  std::swap(kind.chosen, candidate);
  FailureOr<Variant> variant = assemble();
  if (failed(variant))
    return failure();
  std::optional<runtime::Context> challenger = loadIfItFits(*bench, *variant);
  if (!challenger) {
    std::swap(kind.chosen, candidate);
    return success();
  }

  Location location = kind.fusions.front().getLoc();
  std::string what =
      kind.chosen.kernel.name + " " + formatSchedule(kind.chosen.schedule);
  double ratio = HUGE_VAL, error = bench->error(*challenger);
  if (error > tolerance)
    emitWarning(location,
                llvm::formatv("{0} is not used: it changes the outputs by "
                              "{1:e1}, relatively",
                              what, error)
                    .str());
  bool wins = error <= tolerance && isFaster(*challenger, ratio);
  if (options.remarks && error <= tolerance)
    emitRemark(location, llvm::formatv("{0}: {1:f4} of the best time so far{2}",
                                       what, ratio, wins ? ", kept" : "")
                             .str());
  kind.improved |= wins;
  if (wins)
    champion = std::move(challenger);
  else
    std::swap(kind.chosen, candidate);
  return success();
}

LogicalResult Tuner::run(TuningFile &file) {
  findKinds(file);
  if (llvm::all_of(kinds,
                   [](const Kind &kind) { return kind.untried.empty(); }))
    return success();

  Batch batch;
  for (auto [number, kind] : llvm::enumerate(kinds))
    batch.emplace_back(number, kind.chosen);
  if (failed(compile(batch)))
    return failure();
  for (auto &[number, candidate] : batch)
    kinds[number].chosen = std::move(candidate);
  // Another order of summation moves narrow results by a few roundings.
  function.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (op->hasAttr("tf32") || is16BitFloat(elementTypeOf(operand)))
        tolerance =
            std::max(tolerance, elementTypeOf(operand).isBF16() ? 4e-2 : 5e-3);
  });
  FailureOr<Variant> reference = assemble();
  if (failed(reference))
    return failure();
  bench.emplace(*reference, options.device);
  champion = bench->load(*reference);

  size_t tried = 0;
  auto hasTime = [&] { return progress.seconds() < deadline; };
  while (hasTime() && !(batch = nextBatch()).empty()) {
    if (failed(compile(batch)))
      return failure();
    for (auto &[number, candidate] : batch) {
      progress.report("tuning: timing candidate " + Twine(++tried));
      if (!hasTime())
        kinds[number].cutShort = true;
      else if (failed(attempt(kinds[number], std::move(candidate))))
        return failure();
    }
  }
  if (failed(assemble()))
    return failure();
  // A default that was not tested to the end is left for a later run.
  for (Kind &kind : kinds)
    if (kind.improved || (kind.untried.empty() && !kind.cutShort))
      file.record(target, kind.fusions.front());
  return success();
}

LogicalResult tune(func::FuncOp function, const Device &target,
                   TuningFile &file, const TuningOptions &options,
                   Progress &progress) {
  try {
    return Tuner(function, target, options, progress).run(file);
  } catch (const runtime::Error &error) {
    return emitError(UnknownLoc::get(function.getContext()), "cannot tune for ")
           << target.target << ": " << error.what();
  }
}

} // namespace atlas
