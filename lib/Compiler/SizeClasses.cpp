//===- SizeClasses.cpp - The sizes that get plans of their own ------------===//

#include "lib/Compiler/SizeClasses.h"

#include "lib/Dialect/Constants.h"
#include "lib/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"

#include <bit>
#include <cmath>

#include <absl/strings/str_join.h>

using namespace mlir;

namespace atlas {
namespace {
struct Dimension {
  int64_t min, max;
  /// Whether it only ever stands first in an input, as a batch does.
  bool isLeading = true;
  /// Whether weights are applied once for each of its elements. They are not
  /// for a cache's length.
  bool countsRows = false;
};

using Dimensions = std::map<std::string, Dimension>;
} // namespace

bool isWithin(const Limits &inner, const Limits &outer) {
  return llvm::all_of(outer, [&](const auto &limit) {
    auto found = inner.find(limit.first);
    return found != inner.end() && found->second <= limit.second;
  });
}

std::string toString(const Limits &limits) {
  return absl::StrJoin(limits, ", ", absl::PairFormatter(" <= "));
}

static Dimensions findDimensions(func::FuncOp function) {
  Dimensions found;
  for (Type type : function.getArgumentTypes())
    for (auto [axis, extent] : llvm::enumerate(shapeOf(type)))
      extent.forEachVariable([&](const AtomRef &atom) {
        found.try_emplace(atom->name, atom->lowerBound, atom->upperBound)
            .first->second.isLeading &= axis == 0;
      });
  bool hasWeights = false;
  for (Operation &op : function.getOps()) {
    if (!isa<MatmulOp, ConvOp>(op) || !isRunInvariant(op.getOperand(1)))
      continue;
    hasWeights = true;
    elementCount(op.getResult(0)).forEachVariable([&](const AtomRef &atom) {
      if (auto known = found.find(atom->name); known != found.end())
        known->second.countsRows = true;
    });
  }
  for (Dimension &dimension : llvm::make_second_range(found))
    dimension.countsRows |= !hasWeights;
  return found;
}

/// Whether even the largest inputs are done in about the time of a launch.
static bool isSmall(func::FuncOp function) {
  constexpr double manyOperations = 1 << 21;
  return llvm::all_of(function.front().without_terminator(), [](Operation &op) {
    if (op.getNumResults() != 1 || isa<ConstantOp>(op))
      return true;
    auto count =
        static_cast<double>(elementCount(op.getResult(0)).upperBound());
    if (isAnchor(&op))
      count *=
          static_cast<double>(shapeOf(op.getOperand(0)).back().upperBound());
    return count < manyOperations;
  });
}

/// Drops the limits that limit nothing, and orders the classes by volume.
static std::vector<Limits> tidy(std::vector<Limits> classes,
                                const Dimensions &dimensions) {
  for (Limits &limits : classes)
    std::erase_if(limits, [&](const auto &limit) {
      return limit.second >= dimensions.at(limit.first).max;
    });
  std::erase(classes, Limits());
  auto key = [&](const Limits &limits) {
    double volume = 1;
    for (const auto &[name, limit] : limits)
      volume *= static_cast<double>(limit) /
                static_cast<double>(dimensions.at(name).max);
    return std::pair(volume, limits);
  };
  std::ranges::sort(classes, {}, key);
  classes.erase(llvm::unique(classes), classes.end());
  return classes;
}

/// The limits that `rule` gives the leading dimensions, or the others.
static Limits limitAll(const Dimensions &dimensions, bool leading,
                       function_ref<int64_t(int64_t)> rule) {
  Limits limits;
  for (const auto &[name, dimension] : dimensions)
    if (dimension.countsRows && dimension.isLeading == leading)
      limits[name] = std::max({rule(dimension.max), dimension.min, int64_t(1)});
  return limits;
}

std::vector<Limits> chooseSizeClasses(func::FuncOp function,
                                      const Device &target) {
  Dimensions dimensions = findDimensions(function);
  if (dimensions.empty() || isSmall(function))
    return {};
  auto one = [](int64_t) -> int64_t { return 1; };
  Limits single = limitAll(dimensions, /*leading=*/true, one);
  Limits token = limitAll(dimensions, /*leading=*/false, one);

  // Lengths come whole, at a quarter of the work, and for a decoder as 1.
  std::vector<Limits> lengths{limitAll(dimensions, false, [&](int64_t most) {
    constexpr int64_t shortest = 16;
    int64_t part = most / (token.size() == 1 ? 4 : 2);
    return part < shortest ? most : part;
  })};
  if (single.size() + token.size() < dimensions.size())
    lengths.push_back(token);
  // Batches come in geometric steps, closer if they are all that varies.
  std::vector<Limits> batches{single};
  // A CPU's schedules change only where there are very few rows.
  if (!target.isCpu()) {
    int steps = token.empty() ? 3 : 2;
    for (int step = 1; step <= steps; ++step)
      batches.push_back(limitAll(dimensions, true, [&](int64_t most) {
        int bits = std::bit_width(static_cast<uint64_t>(most)) - 1;
        return step == steps ? most : int64_t(1) << (bits * step / steps);
      }));
    lengths.emplace_back();
  }

  std::vector<Limits> classes;
  for (const Limits &batch : batches)
    for (const Limits &length : lengths)
      classes.emplace_back(batch).insert(length.begin(), length.end());
  return tidy(std::move(classes), dimensions);
}

FailureOr<std::vector<Limits>> checkSizeClasses(func::FuncOp function,
                                                std::vector<Limits> classes) {
  Location nowhere = UnknownLoc::get(function.getContext());
  Dimensions dimensions = findDimensions(function);
  for (const Limits &limits : classes)
    for (const auto &[name, limit] : limits) {
      auto found = dimensions.find(name);
      if (found == dimensions.end())
        return emitError(nowhere, "--size-class names '")
               << name << "', but no dimension of that name varies";
      int64_t least = std::max<int64_t>(found->second.min, 1);
      if (limit < least || limit > found->second.max)
        return emitError(nowhere, "--size-class limits '")
               << name << "' to " << limit << ", which is not from " << least
               << " to " << found->second.max;
    }
  return tidy(std::move(classes), dimensions);
}

OwningOpRef<func::FuncOp> limitTo(func::FuncOp function, const Limits &limits) {
  LimitDimensionsPassOptions options;
  for (const auto &[name, limit] : limits)
    options.limits.push_back(name + "=" + std::to_string(limit));
  auto passes = PassManager::on<func::FuncOp>(function.getContext());
  passes.addPass(createLimitDimensionsPass(options));
  passes.addPass(createSimplifyPass());
  OwningOpRef<func::FuncOp> copy = function.clone();
  return succeeded(passes.run(*copy)) ? std::move(copy) : nullptr;
}

} // namespace atlas
