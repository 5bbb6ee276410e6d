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
  for (const Term &term : expr.terms()) {
    Value value = emitTerm(term);
    sum = sum ? b.create<arith::AddIOp>(sum, value) : value;
  }
  return sum;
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
