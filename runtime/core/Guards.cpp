//===- Guards.cpp - Checks what a model needs of its sizes ----------------===//

#include "runtime/core/Guards.h"

#include "runtime/format/Size.h"

#include <algorithm>
#include <set>

namespace atlas::rt {
namespace {

struct Sides {
  int64_t lhs, rhs;
};

Result<Sides> evaluateSides(const fb::ModelGuardT &guard,
                            Dimensions dimensions) {
  ATLAS_ASSIGN(int64_t lhs, evaluate(guard.lhs.get(), dimensions));
  ATLAS_ASSIGN(int64_t rhs, evaluate(guard.rhs.get(), dimensions));
  return Sides{lhs, rhs};
}

bool holds(fb::Relation relation, Sides sides) {
  auto [lhs, rhs] = sides;
  switch (relation) {
  case fb::Relation::Equal:
  case fb::Relation::Matches:
    return lhs == rhs;
  case fb::Relation::AtMost:
    return lhs <= rhs;
  case fb::Relation::MultipleOf:
    return rhs > 0 ? lhs % rhs == 0 : lhs == 0;
  case fb::Relation::BroadcastsTo:
    return lhs == rhs || lhs == 1;
  }
  return false;
}

std::set<size_t> dimensionsOf(const fb::ModelGuardT &guard) {
  std::set<size_t> named;
  for (const fb::SizeT *size : {guard.lhs.get(), guard.rhs.get()})
    for (const fb::SizeInstruction &step : size->program)
      if (step.opcode() == fb::SizeOpcode::Dimension)
        named.insert(step.operand());
  return named;
}

//===----------------------------------------------------------------------===//
// The nearest sizes that pass
//===----------------------------------------------------------------------===//

/// Tries other values of one dimension, with the rest as they are.
class Neighbours {
public:
  Neighbours(const fb::ModuleT &module, Guards guards, Dimensions dimensions,
             size_t varied)
      : dimension(*module.dimensions[varied]), varied(varied),
        given(dimensions[varied]),
        values(dimensions.begin(), dimensions.end()) {
    for (Guards list : {guards, Guards(module.guards)})
      for (const auto &guard : list)
        if (!guard->implied && dimensionsOf(*guard).contains(varied))
          relevant.push_back(guard.get());
  }

  std::optional<int64_t> below() {
    return search(std::min(given - 1, dimension.max) / dimension.divisor, -1);
  }
  std::optional<int64_t> above() {
    if (given >= dimension.max)
      return std::nullopt;
    return search(std::max(given, dimension.min - 1) / dimension.divisor + 1,
                  1);
  }

private:
  /// Counts in multiples of the divisor.
  std::optional<int64_t> search(int64_t first, int64_t step) {
    constexpr int64_t maxTries = 4096;
    auto passes = [&](const fb::ModelGuardT *guard) {
      Result<Sides> sides = evaluateSides(*guard, values);
      return sides.ok() && holds(guard->relation, *sides);
    };
    for (int64_t i = 0, multiple = first; i < maxTries; ++i, multiple += step) {
      values[varied] = multiple * dimension.divisor;
      if (values[varied] < std::max<int64_t>(dimension.min, 1))
        break;
      if (std::ranges::all_of(relevant, passes))
        return values[varied];
      if (step > 0 && multiple >= dimension.max / dimension.divisor)
        break;
    }
    return std::nullopt;
  }

  const fb::DimensionT &dimension;
  size_t varied;
  int64_t given;
  std::vector<int64_t> values;
  std::vector<const fb::ModelGuardT *> relevant;
};

std::string adviseNearest(Neighbours neighbours) {
  std::optional<int64_t> below = neighbours.below(), above = neighbours.above();
  if (below && above)
    return concat("\n  note: pad or resize it to ", *below, " or ", *above);
  if (above)
    return concat("\n  note: pad or resize it to ", *above);
  return below ? concat("\n  note: crop or resize it to ", *below) : "";
}

//===----------------------------------------------------------------------===//
// Messages
//===----------------------------------------------------------------------===//

/// `input 'image' has the height 500`. An image has four axes, and a few
/// channels on the second or the last.
std::string describeExtent(const fb::TensorT &input, size_t axis,
                           int64_t extent) {
  constexpr int64_t maxChannels = 4;
  auto hasChannels = [&](size_t at) {
    return input.shape.size() == 4 &&
           asConstant(input.shape[at].get()).value_or(maxChannels + 1) <=
               maxChannels;
  };
  std::string subject = concat("input '", input.name, "' has the ");
  if (size_t height = hasChannels(1) ? 2 : 1; hasChannels(1) || hasChannels(3))
    if (axis == height || axis == height + 1)
      return concat(subject, axis == height ? "height " : "width ", extent);
  return concat(subject, "extent ", extent, " on axis ", axis);
}

/// Where an input has the dimension alone.
std::optional<std::string> describeAsExtent(const fb::ModuleT &module,
                                            size_t dimension, int64_t value) {
  for (const auto &input : module.inputs)
    for (size_t axis = 0; axis < input->shape.size(); ++axis)
      if (asDimension(input->shape[axis].get()) == dimension)
        return describeExtent(*input, axis, value);
  return std::nullopt;
}

/// `node 'embed' would read index 77 of an axis of 77`
std::string describeNeed(const fb::ModelGuardT &guard, Sides sides) {
  std::string text = guard.need;
  for (auto [field, value] :
       {std::pair("{0}", sides.lhs), std::pair("{1}", sides.rhs)})
    if (size_t at = text.find(field); at != std::string::npos)
      text.replace(at, std::string_view(field).size(), std::to_string(value));
  return concat("node '", guard.node, "' ", text);
}

/// The flags for a compile that may take these sizes, if there are any.
/// Python's sessions read them.
std::string adviseCompiling(const fb::ModuleT &module,
                            const fb::ModelGuardT &guard, Sides sides,
                            Dimensions dimensions) {
  bool wouldBroadcast = guard.relation == fb::Relation::Matches &&
                        (sides.lhs == 1 || sides.rhs == 1);
  if (!guard.assumed && !wouldBroadcast)
    return "";
  std::string flags;
  if (guard.input >= 0)
    flags = concat(" --dim ", guard.extent_name, "=", sides.lhs);
  for (size_t i : dimensionsOf(guard)) {
    if (module.dimensions[i]->from_data)
      return "";
    flags += concat(" --dim ", module.dimensions[i]->name, "=", dimensions[i]);
  }
  return concat("\n  note: compile the model with", flags, " for this size");
}

Status explain(const fb::ModuleT &module, Guards guards,
               const fb::ModelGuardT &guard, Sides sides,
               Dimensions dimensions) {
  std::set<size_t> named = dimensionsOf(guard);
  std::string facts, notes;
  for (size_t i : named) {
    const fb::DimensionT &dimension = *module.dimensions[i];
    std::optional<std::string> extent =
        describeAsExtent(module, i, dimensions[i]);
    facts += concat(facts.empty() ? "" : " and ",
                    extent.value_or(concat("dimension '", dimension.name,
                                           "' is ", dimensions[i])));
    if (extent && named.size() == 1)
      notes = adviseNearest({module, guards, dimensions, i});
  }
  return failure(Code::InvalidArgument, facts, facts.empty() ? "" : ", but ",
                 describeNeed(guard, sides), notes,
                 adviseCompiling(module, guard, sides, dimensions));
}

Status check(const fb::ModuleT &module, Guards guards,
             const fb::ModelGuardT &guard, Dimensions dimensions) {
  Result<Sides> sides = evaluateSides(guard, dimensions);
  if (!sides.ok())
    return sides.status().within("node '", guard.node, "'");
  return holds(guard.relation, *sides)
             ? Status()
             : explain(module, guards, guard, *sides, dimensions);
}

} // namespace

Status checkGuards(const fb::ModuleT &module, Guards guards,
                   Dimensions dimensions) {
  for (const auto &guard : guards)
    if (!guard->implied)
      ATLAS_TRY(check(module, guards, *guard, dimensions));
  return {};
}

Status checkImpliedGuards(const fb::ModuleT &module,
                          std::span<const atlas_tensor> inputs,
                          Dimensions dimensions) {
  for (const auto &guard : module.guards) {
    if (!guard->implied)
      continue;
    if (guard->input < 0) {
      ATLAS_TRY(check(module, {}, *guard, dimensions));
      continue;
    }
    ATLAS_ASSIGN(Sides sides, evaluateSides(*guard, dimensions));
    sides.lhs = inputs[guard->input].shape[guard->axis];
    if (!holds(guard->relation, sides))
      return failure(
          Code::InvalidArgument,
          describeExtent(*module.inputs[guard->input], guard->axis, sides.lhs),
          ", but ", describeNeed(*guard, sides),
          adviseCompiling(module, *guard, sides, dimensions));
  }
  return {};
}

} // namespace atlas::rt
