//===- Narrowing.cpp - What guards imply of the inputs' dimensions --------===//
//
// A dimension loses a set of values once some guard provably fails for all of
// them. The proof is Expr's own: the guard is simplified with that set in the
// dimension's place, as a narrower range or as `2 * k + 1`.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Narrowing.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"
#include "lib/Frontend/Agreement.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;

namespace atlas::importer {

/// A bound above this stays a guard. Plans lay some things out for a
/// dimension's bound, so a vast one is worse than none.
constexpr int64_t maxLearnedBound = 4096;
/// The search for a least value, or for a divisor, ends here.
constexpr int64_t maxLearnedMin = int64_t(1) << 24;
/// Stretching spells an extent with all the dimensions that it may equal. More
/// than this many are one size, which an exporter has named anew in each input.
constexpr size_t maxStretchedTogether = 12;

static Expr substituted(const Expr &size, StringRef name, const Expr &value) {
  return size.substitute([&](const Atom &atom) {
    return atom.name == name ? std::optional(value) : std::nullopt;
  });
}

static Guard substituted(Guard guard, StringRef name, const Expr &value) {
  guard.lhs = substituted(guard.lhs, name, value);
  guard.rhs = substituted(guard.rhs, name, value);
  return guard;
}

static std::set<std::string> namesIn(const Guard &guard) {
  return needsFixed({guard.lhs, guard.rhs}).dimensions;
}

static Broadcasting::Names stateDimensions(ArrayRef<Input> inputs) {
  Broadcasting::Names names;
  for (const Input &input : inputs)
    if (input.isState)
      names.merge(needsFixed(atlas::shapeOf(input.type)).dimensions);
  return names;
}

static void addPrimesOf(const Expr &divisor, std::set<int64_t> &primes) {
  constexpr int64_t maxPrime = 1024;
  int64_t rest = divisor.asConstant().value_or(1);
  for (int64_t factor = 2; factor <= std::min(rest, maxPrime); ++factor)
    for (; rest % factor == 0; rest /= factor)
      primes.insert(factor);
}

/// Adds the small primes of the numbers that `size` divides by.
static void collectPrimes(const Expr &size, std::set<int64_t> &primes) {
  for (const Term &term : size.terms())
    for (const AtomRef &atom : term.factors) {
      if (atom->kind == Atom::FloorDiv || atom->kind == Atom::Mod)
        addPrimesOf(atom->rhs, primes);
      collectPrimes(atom->lhs, primes);
      collectPrimes(atom->rhs, primes);
    }
}

class Narrowing::Solver {
public:
  Solver(Narrowing &known, std::vector<Guard> guards, ArrayRef<Input> inputs);
  void run();

private:
  /// A dimension's values are `k * divisor`, for k from `first` to `last`.
  struct Values {
    std::string name;
    int64_t first, last, divisor, hint;

    Expr between(int64_t low, int64_t high) const {
      return Expr::dimension(name, low * divisor, high * divisor, divisor,
                             hint);
    }
  };

  struct Dimension {
    Expr size;
    /// Its place in the inputs' order.
    size_t position;
  };

  void indexGuards();
  std::optional<Values> valuesOf(const std::string &name) const;
  void record(Fact::Kind kind, const std::string &name, const Expr &value,
              const Guard &cause);
  void eliminate(const Guard &guard);
  void raiseMin(const Guard &guard, const Values &of);
  void lowerMax(const Guard &guard, const Values &of);
  bool raiseDivisor(const Values &of);
  std::optional<Guard> excludeRemainders(const Values &of, int64_t prime);

  Narrowing &known;
  /// Always in terms of the dimensions as they are now.
  std::vector<Guard> guards;
  /// Those that are left, by name.
  std::map<std::string, Dimension> dimensions;
  /// For each dimension, the guards and the known values that may name it.
  std::map<std::string, std::set<size_t>> guardsNaming;
  std::map<std::string, std::set<std::string>> valuesNaming;
  /// State starts at these dimensions' least values, and is not read through a
  /// view, so they get no least value and no divisor.
  Broadcasting::Names ofState;
};

Narrowing::Solver::Solver(Narrowing &known, std::vector<Guard> guards,
                          ArrayRef<Input> inputs)
    : known(known), guards(std::move(guards)),
      ofState(stateDimensions(inputs)) {
  for (Guard &guard : this->guards) {
    guard.lhs = known.apply(guard.lhs);
    guard.rhs = known.apply(guard.rhs);
  }
  indexGuards();
  for (const auto &[name, value] : known.values)
    for (const std::string &other : needsFixed(value).dimensions)
      valuesNaming[other].insert(name);
  for (const Input &input : inputs)
    for (const Expr &extent : atlas::shapeOf(input.type))
      if (const Atom *atom = extent.asAtom();
          atom && atom->isVariable() && !input.binding &&
          needsFixed(known.apply(extent)).dimensions.contains(atom->name))
        dimensions.try_emplace(atom->name, known.apply(extent),
                               dimensions.size());
}

void Narrowing::Solver::indexGuards() {
  guardsNaming.clear();
  for (auto [number, guard] : llvm::enumerate(guards))
    for (const std::string &name : namesIn(guard))
      guardsNaming[name].insert(number);
}

auto Narrowing::Solver::valuesOf(const std::string &name) const
    -> std::optional<Values> {
  auto found = dimensions.find(name);
  if (found == dimensions.end())
    return std::nullopt;
  const Atom &atom = *found->second.size.asAtom();
  return Values{name, atom.lowerBound / atom.divisor,
                atom.upperBound / atom.divisor, atom.divisor, atom.hint};
}

void Narrowing::Solver::record(Fact::Kind kind, const std::string &name,
                               const Expr &value, const Guard &cause) {
  if (value.isConstant())
    kind = Fact::Value;
  known.facts.push_back({kind, name, cause});
  std::set<std::string> values = std::exchange(valuesNaming[name], {});
  for (const std::string &other : values)
    known.values[other] = substituted(known.values[other], name, value);
  known.values[name] = value;
  values.insert(name);
  std::set<size_t> numbers = std::exchange(guardsNaming[name], {});
  for (size_t number : numbers)
    guards[number] = substituted(guards[number], name, value);
  for (const std::string &heir : needsFixed(value).dimensions) {
    valuesNaming[heir].insert(values.begin(), values.end());
    guardsNaming[heir].insert(numbers.begin(), numbers.end());
  }
  if (kind == Fact::Value)
    dimensions.erase(name);
  else
    dimensions.at(name).size = value;
}

/// Replaces a dimension that an equation has alone on one side, once the terms
/// that the sides share are gone.
void Narrowing::Solver::eliminate(const Guard &guard) {
  if (guard.relation != Guard::Equal && guard.relation != Guard::Matches)
    return;
  Expr difference = guard.lhs - guard.rhs;
  if (!difference.isConstant())
    difference = exactDiv(difference, difference.terms().front().coefficient)
                     .value_or(difference);
  std::optional<std::pair<Expr, Expr>> best;
  std::map<size_t, Expr> inOrder;
  for (const std::string &name : needsFixed(difference).dimensions)
    if (auto found = dimensions.find(name); found != dimensions.end())
      inOrder[found->second.position] = found->second.size;
  for (const Expr &dimension : llvm::make_second_range(inOrder)) {
    std::optional<Expr> sign = difference.strideOf(dimension);
    if (sign != Expr(1) && sign != Expr(-1))
      continue;
    Expr value = dimension - difference * *sign;
    auto subtracts = [](const Term &term) { return term.coefficient < 0; };
    if (llvm::any_of(value.terms(), subtracts) || !mayBeEqual(dimension, value))
      continue;
    // Of two names for one size, keep the tighter bound, or else the first.
    if (!best || dimension.upperBound() >= best->first.upperBound())
      best = {dimension, value};
  }
  if (best)
    record(Fact::Value, best->first.asAtom()->name, best->second, guard);
}

/// `guard`, as the cause of ruling out the values for which it is `failed`.
static Guard causeOf(Guard guard, const Guard &failed) {
  guard.isAssumed |=
      guard.relation == Guard::Matches &&
      (mayBeEqual(failed.lhs, {1}) || mayBeEqual(failed.rhs, {1}));
  return guard;
}

void Narrowing::Solver::raiseMin(const Guard &guard, const Values &of) {
  auto upTo = [&](int64_t k) {
    return substituted(guard, of.name, of.between(of.first, k));
  };
  int64_t end = std::min(of.last, maxLearnedMin / of.divisor);
  if (of.first >= end || ofState.contains(of.name) ||
      !upTo(of.first).neverHolds() || upTo(end).neverHolds())
    return;
  int64_t first =
      *llvm::partition_point(llvm::seq(of.first, end + 1),
                             [&](int64_t k) { return upTo(k).neverHolds(); });
  record(Fact::Min, of.name, of.between(first, of.last),
         causeOf(guard, upTo(first - 1)));
}

void Narrowing::Solver::lowerMax(const Guard &guard, const Values &of) {
  auto from = [&](int64_t k) {
    return substituted(guard, of.name, of.between(k, of.last));
  };
  int64_t end = std::min(of.last, maxLearnedBound / of.divisor + 1);
  if (of.first >= end || !from(end).neverHolds() || from(of.first).neverHolds())
    return;
  int64_t past =
      *llvm::partition_point(llvm::seq(of.first, end + 1),
                             [&](int64_t k) { return !from(k).neverHolds(); });
  // A dimension that had no hint of the user's has none afterwards.
  Values bounded = of;
  if (of.hint == Expr::dimension(of.name, 0, unbounded).hint())
    bounded.hint = unbounded;
  record(Fact::Max, of.name, bounded.between(of.first, past - 1),
         causeOf(guard, from(past)));
}

/// The guard that completes the proof that k is a multiple of `prime`. None if
/// the multiples fail too: the guards themselves will tell each run why.
std::optional<Guard> Narrowing::Solver::excludeRemainders(const Values &of,
                                                          int64_t prime) {
  std::optional<Guard> cause;
  for (int64_t remainder = prime - 1; remainder >= 0; --remainder) {
    int64_t low = llvm::divideCeilSigned(of.first - remainder, prime);
    int64_t high = llvm::divideFloorSigned(of.last - remainder, prime);
    if (low > high)
      continue;
    Expr value =
        (Expr::dimension(of.name, low, high) * prime + remainder) * of.divisor;
    const std::set<size_t> &numbers = guardsNaming[of.name];
    auto number = llvm::find_if(numbers, [&](size_t i) {
      return guards[i].relation != Guard::AtMost &&
             substituted(guards[i], of.name, value).neverHolds();
    });
    if (number == numbers.end())
      return remainder == 0 ? cause : std::nullopt;
    const Guard &failing = guards[*number];
    bool wasAssumed = cause && cause->isAssumed;
    cause = causeOf(failing, substituted(failing, of.name, value));
    cause->isAssumed |= wasAssumed;
  }
  return std::nullopt;
}

bool Narrowing::Solver::raiseDivisor(const Values &of) {
  std::set<int64_t> primes;
  for (size_t number : guardsNaming[of.name])
    if (const Guard &guard = guards[number]; namesIn(guard).contains(of.name)) {
      collectPrimes(guard.lhs, primes);
      collectPrimes(guard.rhs, primes);
      if (guard.relation == Guard::MultipleOf)
        addPrimesOf(guard.rhs, primes);
    }
  for (int64_t prime : primes) {
    Values fewer{of.name, llvm::divideCeilSigned(of.first, prime),
                 of.last / prime, of.divisor * prime, of.hint};
    if (fewer.first > fewer.last || fewer.divisor > maxLearnedMin ||
        ofState.contains(of.name))
      continue;
    if (std::optional<Guard> cause = excludeRemainders(of, prime)) {
      record(Fact::Divisor, of.name, fewer.between(fewer.first, fewer.last),
             *cause);
      return true;
    }
  }
  return false;
}

void Narrowing::Solver::run() {
  // Each step rewrites `guards` in place, so it works on a copy of its own.
  for (size_t i : llvm::seq(guards.size()))
    eliminate(Guard(guards[i]));
  // Inequalities go first: they say most plainly why a size is too small.
  for (bool takesInequalities : {true, false}) {
    for (size_t i : llvm::seq(guards.size())) {
      if ((guards[i].relation == Guard::AtMost) != takesInequalities)
        continue;
      for (const std::string &name : namesIn(guards[i]))
        for (auto step : {&Solver::raiseMin, &Solver::lowerMax})
          if (std::optional<Values> of = valuesOf(name))
            (this->*step)(Guard(guards[i]), *of);
    }
    llvm::erase_if(guards, std::mem_fn(&Guard::alwaysHolds));
    indexGuards();
    for (const std::string &name :
         llvm::to_vector_of<std::string>(llvm::make_first_range(dimensions)))
      for (std::optional<Values> of = valuesOf(name); of && raiseDivisor(*of);)
        of = valuesOf(name);
  }
}

bool Narrowing::learn(std::vector<Guard> guards, ArrayRef<Input> inputs) {
  size_t before = facts.size();
  Solver(*this, std::move(guards), inputs).run();
  return facts.size() > before;
}

Expr Narrowing::apply(const Expr &size) const {
  return size.substitute([&](const Atom &atom) {
    auto found = values.find(atom.name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  });
}

static Expr withoutDivisor(const Atom &dimension) {
  if (!dimension.isOpenDimension())
    return Expr::dimension(dimension.name, dimension.lowerBound,
                           dimension.upperBound, 1, dimension.hint);
  Expr unhinted = Expr::dimension(dimension.name, dimension.lowerBound,
                                  unbounded, dimension.divisor);
  return Expr::dimension(dimension.name, dimension.lowerBound, unbounded, 1,
                         dimension.hint == unhinted.asAtom()->hint
                             ? std::nullopt
                             : std::optional(dimension.hint));
}

static Expr withoutDivisors(const Expr &size) {
  return size.substitute([](const Atom &atom) -> std::optional<Expr> {
    return withoutDivisor(atom);
  });
}

Type Narrowing::typeOf(const Input &input) const {
  Shape shape = atlas::shapeOf(input.type);
  for (Expr &extent : shape)
    extent = withoutDivisors(apply(extent));
  return tensorType(shape, input.type.getElementType());
}

Shape Narrowing::shapeOf(const Input &input) const {
  Shape shape = atlas::shapeOf(input.type);
  for (Expr &extent : shape)
    extent = apply(extent).substitute([](const Atom &atom) {
      return std::optional(floorDiv(withoutDivisor(atom), atom.divisor) *
                           atom.divisor);
    });
  return shape;
}

/// The axes that the model declares as each dimension.
using Declarations = std::map<std::string, std::vector<Guard::GivenExtent>>;

static Declarations declarationsIn(ArrayRef<Input> inputs) {
  Declarations axes;
  for (const Input &input : inputs)
    for (auto [axis, extent] : llvm::enumerate(atlas::shapeOf(input.type)))
      if (const Atom *atom = extent.asAtom())
        axes[atom->name].push_back(
            {input.name, static_cast<int64_t>(axis), atom->name});
  return axes;
}

/// A guard for each of `axes`, whose dimension has turned out to be `value`.
static void addValueReasons(std::vector<Guard> &reasons, Guard guard,
                            ArrayRef<Guard::GivenExtent> axes,
                            const Expr &value) {
  if (guard.relation != Guard::Matches)
    guard.relation = Guard::Equal;
  guard.lhs = 0;
  guard.rhs = value;
  guard.need = value.isConstant()
                   ? "needs {1}"
                   : "needs it to equal " + value.str() + ", which is {1}";
  for (const Guard::GivenExtent &axis : axes) {
    guard.given = axis;
    reasons.push_back(guard);
  }
}

std::vector<Guard> Narrowing::guards(ArrayRef<Input> inputs) const {
  // The last fact of each kind has the others' force, but is assumed if any is.
  std::map<std::pair<std::string, Fact::Kind>, Guard> causes;
  for (const Fact &fact : facts) {
    Guard &cause = causes[{fact.name, fact.kind}];
    bool wasAssumed = cause.isAssumed;
    cause = fact.cause;
    cause.isAssumed |= wasAssumed;
    cause.isImplied = true;
    // A range may have shrunk to one value, from both ends.
    if (fact.kind == Fact::Value)
      for (Fact::Kind end : {Fact::Min, Fact::Max})
        if (auto found = causes.find({fact.name, end}); found != causes.end())
          cause.isAssumed |= found->second.isAssumed;
  }
  std::vector<Guard> reasons;
  Declarations declarations = declarationsIn(inputs);
  for (const Fact &fact : facts)
    if (fact.kind == Fact::Value)
      addValueReasons(reasons, causes.at({fact.name, fact.kind}),
                      declarations[fact.name],
                      withoutDivisors(values.at(fact.name)));
  for (const auto &[key, cause] : llvm::reverse(causes)) {
    const auto &[name, kind] = key;
    if (causes.contains({name, Fact::Value}))
      continue;
    auto add = [&](Guard::Relation relation, const Expr &lhs, const Expr &rhs,
                   const char *need, bool isImplied) {
      reasons.push_back(
          {relation, lhs, rhs, cause.node, need, cause.isAssumed, isImplied});
    };
    const Atom &dimension = *values.at(name).asAtom();
    Expr size = withoutDivisor(dimension);
    if (kind == Fact::Min)
      add(Guard::AtMost, dimension.lowerBound, size, "needs at least {0}",
          true);
    else if (kind == Fact::Max)
      add(Guard::AtMost, size, dimension.upperBound, "needs at most {1}", true);
    else // It has also rounded the bounds.
      for (bool isImplied : {true, false})
        add(Guard::MultipleOf, size, dimension.divisor,
            "needs a multiple of {1}", isImplied);
  }
  return reasons;
}

/// Those of the left operand of each product of a softmax and a computed value.
static Broadcasting::Names attentionDimensions(func::FuncOp function) {
  Broadcasting::Names names;
  DenseSet<Value> weights;
  auto isWeight = [&](Value value) { return weights.contains(value); };
  function.walk([&](Operation *op) {
    auto unary = dyn_cast<UnaryOp>(op);
    if ((unary && unary.getKind() == UnaryKind::Exp) ||
        ((isElementwise(op) || isView(op)) &&
         llvm::any_of(op->getOperands(), isWeight)))
      weights.insert(op->getResult(0));
    else if (auto product = dyn_cast<MatmulOp>(op);
             product && isWeight(product.getLhs()) &&
             !isRunInvariant(product.getRhs()))
      names.merge(needsFixed(shapeOf(product.getLhs())).dimensions);
  });
  return names;
}

Broadcasting::Names
rigidDimensions(func::FuncOp function, ArrayRef<Input> inputs,
                const std::set<Broadcasting::Names> &unstretched) {
  Broadcasting::Names rigid = attentionDimensions(function);
  rigid.merge(stateDimensions(inputs));
  llvm::EquivalenceClasses<StringRef> tied;
  for (const Broadcasting::Names &names : unstretched)
    for (const std::string &name : names)
      tied.unionSets(*names.begin(), name);
  auto isRigid = [&](StringRef name) { return rigid.contains(name.str()); };
  for (const auto *group : tied) {
    if (!group->isLeader())
      continue;
    auto names = llvm::to_vector(tied.members(*group));
    if (names.size() > maxStretchedTogether || llvm::any_of(names, isRigid))
      for (StringRef name : names)
        rigid.insert(name.str());
  }
  return rigid;
}

} // namespace atlas::importer
