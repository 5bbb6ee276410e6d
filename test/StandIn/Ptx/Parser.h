//===- Parser.h - Reads the text of an asm statement ------------*- C++ -*-===//
//
// Only straight-line PTX is understood. Brackets and braces just group values,
// so in
//
//   cp.async.bulk.tensor.2d... [%2], [%3, {%0,%1}], [%4];
//
// the second argument is the list %3, %0, %1. Declarations and labels are
// dropped: any other name is a register of the statement's own.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_STANDIN_PTX_PARSER_H
#define ATLAS_TEST_STANDIN_PTX_PARSER_H

#include "../KernelAbi.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace standin::ptx {

/// The registers that one statement may name.
constexpr unsigned maxRegisters = 8;

struct Value {
  enum class Kind : unsigned char {
    Output,
    Input,
    Register,
    Immediate,
    /// The special register %cluster_ctarank.
    ClusterRank
  };

  Kind kind;
  /// An immediate's bits, or else which one of its kind it is.
  uint64_t number = 0;
};

struct Instruction {
  bool has(std::string_view modifier) const {
    return opcode.find(modifier) != std::string::npos;
  }

  /// With all its modifiers.
  std::string opcode;
  std::vector<std::vector<Value>> arguments;
  /// The p of `@p` or `@!p`.
  std::optional<Value> guard;
  bool isGuardNegated = false;
};

/// Faults on text that it cannot read.
std::vector<Instruction> parse(const AsmStatement &statement);

} // namespace standin::ptx

#endif // ATLAS_TEST_STANDIN_PTX_PARSER_H
