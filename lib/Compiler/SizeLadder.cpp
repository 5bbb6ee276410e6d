//===- SizeLadder.cpp - Hints and size classes for open dimensions --------===//

#include "lib/Compiler/SizeLadder.h"

#include "lib/Analysis/Contraction.h"
#include "lib/Frontend/Tensor.h"

#include <cmath>

using namespace mlir;

namespace atlas {

/// `size` where the dimensions have `values`, and the others their hints.
static int64_t evaluate(const Expr &size, const Limits &values) {
  return size
      .substitute([&](const Atom &atom) -> std::optional<Expr> {
        auto found = values.find(atom.name);
        return found == values.end() ? atom.hint : found->second;
      })
      .constantTerm();
}

/// The element counts of the layers' results, or if there are none, of all.
static Shape tensorSizes(func::FuncOp function, const DimensionRoles &roles) {
  llvm::SetVector<Type> types;
  for (Operation *layer : roles.layers)
    types.insert(layer->getResult(0).getType());
  if (types.empty()) {
    types.insert_range(function.getArgumentTypes());
    function.walk(
        [&](Operation *op) { types.insert_range(op->getResultTypes()); });
  }
  Shape sizes;
  for (Type type : types)
    if (Expr size = product(shapeOf(type)); !size.isConstant())
      sizes.push_back(size);
  return sizes;
}

static Expr largestAt(ArrayRef<Expr> sizes, const Limits &values) {
  const Expr *largest = llvm::max_element(sizes, [&](auto &a, auto &b) {
    return evaluate(a, values) < evaluate(b, values);
  });
  return largest == sizes.end() ? Expr() : *largest;
}

namespace {
/// The dimensions that the work grows with, and their values at the foot.
class Ladder {
public:
  Ladder(const DimensionRoles &roles,
         function_ref<bool(StringRef, const DimensionRole &)> mayVary);

  enum Growth : uint8_t { BatchFirst, LengthsFirst };
  /// The values at `scale` times the foot's work, none above its `ceiling`.
  /// What the `first` can't take of the growth goes to the others.
  Limits at(double scale, Growth first, int64_t DimensionRole::*ceiling) const;
  /// How many times the foot's work there is at the hints.
  double height() const;

  /// Their values at the foot. A model with no weights has only lengths.
  Limits batches, lengths;

private:
  const DimensionRoles &roles;
};
} // namespace

/// How many of each dimension's elements make one position in the coarsest
/// layer. The list lacks the dimensions that no layer grows with.
static Limits stridesOf(ArrayRef<Operation *> layers) {
  constexpr int64_t probe = 1 << 20, maxStride = 1 << 12;
  std::set<Expr, Expr::Order> extents;
  for (Operation *layer : layers)
    for (const Expr &extent : shapeOf(layer->getResult(0)))
      extents.insert(extent);
  Limits strides;
  for (const Expr &extent : extents)
    for (const std::string &name : needsFixed(extent).dimensions) {
      int64_t growth = evaluate(extent, {{name, 2 * probe}}) -
                       evaluate(extent, {{name, probe}});
      if (growth > 0)
        strides[name] = std::max(
            strides[name], std::min((probe + growth / 2) / growth, maxStride));
    }
  return strides;
}

Ladder::Ladder(const DimensionRoles &roles,
               function_ref<bool(StringRef, const DimensionRole &)> mayVary)
    : roles(roles) {
  size_t axes = 0;
  for (const auto &[name, role] : roles.dimensions) {
    bool isBatch = role.isLeading && !roles.layers.empty();
    axes += role.countsRows && !isBatch;
    if (role.countsRows && mayVary(name, role))
      (isBatch ? batches : lengths)[name] = 1;
  }
  // For a sequence, an image, a volume and more.
  constexpr std::array<int64_t, 4> positions{128, 8, 4, 2},
      shortest{128, 128, 32, 8};
  size_t kind = std::clamp<size_t>(axes, 1, positions.size()) - 1;
  Limits strides = lengths.empty() ? Limits() : stridesOf(roles.layers);
  for (auto &[name, value] : lengths)
    value = std::max(positions[kind] * strides[name], shortest[kind]);
}

Limits Ladder::at(double scale, Growth first,
                  int64_t DimensionRole::*ceiling) const {
  std::array groups{&batches, &lengths};
  if (first == LengthsFirst)
    std::swap(groups[0], groups[1]);
  Limits values;
  for (const Limits *group : groups) {
    double each = std::pow(scale, 1 / std::max(double(group->size()), 1.0));
    for (const auto &[name, foot] : *group) {
      const DimensionRole &role = roles.dimensions.at(name);
      int64_t value =
          std::min<int64_t>(std::llround(double(foot) * each), role.*ceiling);
      values[name] = std::max(value, role.min);
      scale =
          std::max(scale / std::max(double(value) / double(foot), 1.0), 1.0);
    }
  }
  return values;
}

double Ladder::height() const {
  double scale = 1;
  for (const auto &[name, foot] :
       llvm::concat<const Limits::value_type>(batches, lengths))
    scale *=
        std::max(double(roles.dimensions.at(name).hint) / double(foot), 1.0);
  return scale;
}

/// Whether a large GPU has enough to do, for its tensor cores or its memory.
static bool fillsGpu(const DimensionRoles &roles, ArrayRef<Expr> sizes,
                     const Limits &values) {
  constexpr double flopsPerLayer = 8e9;
  constexpr int64_t largeTensor = 1 << 25;
  double flops = 0;
  for (Operation *layer : roles.layers)
    flops += 2 * double(evaluate(elementCount(layer->getResult(0)), values)) *
             double(evaluate(Contraction::of(layer, 0).depth(), values));
  return flops > flopsPerLayer * double(roles.layers.size()) ||
         evaluate(largestAt(sizes, values), values) >= largeTensor;
}

Limits chooseHints(func::FuncOp function) {
  constexpr int maxDoublings = 18;
  int64_t unhinted = Expr::dimension("", 0, unbounded).hint();
  DimensionRoles roles(function);
  if (!roles.anyIsOpen())
    return {};
  Ladder ladder(roles, [&](StringRef name, const DimensionRole &role) {
    return role.hint == (role.isOpen ? unhinted : role.max) ||
           name.starts_with(importer::dataDimensionPrefix);
  });
  if (ladder.batches.empty() && ladder.lengths.empty())
    return {};
  Shape sizes = tensorSizes(function, roles);
  for (int doublings = 0;; ++doublings) {
    Limits values = ladder.at(std::exp2(doublings), Ladder::BatchFirst,
                              &DimensionRole::max);
    if (doublings == maxDoublings || fillsGpu(roles, sizes, values))
      return values;
  }
}

/// A decoder's steps of one token: for one sequence, and on a GPU for many.
static std::vector<SizeRange> chooseDecodingSteps(const Ladder &ladder,
                                                  const DimensionRoles &roles,
                                                  const Device &target) {
  bool hasCache = llvm::any_of(roles.dimensions, [](const auto &entry) {
    return !entry.second.countsRows && entry.second.min == 0 &&
           !StringRef(entry.first).starts_with(importer::dataDimensionPrefix);
  });
  if (!hasCache || ladder.lengths.size() != 1)
    return {};
  SizeRange many{{{ladder.lengths.begin()->first, 1}}}, one = many;
  one.limits.insert(ladder.batches.begin(), ladder.batches.end());
  if (target.isCpu() || ladder.batches.empty())
    return {one};
  return {one, many};
}

std::vector<SizeRange> chooseLadder(func::FuncOp function,
                                    const DimensionRoles &roles,
                                    const Device &target) {
  // Rungs are at least this far apart, and each serves about half the way up.
  constexpr double minRatio = 4, maxSteps = 3, reach = 2.5;
  Ladder ladder(roles, [](StringRef, const DimensionRole &) { return true; });
  double height = ladder.height();
  double steps =
      std::min(std::floor(std::log2(height) / std::log2(minRatio)), maxSteps);
  // A CPU's schedules change only where there are very few rows, and
  // elementwise work has next to none.
  if (target.isCpu() || roles.layers.empty())
    steps = std::min(steps, 1.0);
  if (roles.layers.empty() && function.getOps<ReduceOp>().empty())
    steps = 0;

  std::vector<SizeRange> rungs = chooseDecodingSteps(ladder, roles, target);
  Shape sizes = tensorSizes(function, roles);
  for (int step = 0; step < steps; ++step) {
    double scale = std::exp2(std::floor(std::log2(height) * step / steps));
    SizeRange &rung = rungs.emplace_back();
    rung.hints = ladder.at(scale, Ladder::LengthsFirst, &DimensionRole::hint);
    for (const std::string &batch : llvm::make_first_range(ladder.batches))
      if (rung.hints.at(batch) == 1)
        rung.limits[batch] = 1;
    Expr work = largestAt(sizes, rung.hints);
    double margin = std::max(reach, std::pow(height, 0.5 / steps));
    rung.work = {work,
                 std::llround(margin * double(evaluate(work, rung.hints)))};
  }
  // A CPU's indices have 64 bits anyway, so there the last plan is the top.
  if (!target.isCpu())
    rungs.emplace_back();
  return rungs;
}

} // namespace atlas
