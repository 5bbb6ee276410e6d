//===- SizeClasses.cpp - The sizes that get plans of their own ------------===//

#include "lib/Compiler/SizeClasses.h"

#include "lib/Compiler/SizeLadder.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"

#include <bit>
#include <cmath>

using namespace mlir;

namespace atlas {

using Dimensions = std::map<std::string, DimensionRole>;

bool isWithin(const Limits &inner, const Limits &outer) {
  return llvm::all_of(outer, [&](const auto &limit) {
    auto found = inner.find(limit.first);
    return found != inner.end() && found->second <= limit.second;
  });
}

std::string describeSizeClass(const SizeClass &small, const Variant &variant) {
  const SizeRange &range = small.range;
  SmallVector<std::string> parts;
  for (const auto &[name, limit] : range.limits)
    parts.push_back(name + " <= " + std::to_string(limit));
  for (const auto &[name, hint] : range.hints)
    if (!range.limits.contains(name))
      parts.push_back(name + " about " + std::to_string(hint));
  std::string text = parts.empty() ? "32-bit offsets" : llvm::join(parts, ", ");
  if (!variant.function.get().getOps<SegmentOp>().empty())
    text += " in segment " + std::to_string(small.segment);
  return text;
}

/// Whether even the largest inputs are done in about the time of a launch.
static bool isSmall(func::FuncOp function) {
  constexpr double manyOperations = 1 << 21;
  return llvm::all_of(function.front().without_terminator(), [](Operation &op) {
    if (op.getNumResults() != 1 || isa<ConstantOp, ParameterOp>(op))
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
static std::vector<SizeRange> tidy(std::vector<Limits> classes,
                                   const Dimensions &dimensions) {
  for (Limits &limits : classes)
    std::erase_if(limits, [&](const auto &limit) {
      auto found = dimensions.find(limit.first);
      return found == dimensions.end() || limit.second >= found->second.max;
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
  std::vector<SizeRange> ranges;
  ranges.reserve(classes.size());
  for (Limits &limits : classes)
    ranges.push_back({std::move(limits)});
  return ranges;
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

std::vector<SizeRange> chooseSizeClasses(func::FuncOp function,
                                         const Device &target, bool isSegment) {
  DimensionRoles roles(function);
  const Dimensions &dimensions = roles.dimensions;
  // A model may have hundreds of segments that only do its bookkeeping.
  if (dimensions.empty() || (isSegment && roles.layers.empty()))
    return {};
  if (roles.anyIsOpen())
    return chooseLadder(function, roles, target);
  if (isSmall(function))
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

LogicalResult checkSizeClasses(func::FuncOp model, ArrayRef<Limits> classes) {
  Location nowhere = UnknownLoc::get(model.getContext());
  Dimensions dimensions = DimensionRoles(model).dimensions;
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
  return success();
}

std::vector<SizeRange> selectSizeClasses(func::FuncOp function,
                                         std::vector<Limits> classes) {
  return tidy(std::move(classes), DimensionRoles(function).dimensions);
}

LogicalResult limitTo(func::FuncOp function, const SizeRange &range) {
  LimitDimensionsPassOptions options;
  for (const auto &[name, limit] : range.limits)
    options.limits.push_back(name + "=" + std::to_string(limit));
  for (const auto &[name, hint] : range.hints)
    options.limits.push_back(name + "=@" + std::to_string(hint));
  if (options.limits.empty())
    return success();
  auto passes = PassManager::on<func::FuncOp>(function.getContext());
  passes.addPass(createLimitDimensionsPass(options));
  if (!range.limits.empty())
    passes.addPass(createSimplifyPass());
  return passes.run(function);
}

} // namespace atlas
