//===- Size.cpp - Sizes that depend on named dimensions -------------------===//

#include "runtime/format/Size.h"

#include <algorithm>
#include <array>

namespace atlas::rt {
namespace {

using Opcode = fb::SizeOpcode;

constexpr size_t maxStackDepth = 64;

bool isLeaf(Opcode opcode) {
  return opcode == Opcode::Constant || opcode == Opcode::Dimension;
}

std::optional<int64_t> apply(Opcode opcode, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (opcode) {
  case Opcode::Add:
    if (__builtin_add_overflow(a, b, &result))
      return std::nullopt;
    return result;
  case Opcode::Mul:
    if (__builtin_mul_overflow(a, b, &result))
      return std::nullopt;
    return result;
  case Opcode::FloorDiv:
  case Opcode::Mod: {
    if (b == 0 || (a == INT64_MIN && b == -1))
      return std::nullopt;
    bool roundedUp = a % b != 0 && (a < 0) != (b < 0);
    if (opcode == Opcode::Mod)
      return a % b + (roundedUp ? b : 0);
    return a / b - (roundedUp ? 1 : 0);
  }
  case Opcode::Min:
    return std::min(a, b);
  case Opcode::Max:
    return std::max(a, b);
  default:
    return std::nullopt;
  }
}

/// Part of an expression, with how tightly its outermost operator binds.
struct Term {
  enum Precedence : uint8_t { Sum, Product, Atom };
  std::string text;
  Precedence precedence;

  std::string atLeast(Precedence needed) const {
    return precedence < needed ? concat("(", text, ")") : text;
  }
};

Term combine(Opcode opcode, const Term &a, const Term &b) {
  auto product = [&](std::string_view sign) -> Term {
    return {concat(a.atLeast(Term::Product), sign, b.atLeast(Term::Atom)),
            Term::Product};
  };
  switch (opcode) {
  case Opcode::Add:
    return {concat(a.text, " + ", b.text), Term::Sum};
  case Opcode::Mul:
    return product(" * ");
  case Opcode::FloorDiv:
    return product(" / ");
  case Opcode::Mod:
    return product(" % ");
  default:
    return {concat(opcode == Opcode::Min ? "min(" : "max(", a.text, ", ",
                   b.text, ")"),
            Term::Atom};
  }
}

} // namespace

std::unique_ptr<fb::SizeT> makeSize(int64_t constant) {
  auto size = std::make_unique<fb::SizeT>();
  size->constant = constant;
  return size;
}

std::unique_ptr<fb::SizeT> makeSize(std::vector<fb::SizeInstruction> program) {
  auto size = std::make_unique<fb::SizeT>();
  size->program = std::move(program);
  return size;
}

Status validateSize(const fb::SizeT *size, size_t dimensionCount) {
  if (!size || size->program.empty())
    return {};
  size_t depth = 0;
  for (const fb::SizeInstruction &instruction : size->program) {
    Opcode opcode = instruction.opcode();
    if (opcode > Opcode::MAX)
      return failure(Code::InvalidArtifact, "a size has an unknown opcode");
    if (opcode == Opcode::Dimension &&
        static_cast<uint64_t>(instruction.operand()) >= dimensionCount)
      return failure(Code::InvalidArtifact, "a size names dimension ",
                     instruction.operand(), " of ", dimensionCount);
    if (!isLeaf(opcode) && depth < 2)
      return failure(Code::InvalidArtifact, "a size lacks an operand");
    depth = isLeaf(opcode) ? depth + 1 : depth - 1;
    if (depth > maxStackDepth)
      return failure(Code::InvalidArtifact, "a size is nested too deeply");
  }
  if (depth != 1)
    return failure(Code::InvalidArtifact, "a size lacks an operator");
  return {};
}

Result<int64_t> evaluate(const fb::SizeT *size,
                         std::span<const int64_t> dimensions) {
  if (!size || size->program.empty())
    return size ? size->constant : 0;
  std::array<int64_t, maxStackDepth> stack{};
  size_t depth = 0;
  for (const fb::SizeInstruction &instruction : size->program) {
    if (instruction.opcode() == Opcode::Constant) {
      stack[depth++] = instruction.operand();
    } else if (instruction.opcode() == Opcode::Dimension) {
      stack[depth++] = dimensions[instruction.operand()];
    } else {
      --depth;
      std::optional<int64_t> value =
          apply(instruction.opcode(), stack[depth - 1], stack[depth]);
      if (!value)
        return failure(Code::InvalidArgument,
                       "a size overflows or divides by zero");
      stack[depth - 1] = *value;
    }
  }
  return stack[0];
}

std::optional<int64_t> asConstant(const fb::SizeT *size) {
  if (size && std::ranges::count(size->program, Opcode::Dimension,
                                 &fb::SizeInstruction::opcode) != 0)
    return std::nullopt;
  Result<int64_t> value = evaluate(size, {});
  return value.ok() ? std::optional(*value) : std::nullopt;
}

std::optional<size_t> asDimension(const fb::SizeT *size) {
  if (!size || size->program.size() != 1 ||
      size->program[0].opcode() != Opcode::Dimension)
    return std::nullopt;
  return size->program[0].operand();
}

std::string toString(const fb::SizeT *size, const fb::ModuleT &module) {
  if (!size || size->program.empty())
    return concat(size ? size->constant : 0);
  std::vector<Term> stack;
  for (const fb::SizeInstruction &instruction : size->program) {
    int64_t operand = instruction.operand();
    if (instruction.opcode() == Opcode::Constant) {
      stack.push_back({concat(operand), Term::Atom});
    } else if (instruction.opcode() == Opcode::Dimension) {
      stack.push_back({module.dimensions[operand]->name, Term::Atom});
    } else {
      Term right = std::move(stack.back());
      stack.pop_back();
      stack.back() = combine(instruction.opcode(), stack.back(), right);
    }
  }
  return stack.back().text;
}

} // namespace atlas::rt
