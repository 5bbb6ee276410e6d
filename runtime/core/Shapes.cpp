//===- Shapes.cpp - Between tensors' shapes and named dimensions ----------===//

#include "runtime/core/Shapes.h"

#include "runtime/core/Guards.h"
#include "runtime/format/ElementType.h"
#include "runtime/format/Size.h"

#include <algorithm>
#include <set>

namespace atlas::rt {
namespace {

constexpr int64_t unbound = -1;

template <typename Range, typename Format>
std::string bracketed(const Range &range, Format format) {
  std::string text;
  for (const auto &element : range)
    text += concat(text.empty() ? "" : ", ", format(element));
  return concat("[", text, "]");
}

template <typename... Parts>
Status wrongShape(const fb::ModuleT &module, const fb::TensorT &declared,
                  const atlas_tensor &given, const Parts &...detail) {
  auto sizeText = [&](const auto &size) {
    return toString(size.get(), module);
  };
  return failure(
      Code::InvalidArgument, "input '", declared.name, "' has the shape ",
      bracketed(std::span(given.shape, given.rank), std::identity()),
      ", but the model takes ", bracketed(declared.shape, sizeText), detail...);
}

Status checkTypeAndRank(const fb::ModuleT &module, const fb::TensorT &declared,
                        const atlas_tensor &given) {
  if (given.type != static_cast<int>(declared.type))
    return failure(Code::InvalidArgument, "input '", declared.name, "' is ",
                   atlas_type_name(given.type), ", but the model takes ",
                   traitsOf(declared.type).name);
  if (given.rank != 0 && !given.shape)
    return failure(Code::InvalidArgument, "input '", declared.name,
                   "' has a null shape");
  if (given.rank != declared.shape.size())
    return wrongShape(module, declared, given);
  return {};
}

/// Binds the dimensions that stand alone in one input's shape, if they are new;
/// also those that it finds out of range.
Status bindFrom(const fb::ModuleT &module, const fb::TensorT &declared,
                const atlas_tensor &given, std::span<int64_t> dimensions) {
  Status outcome;
  for (size_t axis = 0; axis < given.rank; ++axis) {
    std::optional<size_t> index = asDimension(declared.shape[axis].get());
    if (!index || dimensions[*index] != unbound)
      continue;
    outcome.update(checkBound(*module.dimensions[*index], given.shape[axis])
                       .within("input '", declared.name, "'"));
    dimensions[*index] = std::max<int64_t>(given.shape[axis], 0);
  }
  return outcome;
}

Status bindFromState(const fb::ModuleT &module, Dimensions held,
                     std::span<int64_t> dimensions) {
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const fb::DimensionT &dimension = *module.dimensions[i];
    if (!dimension.next || (held.empty() && dimensions[i] != unbound))
      continue;
    int64_t value = held.empty() ? dimension.min : held[i];
    ATLAS_TRY(checkBound(dimension, value).within("the state must be reset"));
    if (dimensions[i] != unbound && dimensions[i] != value)
      return failure(Code::InvalidArgument, "dimension '", dimension.name,
                     "' is ", dimensions[i], " in the inputs, but ", value,
                     " in the state; reset the state to change it");
    dimensions[i] = value;
  }
  return {};
}

Status checkExtents(const fb::ModuleT &module, const fb::TensorT &declared,
                    const atlas_tensor &given, Dimensions dimensions) {
  for (size_t axis = 0; axis < given.rank; ++axis) {
    const fb::SizeT *size = declared.shape[axis].get();
    ATLAS_ASSIGN(int64_t extent, evaluate(size, dimensions));
    if (extent == given.shape[axis])
      continue;
    if (asConstant(size))
      return wrongShape(module, declared, given);
    return wrongShape(module, declared, given, ", and '",
                      toString(size, module), "' is already ", extent);
  }
  return {};
}

/// `, as dimension 'past' is 1000 and dimension 'seq' is 31`
std::string describeDimensions(const fb::ModuleT &module,
                               const fb::IndexCheckT &check,
                               Dimensions dimensions) {
  std::set<size_t> named;
  for (const fb::SizeT *size : {check.index.get(), check.extent.get()})
    for (const fb::SizeInstruction &step : size->program)
      if (step.opcode() == fb::SizeOpcode::Dimension)
        named.insert(step.operand());
  std::string text;
  for (size_t i : named)
    text += concat(text.empty() ? ", as " : " and ", "dimension '",
                   module.dimensions[i]->name, "' is ", dimensions[i]);
  return text;
}

} // namespace

Status checkTypesAndRanks(const fb::ModuleT &module,
                          std::span<const atlas_tensor> inputs) {
  if (inputs.size() != module.inputs.size())
    return failure(Code::InvalidArgument, "the model has ",
                   module.inputs.size(), " inputs, not ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    ATLAS_TRY(checkTypeAndRank(module, *module.inputs[i], inputs[i]));
  return {};
}

Status bindDimensions(const fb::ModuleT &module,
                      std::span<const atlas_tensor> inputs,
                      std::span<int64_t> dimensions, Dimensions held) {
  ATLAS_TRY(checkTypesAndRanks(module, inputs));
  std::ranges::fill(dimensions, unbound);
  Status fit;
  for (size_t i = 0; i < inputs.size(); ++i)
    fit.update(bindFrom(module, *module.inputs[i], inputs[i], dimensions));
  if (Status state = bindFromState(module, held, dimensions); !state.ok())
    return fit.ok() ? state : fit;
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const fb::DimensionT &dimension = *module.dimensions[i];
    if (dimension.min == dimension.max)
      dimensions[i] = dimension.min;
    if (dimensions[i] == unbound && !dimension.from_data)
      return failure(Code::InvalidArtifact, "no input gives dimension '",
                     dimension.name, "' its value");
  }
  for (size_t i = 0; i < inputs.size() && fit.ok(); ++i)
    fit = checkExtents(module, *module.inputs[i], inputs[i], dimensions);
  if (!fit.ok()) {
    ATLAS_TRY(checkImpliedGuards(module, inputs, dimensions));
    return fit;
  }
  return checkGuards(module, module.guards, dimensions);
}

Result<std::vector<int64_t>>
bindStateDimensions(const fb::ModuleT &module, const fb::VariantT &variant,
                    std::span<const atlas_tensor> tensors, Dimensions held) {
  if (tensors.size() != variant.states.size())
    return failure(Code::InvalidArgument, "it has ", variant.states.size(),
                   " tensors, not ", tensors.size());
  std::vector<int64_t> dimensions(held.size(), unbound);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const fb::TensorT &declared = *variant.states[i]->tensor;
    ATLAS_TRY(checkTypeAndRank(module, declared, tensors[i]));
    ATLAS_TRY(bindFrom(module, declared, tensors[i], dimensions));
  }
  for (size_t i = 0; i < dimensions.size(); ++i)
    if (dimensions[i] == unbound)
      dimensions[i] = held[i];
  for (size_t i = 0; i < tensors.size(); ++i)
    ATLAS_TRY(checkExtents(module, *variant.states[i]->tensor, tensors[i],
                           dimensions));
  return dimensions;
}

Status checkBound(const fb::DimensionT &dimension, int64_t value) {
  if (value < dimension.min || value > dimension.max)
    return failure(Code::InvalidArgument, "dimension '", dimension.name,
                   "' is ", value, ", but the model was compiled for ",
                   dimension.min,
                   value < dimension.min && isOpen(dimension)
                       ? " or more"
                       : concat(" to ", dimension.max));
  if (value % dimension.divisor != 0)
    return failure(
        Code::InvalidArgument, "dimension '", dimension.name, "' is ", value,
        ", but the model was compiled for multiples of ", dimension.divisor);
  return {};
}

Status checkBounds(const fb::ModuleT &module, Dimensions dimensions) {
  for (size_t i = 0; i < dimensions.size(); ++i)
    if (dimensions[i] != unbound || !module.dimensions[i]->from_data)
      ATLAS_TRY(checkBound(*module.dimensions[i], dimensions[i]));
  return {};
}

Status checkIndices(const fb::ModuleT &module, Dimensions dimensions) {
  for (const auto &check : module.index_checks) {
    ATLAS_ASSIGN(int64_t count, evaluate(check->count.get(), dimensions));
    if (count <= 0)
      continue;
    ATLAS_ASSIGN(int64_t index, evaluate(check->index.get(), dimensions));
    ATLAS_ASSIGN(int64_t extent, evaluate(check->extent.get(), dimensions));
    if (index >= extent || index < -extent)
      return failure(Code::InvalidArgument, "node '", check->node,
                     "' would read index ", index, " of an axis of ", extent,
                     describeDimensions(module, *check, dimensions));
  }
  return {};
}

Status evaluateShape(const fb::TensorT &tensor, Dimensions dimensions,
                     std::span<int64_t> shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const fb::SizeT &extent = *tensor.shape[axis];
    bool isUnknown = !tensor.bounds.empty() && awaitsData(&extent, dimensions);
    ATLAS_ASSIGN(shape[axis], isUnknown ? tensor.bounds[axis]
                                        : evaluate(&extent, dimensions));
    if (shape[axis] < 0)
      return failure(Code::InvalidArgument, "axis ", axis, " of '", tensor.name,
                     "' would have the extent ", shape[axis],
                     "; the inputs are too small for the model");
  }
  return {};
}

Result<int64_t> evaluateBytes(const fb::TensorT &tensor,
                              Dimensions dimensions) {
  std::vector<int64_t> shape(tensor.shape.size());
  ATLAS_TRY(evaluateShape(tensor, dimensions, shape));
  if (std::ranges::count(shape, 0) != 0)
    return 0;
  auto bytes = static_cast<int64_t>(traitsOf(tensor.type).bytes);
  for (int64_t extent : shape)
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      return failure(Code::InvalidArgument, "the size of '", tensor.name,
                     "' overflows");
  return bytes;
}

Result<int64_t> evaluateKnownBytes(const fb::TensorT &tensor,
                                   Dimensions dimensions) {
  for (const auto &extent : tensor.shape)
    if (awaitsData(extent.get(), dimensions))
      return unknownBytes;
  return evaluateBytes(tensor, dimensions);
}

bool isShapedByData(const fb::ModuleT &module, const fb::TensorT &tensor) {
  return std::ranges::any_of(tensor.shape, [&](const auto &extent) {
    return namesDimension(extent.get(), [&](size_t i) {
      return module.dimensions[i]->from_data;
    });
  });
}

bool awaitsData(const fb::SizeT *size, Dimensions dimensions) {
  return namesDimension(size,
                        [&](size_t i) { return dimensions[i] == unbound; });
}

} // namespace atlas::rt
