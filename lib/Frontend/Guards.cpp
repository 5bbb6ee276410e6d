//===- Guards.cpp - Saying what a node needs of its sizes -----------------===//
//
// Until the function is finished, each guard is held by a marker: an op with no
// operands or results. So it moves, and is erased, with the ops around it.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/Guards.h"

#include "lib/Dialect/ControlOps.h"
#include "lib/Frontend/Agreement.h"
#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace atlas::importer {

using Marker = UnrealizedConversionCastOp;

static std::string spellOut(const Guard &guard) {
  std::string text = "it " + guard.need;
  for (const auto &[field, size] :
       {std::pair("{0}", guard.lhs), std::pair("{1}", guard.rhs)})
    if (size_t at = text.find(field); at != std::string::npos)
      text.replace(at, std::strlen(field), size.str());
  return text;
}

void check(Graph &graph, Guard::Relation relation, const Expr &lhs,
           const Expr &rhs, const Need &need) {
  TensorBuilder &b = graph.builder;
  auto node = dyn_cast<NameLoc>(b.getLocation());
  Guard guard{relation,  lhs,           rhs, node ? node.getName().str() : "",
              need.text, need.isAssumed};
  if (guard.alwaysHolds())
    return;
  if (guard.neverHolds())
    throw Refusal{spellOut(guard)};
  setGuards(Marker::create(b, b.getLocation(), TypeRange(), ValueRange()),
            guard);
}

void checkEqual(Graph &graph, const Expr &a, const Expr &b, const Need &need) {
  check(graph, Guard::Equal, a, b, need);
}

void checkAtMost(Graph &graph, const Expr &a, const Expr &b, const Need &need) {
  check(graph, Guard::AtMost, a, b, need);
}

void checkMultiple(Graph &graph, const Expr &a, const Expr &factor,
                   const Need &need) {
  check(graph, Guard::MultipleOf, a, factor, need);
}

void checkExtents(Graph &graph, Sizes shape) {
  checkShape(shape);
  for (const Expr &extent : shape)
    checkAtMost(graph, 0, extent, {"cannot make an extent of {1}"});
}

void checkPremises(Graph &graph, const Number &number) {
  for (const auto &[size, limit] : number.premises)
    checkAtMost(graph, size, limit,
                {"was compiled for values up to {1}, not {0}",
                 /*isAssumed=*/true});
}

bool mayBeEqual(Sizes a, Sizes b) {
  return llvm::equal(a, b, [](const Expr &x, const Expr &y) {
    return x == y || !Guard{Guard::Equal, x, y}.neverHolds();
  });
}

std::vector<Guard> guardsAtStart(func::FuncOp function) {
  std::vector<Guard> guards;
  DenseSet<std::pair<Attribute, int>> seen;
  for (Marker marker : function.getOps<Marker>())
    for (const Guard &guard : guardsOf(marker)) {
      Attribute sizes =
          SizesAttr::get(function.getContext(), Shape{guard.lhs, guard.rhs});
      if (!comesFromData(guard.lhs) && !comesFromData(guard.rhs) &&
          seen.insert({sizes, guard.relation}).second)
        guards.push_back(guard);
    }
  return guards;
}

/// `entry` takes the guards that wait for none of the block's ops, after those
/// of `first`.
static void place(Block &block, Operation *entry, ArrayRef<Guard> first) {
  SmallVector<std::pair<Operation *, std::vector<Guard>>> points{
      {entry, first}};
  llvm::StringMap<size_t> pointOfDimension;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (!isa<Marker>(op)) {
      Shape defined = dimensionsDefinedBy(&op);
      for (const Expr &dimension : defined)
        pointOfDimension[dimension.asAtom()->name] = points.size();
      if (!defined.empty())
        points.push_back({&op, {}});
      continue;
    }
    for (const Guard &guard : guardsOf(&op)) {
      size_t point = 0;
      guard.forEachDimension([&](const AtomRef &dimension) {
        point = std::max(point, pointOfDimension.lookup(dimension->name));
      });
      points[point].second.push_back(guard);
    }
    op.erase();
  }
  for (const auto &[op, guards] : points)
    setGuards(op, guards);
}

void placeGuards(func::FuncOp function, ArrayRef<Guard> implied) {
  place(function.front(), function, implied);
  // A block with no end is that of an abandoned draft, and goes with it.
  SmallVector<YieldOp> ends;
  function.walk([&](YieldOp end) { ends.push_back(end); });
  for (YieldOp end : ends)
    if (isControl(end->getParentOp()))
      place(*end->getBlock(), end, {});
}

} // namespace atlas::importer
