//===- Size.h - Sizes that depend on named dimensions -----------*- C++ -*-===//
//
// A size is a constant or a postfix program. With the dimensions {batch, past},
// `batch * (past + 1)` is
//
//   Dimension 0, Dimension 1, Constant 1, Add, Mul
//
// FloorDiv rounds down, and Mod takes the divisor's sign. The functions here
// take a null size to mean 0, as the schema does.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_FORMAT_SIZE_H
#define ATLAS_RUNTIME_FORMAT_SIZE_H

#include "runtime/format/artifact_generated.h"
#include "runtime/support/Status.h"

#include <algorithm>
#include <span>

namespace atlas::rt {

std::unique_ptr<fb::SizeT> makeSize(int64_t constant);
std::unique_ptr<fb::SizeT> makeSize(std::vector<fb::SizeInstruction> program);

/// Checks that a program is well formed, which the functions below assume.
Status validateSize(const fb::SizeT *size, size_t dimensionCount);

/// Fails on overflow and on division by zero.
Result<int64_t> evaluate(const fb::SizeT *size,
                         std::span<const int64_t> dimensions);

/// The value of a size that names no dimension.
std::optional<int64_t> asConstant(const fb::SizeT *size);

/// The index of the dimension, if the size is that dimension alone.
std::optional<size_t> asDimension(const fb::SizeT *size);

/// Whether the dimension takes any size that fits in memory.
inline bool isOpen(const fb::DimensionT &dimension) {
  return dimension.max > (int64_t{1} << 48) - dimension.divisor;
}

/// Whether `size` names a dimension whose index `matches`.
bool namesDimension(const fb::SizeT *size, auto matches) {
  return size && std::ranges::any_of(size->program, [&](const auto &step) {
           return step.opcode() == fb::SizeOpcode::Dimension &&
                  matches(static_cast<size_t>(step.operand()));
         });
}

/// Infix text, such as "batch * (past + 1)".
std::string toString(const fb::SizeT *size, const fb::ModuleT &module);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_SIZE_H
