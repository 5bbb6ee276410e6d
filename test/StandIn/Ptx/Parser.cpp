//===- Parser.cpp - Reads the text of an asm statement --------------------===//

#include "Parser.h"
#include "../Fault.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <ranges>

namespace standin::ptx {
namespace {

constexpr std::string_view blanks = " \t\n";

void skip(std::string_view &text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// Removes and returns the text up to the first of `delimiters`.
std::string_view take(std::string_view &text, std::string_view delimiters) {
  std::string_view taken = text.substr(0, text.find_first_of(delimiters));
  text.remove_prefix(taken.size());
  return taken;
}

/// Removes and returns the first word, and the blanks and scopes around it.
std::string_view takeWord(std::string_view &text) {
  skip(text, " \t\n{}");
  std::string_view word = take(text, blanks);
  skip(text, blanks);
  return word;
}

uint64_t parseNumber(std::string_view digits) {
  uint64_t number = 0;
  auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  require(error == std::errc() && end == digits.end(), "'", digits,
          "' is not a decimal number");
  return number;
}

/// The statement's text, with its operands of the constraint "C" filled in.
std::string expandedText(const AsmStatement &statement) {
  std::string expanded;
  std::string_view text = statement.text;
  while (expanded += take(text, "%"), !text.empty()) {
    std::string_view operand =
        text.substr(0, text.find_first_not_of("0123456789", 1));
    text.remove_prefix(operand.size());
    uint64_t input = operand.size() > 1 ? parseNumber(operand.substr(1)) -
                                              statement.outputCount
                                        : statement.inputCount;
    bool isText = input < statement.inputCount && statement.inputs[input].text;
    expanded += isText ? statement.inputs[input].text : operand;
  }
  return expanded;
}

class Parser {
public:
  explicit Parser(const AsmStatement &statement) : statement(statement) {}

  /// Nothing for a declaration, or for no text.
  std::optional<Instruction> parseInstruction(std::string_view text);

private:
  std::vector<std::vector<Value>> parseArguments(std::string_view text);
  Value parseValue(std::string_view word);
  Value parseOperand(uint64_t number) const;
  Value parseRegister(std::string_view name);

  const AsmStatement &statement;
  std::vector<std::string_view> registers;
};

Value Parser::parseOperand(uint64_t number) const {
  require(number < statement.outputCount + statement.inputCount,
          "there is no operand %", number);
  if (number < statement.outputCount)
    return {Value::Kind::Output, number};
  return {Value::Kind::Input, number - statement.outputCount};
}

Value Parser::parseRegister(std::string_view name) {
  auto isNamePart = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  require(std::ranges::all_of(name, isNamePart), "'", name, "' is not a name");
  size_t number = std::ranges::find(registers, name) - registers.begin();
  require(number < maxRegisters, "the statement has too many registers");
  if (number == registers.size())
    registers.push_back(name);
  return {Value::Kind::Register, number};
}

Value Parser::parseValue(std::string_view word) {
  if (word == "%%cluster_ctarank")
    return {Value::Kind::ClusterRank};
  if (word.starts_with('%'))
    return parseOperand(parseNumber(word.substr(1)));
  if (word.starts_with('~'))
    return {Value::Kind::Immediate, ~parseNumber(word.substr(1))};
  if (word.find_first_of("0123456789") == 0)
    return {Value::Kind::Immediate, parseNumber(word)};
  return parseRegister(word);
}

std::vector<std::vector<Value>> Parser::parseArguments(std::string_view text) {
  constexpr std::string_view punctuation = " \t\n,|[]{}";
  std::vector<std::vector<Value>> arguments(text.empty() ? 0 : 1);
  for (int depth = 0; !text.empty();) {
    if (std::string_view word = take(text, punctuation); !word.empty()) {
      arguments.back().push_back(parseValue(word));
      continue;
    }
    char mark = text.front();
    text.remove_prefix(1);
    depth += (mark == '[' || mark == '{') - (mark == ']' || mark == '}');
    if (mark == ',' && depth == 0)
      arguments.emplace_back();
  }
  return arguments;
}

std::optional<Instruction> Parser::parseInstruction(std::string_view text) {
  Instruction instruction;
  std::string_view word = takeWord(text);
  if (word.ends_with(':'))
    word = takeWord(text);
  if (word.empty() || word == ".reg")
    return std::nullopt;
  if (word.starts_with('@')) {
    instruction.isGuardNegated = word.starts_with("@!");
    skip(word, "@!");
    instruction.guard = parseValue(word);
    word = takeWord(text);
  }
  instruction.opcode = word;
  instruction.arguments = parseArguments(text);
  return instruction;
}

} // namespace

std::vector<Instruction> parse(const AsmStatement &statement) {
  std::vector<Instruction> instructions;
  std::string text = expandedText(statement);
  Parser parser(statement);
  for (auto piece : std::views::split(text, ';'))
    if (auto parsed = parser.parseInstruction({piece.begin(), piece.end()}))
      instructions.push_back(std::move(*parsed));
  return instructions;
}

} // namespace standin::ptx
