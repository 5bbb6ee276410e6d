//===- Tuner.cpp - Picks schedules by timing them -------------------------===//

#include "lib/Compiler/Tuner.h"

#include "lib/Analysis/StructuralEquality.h"
#include "lib/Compiler/CudaCompiler.h"
#include "lib/Compiler/Emission.h"
#include "lib/Compiler/GpuTurn.h"
#include "lib/Compiler/Measurement.h"
#include "lib/Compiler/TestBench.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Kernels/TuningKey.h"
#include "lib/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "runtime/support/System.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

#include <absl/time/clock.h>

using namespace mlir;

namespace atlas {
namespace {

struct CompiledCandidate : Candidate {
  CudaKernel kernel;
  CudaBinary binary;
};

/// Structurally equal fusions, which share a kernel and so a schedule.
struct Kind {
  SmallVector<FusionOp> fusions;
  /// In the order to try them.
  Candidates untried;
  /// The fastest so far.
  CompiledCandidate incumbent;
  /// Whether any has beaten the default, and whether time ran out for one that
  /// had already left `untried`.
  bool improved = false, cutShort = false;
  /// Whether the file gets its result. Not so if the file already has one, or
  /// if an earlier kind has the same tuning key, and so speaks for both.
  bool isOpen = false;
  /// For the log: what the incumbent's launches add to a run, once measured.
  std::optional<double> ownSeconds;
};

/// The outcome of timing the model with a candidate and with the incumbent.
struct Race {
  double candidateSeconds, incumbentSeconds;
  bool won;
};

class Tuner {
public:
  Tuner(func::FuncOp function, const Device &target, TuningFile &file,
        const TuningOptions &options, const Progress &progress)
      : function(function), target(target), file(file), options(options),
        progress(progress), deadline(absl::Now() + options.budget) {}

  LogicalResult run();

private:
  /// Pairs of a kind's number and a candidate for it.
  using Batch = std::vector<std::pair<size_t, CompiledCandidate>>;

  bool takeEntry(Kind &kind, ArrayRef<Candidate> ranked) const;
  void findKinds();
  LogicalResult search();
  Batch nextBatch();
  LogicalResult compile(Batch &batch);
  FailureOr<Variant> assemble();
  FailureOr<std::optional<runtime::Context>>
  loadWith(Kind &kind, CompiledCandidate &candidate);
  Race race(runtime::Context &challenger);
  LogicalResult logDefault(size_t number);
  void log(Kind &kind, const Candidate &candidate, const Race &outcome);
  LogicalResult attempt(size_t number, CompiledCandidate candidate);

  func::FuncOp function;
  const Device &target;
  TuningFile &file;
  const TuningOptions &options;
  const Progress &progress;
  absl::Time deadline;
  /// The relative change in the outputs that a candidate may make.
  double tolerance = 1e-4;
  std::vector<Kind> kinds;
  SmallVector<unsigned> kindOfLaunch;
  std::optional<TestBench> bench;
  /// The model with every incumbent.
  std::optional<runtime::Context> best;
};

} // namespace

/// The candidates that are worth timing: the best few of each family, since
/// estimates err most between families, and then the best of the rest.
static Candidates shortlist(Candidates ranked) {
  constexpr size_t minPerFamily = 4, maxCandidates = 24;
  constexpr double maxSlowdown = 4;
  double limit = maxSlowdown * ranked.front().estimate.seconds;
  Candidates leaders, rest;
  DenseMap<const KernelFamily *, size_t> counts;
  for (Candidate &candidate : ranked)
    // A caveat marks a last resort, which could run for minutes.
    if (candidate.estimate.seconds <= limit &&
        (candidate.caveat.empty() || &candidate == &ranked.front()))
      (counts[candidate.family]++ < minPerFamily ? leaders : rest)
          .push_back(candidate);
  size_t room = maxCandidates - std::min(maxCandidates, leaders.size());
  llvm::append_range(leaders, ArrayRef(rest).take_front(room));
  return leaders;
}

/// Makes the file's schedule the incumbent, if it has one that is a candidate.
bool Tuner::takeEntry(Kind &kind, ArrayRef<Candidate> ranked) const {
  std::optional<ScheduleAttr> entry = llvm::expectedToOptional(parseSchedule(
      function->getContext(), file.lookupOwn(target, kind.fusions.front())));
  const auto *found = llvm::find_if(ranked, [&](const Candidate &candidate) {
    return entry && matchesSchedule(candidate.schedule, *entry);
  });
  if (found != ranked.end())
    kind.incumbent = {*found};
  return found != ranked.end();
}

void Tuner::findKinds() {
  FusionNumbering numbering;
  llvm::StringSet<> keys;
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    unsigned number = kindOfLaunch.emplace_back(numbering.numberOf(fusion));
    if (number < kinds.size()) {
      kinds[number].fusions.push_back(fusion);
      continue;
    }
    Kind &kind = kinds.emplace_back(Kind{{fusion}});
    file.migrateKey(target, fusion);
    Candidates ranked = FamilyRegistry::of(fusion).rank(fusion, target);
    if (takeEntry(kind, ranked))
      continue;
    auto isCurrent = [&](const Candidate &candidate) {
      return candidate.schedule == fusion.getScheduleAttr();
    };
    kind.incumbent = {*llvm::find_if(ranked, isCurrent)};
    kind.isOpen = keys.insert(tuningKey(fusion)).second;
    if (!kind.isOpen)
      continue;
    kind.untried = shortlist(std::move(ranked));
    llvm::erase_if(kind.untried, isCurrent);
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

/// Gives the function the incumbents' schedules, and returns a copy with code.
FailureOr<Variant> Tuner::assemble() {
  for (Kind &kind : kinds)
    for (FusionOp fusion : kind.fusions)
      kind.incumbent.applyTo(fusion);
  auto passes = PassManager::on<func::FuncOp>(function.getContext());
  passes.enableVerifier(false);
  passes.addPass(createPlanPass());
  if (failed(passes.run(function)))
    return failure();
  Variant variant{&target, function.clone()};
  variant.launches = llvm::to_vector(variant.function->getOps<FusionOp>());
  variant.kernelOfLaunch = kindOfLaunch;
  for (const Kind &kind : kinds) {
    variant.cuda.push_back(kind.incumbent.kernel);
    variant.binaries.push_back(kind.incumbent.binary);
  }
  return variant;
}

/// The model with `candidate` in the incumbent's place. None if the card
/// refuses it, as a MIG slice may refuse large clusters.
FailureOr<std::optional<runtime::Context>>
Tuner::loadWith(Kind &kind, CompiledCandidate &candidate) {
  std::swap(kind.incumbent, candidate);
  FailureOr<Variant> variant = assemble();
  std::swap(kind.incumbent, candidate);
  if (failed(variant))
    return failure();
  try {
    return std::optional(bench->load(*variant));
  } catch (const runtime::Error &error) {
    if (error.code() != ATLAS_UNAVAILABLE)
      throw;
    return std::optional<runtime::Context>();
  }
}

/// Times both models in each round, and alternates which goes first, so that a
/// drifting clock favours neither. It ends once the challenger has lost two
/// rounds, or one by far, and reports the round with the median ratio.
Race Tuner::race(runtime::Context &challenger) {
  constexpr size_t maxRounds = 7, maxLost = 1;
  constexpr double margin = 0.9995, hopeless = 1.05;
  auto ratioOf = [](const Race &round) {
    return round.candidateSeconds / round.incumbentSeconds;
  };
  SmallVector<Race> rounds;
  size_t lost = 0;
  while (rounds.size() < maxRounds && lost <= maxLost) {
    bool goesFirst = rounds.size() % 2 == 0;
    double first = bench->seconds(goesFirst ? challenger : *best);
    double second = bench->seconds(goesFirst ? *best : challenger);
    rounds.push_back(goesFirst ? Race{first, second} : Race{second, first});
    double ratio = ratioOf(rounds.back());
    lost += ratio < margin ? 0 : ratio < hopeless ? 1 : maxLost + 1;
  }
  std::ranges::sort(rounds, {}, ratioOf);
  Race median = rounds[rounds.size() / 2];
  median.won = lost <= maxLost;
  return median;
}

void Tuner::log(Kind &kind, const Candidate &candidate, const Race &outcome) {
  size_t launches = kind.fusions.size();
  double restSeconds = outcome.incumbentSeconds - kind.ownSeconds.value_or(0);
  Measurement{target,
              kind.incumbent.kernel.name,
              launches,
              candidate,
              kind.incumbent,
              outcome.candidateSeconds,
              outcome.incumbentSeconds,
              restSeconds,
              outcome.won}
      .print(*options.log);
  if (outcome.won)
    kind.ownSeconds = outcome.candidateSeconds - restSeconds;
}

/// Finds a kernel's share of a run by timing the model without it.
LogicalResult Tuner::logDefault(size_t number) {
  FailureOr<Variant> variant = assemble();
  if (failed(variant))
    return failure();
  runtime::Context rest = bench->load(*variant, /*skipped=*/number);
  Race outcome = race(rest);
  Kind &kind = kinds[number];
  double whole = outcome.incumbentSeconds;
  kind.ownSeconds = whole - outcome.candidateSeconds;
  log(kind, kind.incumbent, {whole, whole, /*won=*/true});
  return success();
}

LogicalResult Tuner::attempt(size_t number, CompiledCandidate candidate) {
  Kind &kind = kinds[number];
  // The family has checked shared memory and occupancy. Only ptxas knows these.
  if (candidate.binary.spillBytes > kind.incumbent.binary.spillBytes ||
      candidate.binary.serialized)
    return success();
  GpuTurn turn(options.device);
  auto loaded = loadWith(kind, candidate);
  if (failed(loaded))
    return failure();
  std::optional<runtime::Context> &challenger = *loaded;
  if (!challenger)
    return success();

  Location location = kind.fusions.front().getLoc();
  std::string what =
      candidate.kernel.name + " " + formatSchedule(candidate.schedule);
  if (double error = bench->error(*challenger); error > tolerance) {
    emitWarning(location,
                llvm::formatv("{0} is not used: it changes the outputs by "
                              "{1:e1}, relatively",
                              what, error)
                    .str());
    return success();
  }
  if (options.log && !kind.ownSeconds && failed(logDefault(number)))
    return failure();
  Race outcome = race(*challenger);
  if (options.log)
    log(kind, candidate, outcome);
  if (options.remarks)
    emitRemark(
        location,
        llvm::formatv("{0}: {1:f4} of the best time so far{2}", what,
                      outcome.candidateSeconds / outcome.incumbentSeconds,
                      outcome.won ? ", kept" : "")
            .str());
  if (outcome.won) {
    kind.improved = true;
    kind.incumbent = std::move(candidate);
    best = std::move(challenger);
  }
  return success();
}

/// Times candidates until none is left, or no time.
LogicalResult Tuner::search() {
  Batch batch;
  for (auto [number, kind] : llvm::enumerate(kinds))
    batch.emplace_back(number, kind.incumbent);
  if (failed(compile(batch)))
    return failure();
  for (auto &[number, candidate] : batch)
    kinds[number].incumbent = std::move(candidate);
  // Another order of summation moves 16-bit results by a few roundings.
  function.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (op->hasAttr("tf32") || is16BitFloat(elementTypeOf(operand)))
        tolerance =
            std::max(tolerance, elementTypeOf(operand).isBF16() ? 4e-2 : 5e-3);
  });
  FailureOr<Variant> reference = assemble();
  if (failed(reference))
    return failure();
  {
    GpuTurn turn(options.device);
    bench.emplace(*reference, options.device);
    best = bench->load(*reference);
  }

  size_t tried = 0;
  auto hasTime = [&] { return absl::Now() < deadline; };
  while (hasTime() && !(batch = nextBatch()).empty()) {
    if (failed(compile(batch)))
      return failure();
    for (auto &[number, candidate] : batch) {
      progress("tuning: timing candidate " + Twine(++tried));
      if (!hasTime())
        kinds[number].cutShort = true;
      else if (failed(attempt(number, std::move(candidate))))
        return failure();
    }
  }
  GpuTurn turn(options.device);
  best.reset();
  bench.reset();
  return success();
}

LogicalResult Tuner::run() {
  findKinds();
  auto isExhausted = [](const Kind &kind) { return kind.untried.empty(); };
  if (!llvm::all_of(kinds, isExhausted) && failed(search()))
    return failure();
  // A default that was not tested to the end is left for a later run.
  for (Kind &kind : kinds) {
    FusionOp fusion = kind.fusions.front();
    if (!kind.isOpen)
      takeEntry(kind, FamilyRegistry::of(fusion).rank(fusion, target));
    else if (kind.improved || (isExhausted(kind) && !kind.cutShort))
      file.record(target, fusion, kind.incumbent.schedule);
  }
  return assemble();
}

LogicalResult tune(func::FuncOp function, const Device &target,
                   TuningFile &file, const TuningOptions &options,
                   const Progress &progress) {
  if (!TestBench::canRun(function)) {
    InFlightDiagnostic warning = emitWarning(
        function.getLoc(),
        "not tuned: the hints are sizes that the model does not take");
    warning.attachNote() << "give others, as in --dim h=1:@224";
    return success();
  }
  try {
    return Tuner(function, target, file, options, progress).run();
  } catch (const runtime::Error &error) {
    return emitError(UnknownLoc::get(function.getContext()), "cannot tune for ")
           << target.target << ": " << error.what();
  }
}

} // namespace atlas
