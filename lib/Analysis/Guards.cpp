//===- Guards.cpp - What a model needs of its sizes -----------------------===//

#include "lib/Analysis/Guards.h"

#include "mlir/IR/Builders.h"

#include <numeric>

using namespace mlir;

namespace atlas {

/// In the order of Guard::Relation.
constexpr std::array<StringRef, 5> relationNames{
    "equal", "at_most", "multiple_of", "broadcasts_to", "matches"};

static bool provablyUnequal(const Expr &a, const Expr &b) {
  if (provablyLess(a, b) || provablyLess(b, a))
    return true;
  // As an even number differs from an odd one.
  Expr difference = a - b;
  uint64_t step = 0;
  for (const Term &term : difference.terms())
    step = std::gcd(step, llvm::AbsoluteValue(term.coefficient));
  return step > 1 && llvm::AbsoluteValue(difference.constantTerm()) % step != 0;
}

bool Guard::alwaysHolds() const {
  switch (relation) {
  case Equal:
  case Matches:
    return lhs == rhs;
  case AtMost:
    return lhs == rhs || provablyAtMost(lhs, rhs);
  case MultipleOf:
    return lhs == 0 || exactDiv(lhs, rhs) ||
           (rhs.lowerBound() > 0 && mod(lhs, rhs) == 0);
  case BroadcastsTo:
    return lhs == rhs || lhs == 1;
  }
  llvm_unreachable("unknown relation");
}

bool Guard::neverHolds() const {
  switch (relation) {
  case Equal:
  case Matches:
    return provablyUnequal(lhs, rhs);
  case AtMost:
    return provablyLess(rhs, lhs);
  case MultipleOf:
    return rhs.lowerBound() > 0 ? mod(lhs, rhs).lowerBound() > 0
                                : rhs == 0 && provablyUnequal(lhs, 0);
  case BroadcastsTo:
    return provablyUnequal(lhs, rhs) && provablyUnequal(lhs, 1);
  }
  llvm_unreachable("unknown relation");
}

void Guard::forEachDimension(function_ref<void(const AtomRef &)> visit) const {
  lhs.forEachVariable(visit);
  rhs.forEachVariable(visit);
}

static Guard decode(DictionaryAttr fields) {
  auto text = [&](StringRef name) {
    auto value = fields.getAs<StringAttr>(name);
    return value ? value.str() : "";
  };
  ArrayRef<Expr> sizes = fields.getAs<SizesAttr>("sizes").getValues();
  auto relation = static_cast<Guard::Relation>(
      llvm::find(relationNames, text("relation")) - relationNames.begin());
  Guard guard{relation,
              sizes[0],
              sizes[1],
              text("node"),
              text("need"),
              fields.contains("assumed"),
              fields.contains("implied")};
  if (auto axis = fields.getAs<IntegerAttr>("axis"))
    guard.given = {text("input"), axis.getInt(), text("name")};
  return guard;
}

std::vector<Guard> guardsOf(Operation *op) {
  std::vector<Guard> guards;
  if (auto entries = op->getAttrOfType<ArrayAttr>(guardsAttribute))
    for (DictionaryAttr fields : entries.getAsRange<DictionaryAttr>())
      guards.push_back(decode(fields));
  return guards;
}

void setGuards(Operation *op, ArrayRef<Guard> guards) {
  Builder b(op);
  SmallVector<Attribute> entries;
  DenseSet<Attribute> seen;
  for (const Guard &guard : guards) {
    NamedAttrList fields;
    fields.set("relation", b.getStringAttr(relationNames[guard.relation]));
    fields.set("sizes",
               SizesAttr::get(b.getContext(), Shape{guard.lhs, guard.rhs}));
    if (guard.isImplied)
      fields.set("implied", b.getUnitAttr());
    if (guard.given) {
      fields.set("input", b.getStringAttr(guard.given->input));
      fields.set("axis", b.getI64IntegerAttr(guard.given->axis));
      fields.set("name", b.getStringAttr(guard.given->name));
    }
    if (!seen.insert(fields.getDictionary(b.getContext())).second)
      continue;
    fields.set("node", b.getStringAttr(guard.node));
    fields.set("need", b.getStringAttr(guard.need));
    if (guard.isAssumed)
      fields.set("assumed", b.getUnitAttr());
    entries.push_back(fields.getDictionary(b.getContext()));
  }
  if (!entries.empty())
    op->setAttr(guardsAttribute, b.getArrayAttr(entries));
}

} // namespace atlas
