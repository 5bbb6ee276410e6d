//===- IndexEmitter.cpp - Exprs as code -----------------------------------===//

#include "lib/Codegen/IndexEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas {

// Lower numbers belong to the axes of index maps.
constexpr unsigned laneId = maxRank, firstVariableId = laneId + 1;

bool isVisible(Value value, OpBuilder &builder) {
  for (Block *block = builder.getBlock(); block;) {
    if (block == value.getParentBlock())
      return true;
    Operation *parent = block->getParentOp();
    block = parent ? parent->getBlock() : nullptr;
  }
  return false;
}

void IndexEmitter::bindDimension(const Expr &dimension, Value value) {
  emitted[dimension] = value;
}

Expr IndexEmitter::variable(Value value, const Expr &extent, int64_t step) {
  variables.push_back({value, step});
  unsigned id = firstVariableId + variables.size() - 1;
  return Expr::index(id, ceilDiv(extent, step)) * step;
}

Expr IndexEmitter::lane(int64_t count) { return Expr::index(laneId, count); }

int64_t IndexEmitter::lanesOf(ArrayRef<Expr> index) {
  int64_t lanes = 1;
  for (const Expr &coordinate : index)
    coordinate.forEachVariable([&](const AtomRef &atom) {
      if (atom->kind == Atom::Index && atom->id == laneId)
        lanes = atom->upperBound + 1;
    });
  return lanes;
}

Expr IndexEmitter::atLane(const Expr &expr, int64_t which) {
  return expr.substitute(lane(lanesOf(expr)), which);
}

Index IndexEmitter::atLane(ArrayRef<Expr> index, int64_t which) {
  return llvm::map_to_vector<4>(
      index, [&](const Expr &coordinate) { return atLane(coordinate, which); });
}

bool IndexEmitter::isContiguous(const Expr &offset, bool aligned) {
  int64_t lanes = lanesOf(offset);
  Expr first = offset - lane(lanes);
  return lanesOf(first) == 1 && (!aligned || first.isMultipleOf(lanes));
}

/// Whether the terms of `expr` can be added up in an i32, in any order.
static bool sumsInInt32(const Expr &expr) {
  int64_t low = 0, high = 0;
  auto add = [&](const Expr &part) {
    if (!llvm::isInt<32>(part.lowerBound()) ||
        !llvm::isInt<32>(part.upperBound()))
      return false;
    low += std::min<int64_t>(part.lowerBound(), 0);
    high += std::max<int64_t>(part.upperBound(), 0);
    return llvm::isInt<32>(low) && llvm::isInt<32>(high);
  };
  return add(expr.constantTerm()) &&
         llvm::all_of(expr.terms(),
                      [&](const Term &term) { return add(Expr(term)); });
}

Value IndexEmitter::emit(const Expr &expr) {
  auto known = emitted.find(expr);
  if (known != emitted.end() && isVisible(known->second, b))
    return known->second;
  if (!sumsInInt32(expr))
    large.push_back(expr);
  const Atom *atom = expr.asAtom();
  Value value = atom ? emitAtom(*atom) : emitSum(expr);
  return emitted[expr] = value;
}

namespace {
/// `dimensions * factor + rest`, where the first is a long sum of dimensions,
/// as the extent of a concatenation of many tensors is.
struct LongSum {
  Expr dimensions, factor, rest;

  static std::optional<LongSum> in(const Expr &expr);
};
} // namespace

std::optional<LongSum> LongSum::in(const Expr &expr) {
  constexpr size_t maxShort = 8;
  if (expr.terms().size() <= maxShort)
    return std::nullopt;
  std::map<Expr, std::vector<Term>, Expr::Order> byFactor;
  for (const Term &term : expr.terms())
    for (auto [position, atom] : llvm::enumerate(term.factors)) {
      bool repeats =
          position > 0 && compare(*atom, *term.factors[position - 1]) == 0;
      if (atom->kind != Atom::Dimension || repeats)
        continue;
      Term others = term;
      others.factors.erase(others.factors.begin() + position);
      byFactor[Expr(others)].push_back({1, {atom}});
    }
  auto longest = std::ranges::max_element(
      byFactor, {}, [](const auto &entry) { return entry.second.size(); });
  if (longest == byFactor.end() || longest->second.size() <= maxShort)
    return std::nullopt;
  Expr dimensions = Expr::sum(longest->second, 0), factor = longest->first;
  return LongSum{dimensions, factor, expr - dimensions * factor};
}

/// Whether `part` is a sum of some of the terms of `whole`, but not of all.
static bool isPartOf(const Expr &part, const Expr &whole) {
  size_t count = part.terms().size(), all = whole.terms().size();
  return part.constantTerm() == 0 && count > 1 && count < all &&
         (whole - part).terms().size() == all - count;
}

Value IndexEmitter::emitSum(const Expr &expr) {
  int64_t constant = expr.constantTerm();
  if (expr.isConstant())
    return b.create<arith::ConstantIndexOp>(constant);
  // Unrolled accesses differ in the constant alone, and share the rest.
  if (constant > 0)
    return b.create<arith::AddIOp>(emit(expr - constant), emit(constant));
  if (constant < 0)
    return b.create<arith::SubIOp>(emit(expr - constant),
                                   emit(-Expr(constant)));
  Value sum;
  auto add = [&](Value value) {
    sum = sum ? b.create<arith::AddIOp>(sum, value) : value;
  };
  auto addTerms = [&](const Expr &terms) {
    for (const Term &term : terms.terms())
      add(emitTerm(term));
    return sum;
  };
  std::optional<LongSum> split = LongSum::in(expr);
  if (!split)
    return addTerms(expr);
  if (split->dimensions != expr) {
    Value dimensions = emit(split->dimensions);
    add(b.createOrFold<arith::MulIOp>(dimensions, emit(split->factor)));
    if (split->rest != 0)
      add(emit(split->rest));
    return sum;
  }

  // Each piece of a concatenation starts where the one before it ends.
  Expr known;
  for (const auto &[part, value] : emitted)
    if (part.terms().size() > known.terms().size() && isPartOf(part, expr) &&
        isVisible(value, b))
      known = part;
  if (known != 0)
    add(emit(known));
  // No size is negative. But optimisers take the clamp for one value, where
  // they would try many ways to regroup the sum in each address.
  addTerms(expr - known);
  return b.create<arith::MaxSIOp>(sum, emit(0));
}

Value IndexEmitter::emitTerm(const Term &term) {
  int64_t coefficient = term.coefficient;
  Value product;
  for (const AtomRef &atom : term.factors) {
    Value factor;
    if (atom->kind == Atom::Index) {
      const Binding &binding = variables.at(atom->id - firstVariableId);
      if (coefficient % binding.step == 0) {
        coefficient /= binding.step;
        factor = binding.value;
      }
    }
    if (!factor)
      factor = emit(Expr(atom));
    product = product ? b.create<arith::MulIOp>(product, factor) : factor;
  }
  return coefficient == 1 ? product
                          : b.create<arith::MulIOp>(product, emit(coefficient));
}

Value IndexEmitter::emitAtom(const Atom &atom) {
  assert(atom.kind != Atom::Dimension && "a dimension was not bound");
  if (atom.kind == Atom::Index) {
    auto [value, step] = variables.at(atom.id - firstVariableId);
    return step == 1 ? value : b.create<arith::DivUIOp>(value, emit(step));
  }
  if (atom.kind == Atom::Min || atom.kind == Atom::Max) {
    Value lhs = emit(atom.lhs), rhs = emit(atom.rhs);
    return atom.kind == Atom::Min ? Value(b.create<arith::MinSIOp>(lhs, rhs))
                                  : b.create<arith::MaxSIOp>(lhs, rhs);
  }
  // A divisor is zero only for an empty tensor, whose index is never used.
  Value dividend = emit(atom.lhs), divisor = emit(max(atom.rhs, 1));
  if (atom.lhs.lowerBound() >= 0)
    return atom.kind == Atom::FloorDiv
               ? Value(b.create<arith::DivUIOp>(dividend, divisor))
               : b.create<arith::RemUIOp>(dividend, divisor);
  Value quotient = b.create<arith::FloorDivSIOp>(dividend, divisor);
  if (atom.kind == Atom::FloorDiv)
    return quotient;
  return b.create<arith::SubIOp>(dividend,
                                 b.create<arith::MulIOp>(quotient, divisor));
}

Value IndexEmitter::emitLess(const Expr &lhs, const Expr &rhs) {
  if (provablyLess(lhs, rhs))
    return {};
  Value left = emit(lhs), right = emit(rhs);
  return b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, left, right);
}

Value IndexEmitter::emitBoth(Value first, Value second) {
  if (!first || !second)
    return first ? first : second;
  return b.create<arith::AndIOp>(first, second);
}

} // namespace atlas
