//===- Loops.cpp - The ways to build a loop of the model's ----------------===//

#include "lib/Import/Loops.h"

#include "lib/Frontend/Agreement.h"
#include "lib/Import/NodeRefusal.h"
#include "lib/Import/SequenceFlow.h"
#include "llvm/Support/SaveAndRestore.h"

using llvm::ArrayRef;

namespace atlas::importer {

static Cases build(const Loop &loop, int peelsLeft);

static bool isKnownTrue(const Tensor &condition) {
  return condition.knownSizes() == Shape{1};
}

/// Runs `action` for one of the copies of a body, which draw different random
/// numbers.
template <typename Action>
static auto inCopy(Graph &graph, int64_t copy, Action action) {
  Integers &copies = OnnxState::of(graph).bodyCopies;
  llvm::SaveAndRestore outer(copies);
  copies.push_back(copy);
  return action();
}

static Loop::Step iterate(const Loop &loop, const Tensor &iteration,
                          const Tensors &variables) {
  Loop::Step step = loop.body(iteration, variables);
  for (auto [before, after] : llvm::zip_equal(variables, step.variables))
    require(before.element() == after.element(),
            "its body changes the type of a variable");
  require(llvm::none_of(step.slices, Sequence::isToken),
          "its body gives a sequence in place of a tensor");
  return step;
}

/// The slices so far, and a stack or a sequence of later ones, as one of those.
static Tensor collect(ArrayRef<Tensor> slices, std::optional<Tensor> later) {
  Sequence all(slices.front().graph(), slices.front().element());
  for (const Tensor &slice : slices)
    all.append(slice);
  if (std::optional<Sequence> rest =
          later ? Sequence::of(*later) : std::nullopt)
    all = Sequence(
        all.pack().inserted(later->graph().size(all.length()), rest->pack()));
  else if (later)
    all.extend(*later);
  return all.isUniform() ? all.stacked() : all.token();
}

//===----------------------------------------------------------------------===//
// Unrolling
//===----------------------------------------------------------------------===//

bool Loop::isShort() const {
  constexpr int64_t maxUnrolled = 64;
  int64_t count = trips.value_or(0).asConstant().value_or(0);
  return count >= 1 && count <= maxUnrolled && isKnownTrue(condition);
}

Tensors unrollLoop(const Loop &loop) {
  Graph &graph = loop.condition.graph();
  Tensors results = loop.initial;
  std::vector<Tensors> slices;
  for (int64_t done = 0, trips = loop.trips->constantTerm();;) {
    Loop::Step step = inCopy(
        graph, done, [&] { return iterate(loop, graph.size(done), results); });
    results = step.variables;
    slices.resize(step.slices.size());
    for (auto [list, slice] : llvm::zip_equal(slices, step.slices))
      list.push_back(slice);
    if (++done == trips ||
        step.condition.asReals("the condition of an unrolled loop")[0] == 0)
      break;
  }
  for (const Tensors &list : slices)
    results.push_back(collect(list, std::nullopt));
  return results;
}

/// None if the loop is not short, or is refused when unrolled.
static std::optional<Tensors> tryUnrolling(const Loop &loop) {
  if (!loop.isShort())
    return std::nullopt;
  // Ops that may be thrown away go into a branch, which is then kept or not.
  BranchBuilder attempt(loop.condition);
  attempt.enter(true);
  try {
    Tensors results = unrollLoop(loop);
    attempt.keepOnly(true);
    return results;
  } catch (const Refusal &) {
    attempt.leave();
    return std::nullopt;
  }
}

//===----------------------------------------------------------------------===//
// Peeling
//===----------------------------------------------------------------------===//

/// The body's slices are like `models`.
static Cases peel(const Loop &loop, const Tensors &models, int peelsLeft) {
  Graph &graph = loop.condition.graph();
  auto later = [&](const Tensor &iteration, const Tensors &variables) {
    return loop.body(iteration + 1, variables);
  };
  auto run = [&] {
    Loop::Step first = inCopy(
        graph, 0, [&] { return iterate(loop, graph.size(0), loop.initial); });
    Loop rest{loop.trips ? std::optional(max(*loop.trips - 1, 0)) : loop.trips,
              first.condition,
              first.variables,
              later,
              loop.needs,
              loop.needsLikeSlices};
    return inCopy(graph, 1, [&] { return build(rest, peelsLeft); })
        .then([&](Tensors results) {
          for (auto [stack, slice] :
               llvm::zip_equal(llvm::drop_begin(results, loop.initial.size()),
                               first.slices))
            stack = collect(slice, stack);
          return Cases(results);
        });
  };
  auto skip = [&] {
    Tensors results = loop.initial;
    for (const Tensor &slice : models) {
      Shape shape{0};
      for (const Expr &extent : slice.shape())
        shape.push_back(comesFromData(extent) ? 0 : extent);
      results.push_back(graph.scalar(slice.element(), 0).broadcastTo(shape));
    }
    return Cases(results);
  };

  Tensor starts = loop.condition;
  if (loop.trips)
    starts = starts & (graph.size(*loop.trips) > 0);
  return Cases::branch(starts,
                       [&](bool runs) { return runs ? run() : skip(); });
}

//===----------------------------------------------------------------------===//
// Loops that stay loops
//===----------------------------------------------------------------------===//

/// Whether a variable of an `atlas.loop` can hold both.
static bool areOfOneKind(const Tensor &a, const Tensor &b) {
  std::optional<Sequence> x = Sequence::of(a), y = Sequence::of(b);
  return x && y ? x->form == y->form : !x && !y && a.rank() == b.rank();
}

/// The same loop, which appends its slices, like `models`, to sequences.
static Cases buildCollecting(const Loop &loop, const Tensors &models,
                             int peelsLeft) {
  size_t count = loop.initial.size();
  auto body = [&](const Tensor &iteration, const Tensors &variables) {
    Loop::Step step = iterate(loop, iteration,
                              Tensors(ArrayRef(variables).take_front(count)));
    for (auto [list, slice] :
         llvm::zip_equal(llvm::drop_begin(variables, count),
                         std::exchange(step.slices, {}))) {
      Sequence longer = *Sequence::of(list);
      longer.append(slice);
      step.variables.push_back(longer.token());
    }
    return step;
  };
  Loop collecting = loop;
  collecting.body = body;
  for (const Tensor &model : models)
    collecting.initial.push_back(
        Sequence(model.graph(), model.element()).token());
  return build(collecting, peelsLeft);
}

namespace {
/// Builds a loop as a loop, or finds what stands in the way.
class Roller {
public:
  explicit Roller(const Loop &loop) : loop(loop), variables(loop.initial) {}

  enum class Outcome : uint8_t {
    Built,
    /// A sequence is carried in another way now. Try again.
    Repacked,
    /// Some slices vary in shape.
    RaggedSlices,
    /// The body cannot take what its first iteration gives.
    NeedsPeeling
  };
  Outcome attempt();

  /// The results once it is built, and until then the body's slices.
  Tensors tensors;
  /// Why the body can't, if it was refused.
  std::exception_ptr refusal;

private:
  Outcome importBody(LoopBuilder &builder);

  const Loop &loop;
  LoopVariables variables;
  /// Whether the body has been imported for its first values.
  bool hasStarted = false;
};
} // namespace

auto Roller::importBody(LoopBuilder &builder) -> Outcome {
  while (true) {
    Loop::Step step = iterate(loop, builder.iteration(),
                              variables.arguments(builder.variables()));
    hasStarted = true;
    tensors = step.slices;
    if (!llvm::equal(loop.initial, step.variables, areOfOneKind))
      return Outcome::NeedsPeeling;
    if (!variables.canHold(step.variables, builder))
      return Outcome::Repacked;
    auto varies = [&](const Expr &size) { return builder.varies(size); };
    for (const Tensor &slice : step.slices)
      if (llvm::any_of(slice.shape(), varies))
        return Outcome::RaggedSlices;

    std::optional<LoopBuilder::Condition> condition;
    if (!isKnownTrue(loop.condition) || !isKnownTrue(step.condition))
      condition = {loop.condition, step.condition};
    Tensors yielded = variables.toYield(step.variables);
    yielded.append(step.slices);
    if (std::optional<Tensors> results = builder.finish(yielded, condition)) {
      ArrayRef<Tensor> rest = *results;
      tensors = variables.lastValues(rest, step.variables);
      llvm::append_range(tensors, rest);
      return Outcome::Built;
    }
  }
}

auto Roller::attempt() -> Outcome {
  LoopBuilder builder(loop.condition.graph(), loop.trips, variables.tensors());
  try {
    Outcome outcome = importBody(builder);
    if (outcome == Outcome::NeedsPeeling || outcome == Outcome::RaggedSlices)
      builder.abandon();
    return outcome;
  } catch (const ConcealedRead &read) {
    builder.abandon();
    if (!variables.reveal(read))
      throw;
    return Outcome::Repacked;
  } catch (const NodeRefusal &) {
    if (!hasStarted)
      throw;
    builder.abandon();
    refusal = std::current_exception();
    return Outcome::NeedsPeeling;
  }
}

static Cases build(const Loop &loop, int peelsLeft) {
  using enum Roller::Outcome;
  Roller roller(loop);
  Roller::Outcome outcome = roller.attempt();
  // Chunks of a tensor that are stacked must all be whole.
  if (OnnxState &state = OnnxState::of(loop.condition.graph());
      outcome == RaggedSlices && loop.needsLikeSlices && state.hasWindows &&
      !state.assumesWindowsFit) {
    llvm::SaveAndRestore fitting(state.assumesWindowsFit, true);
    if (Roller whole(loop); whole.attempt() == Built)
      return whole.tensors;
  }
  if (outcome != Built)
    if (std::optional<Tensors> results = tryUnrolling(loop))
      return *results;
  while (outcome == Repacked)
    outcome = roller.attempt();
  if (outcome == Built)
    return roller.tensors;
  if (outcome == RaggedSlices)
    return buildCollecting(loop, roller.tensors, peelsLeft);
  if (peelsLeft > 0)
    return peel(loop, roller.tensors, peelsLeft - 1);
  if (roller.refusal)
    std::rethrow_exception(roller.refusal);
  throw Refusal{.message = "its body keeps changing the rank of a variable",
                .notes = {"such a loop is unrolled if it has at most 64 "
                          "iterations, and they are known at compile time"},
                .needs = loop.needs};
}

Cases buildLoop(const Loop &loop) {
  // The second lets a variable take its rank from another that is peeled.
  constexpr int maxPeels = 2;
  return build(loop, maxPeels);
}

} // namespace atlas::importer
