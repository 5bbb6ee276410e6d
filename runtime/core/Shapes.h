//===- Shapes.h - Between tensors' shapes and named dimensions --*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_SHAPES_H
#define ATLAS_RUNTIME_CORE_SHAPES_H

#include "atlas/runtime.h"
#include "runtime/format/artifact_generated.h"
#include "runtime/support/Status.h"

#include <span>

namespace atlas::rt {

/// A value for each of Module.dimensions. One that comes from data is -1 until
/// the run has found it, and an extent that depends on it is then at its bound.
using Dimensions = std::span<const int64_t>;

Status checkTypesAndRanks(const fb::ModuleT &module,
                          std::span<const atlas_tensor> inputs);

/// Checks the inputs' types and shapes, and reads the dimensions off them.
/// Those of the state come from `held`, unless that is empty. Then checks
/// Module.guards.
Status bindDimensions(const fb::ModuleT &module,
                      std::span<const atlas_tensor> inputs,
                      std::span<int64_t> dimensions, Dimensions held = {});

/// Checks tensors that are to become the state, and reads its dimensions off
/// them. Any that they don't give keeps the value that it has in `held`.
Result<std::vector<int64_t>>
bindStateDimensions(const fb::ModuleT &module, const fb::VariantT &variant,
                    std::span<const atlas_tensor> tensors, Dimensions held);

Status checkBound(const fb::DimensionT &dimension, int64_t value);
Status checkBounds(const fb::ModuleT &module, Dimensions dimensions);
/// Checks Module.index_checks.
Status checkIndices(const fb::ModuleT &module, Dimensions dimensions);

Status evaluateShape(const fb::TensorT &tensor, Dimensions dimensions,
                     std::span<int64_t> shape);

Result<int64_t> evaluateBytes(const fb::TensorT &tensor, Dimensions dimensions);

/// The bytes of an output whose shape the run has yet to find.
inline constexpr int64_t unknownBytes = -1;
/// As evaluateBytes, but where that would use a bound, this is `unknownBytes`.
Result<int64_t> evaluateKnownBytes(const fb::TensorT &tensor,
                                   Dimensions dimensions);

bool isShapedByData(const fb::ModuleT &module, const fb::TensorT &tensor);

/// Whether `size` names a dimension that the run has yet to find.
bool awaitsData(const fb::SizeT *size, Dimensions dimensions);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_SHAPES_H
