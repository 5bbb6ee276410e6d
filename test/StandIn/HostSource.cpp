//===- HostSource.cpp - Rewrites CUDA C++ for a host compiler -------------===//

#include "HostSource.h"

#include <cctype>

namespace standin {
namespace {

void replaceAll(std::string &text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos;
       at += to.size())
    text.replace(at, from.size(), to);
}

/// Puts braces around each of the sections, which colons separate, of the
/// statement whose parentheses open at `at`.
void braceSections(std::string &text, size_t at) {
  text.insert(++at, "{");
  bool inString = false;
  for (int depth = 1; at < text.size(); ++at) {
    char c = text[at];
    if (inString) {
      inString = c != '"';
      at += c == '\\';
    } else if (c == '"') {
      inString = true;
    } else if (c == ':' && depth == 1) {
      text.replace(at, 1, "}, {");
    } else if (c == '(') {
      ++depth;
    } else if (c == ')' && --depth == 0) {
      text.insert(at, "}");
      return;
    }
  }
}

void rewriteStatements(std::string &text) {
  constexpr std::string_view keyword = "asm", call = "standin::asmStatement";
  replaceAll(text, "asm volatile(", "asm(");
  for (size_t at = 0; (at = text.find("asm(", at)) != std::string::npos; ++at) {
    unsigned char before = at == 0 ? ' ' : text[at - 1];
    if (std::isalnum(before) || before == '_')
      continue;
    text.replace(at, keyword.size(), call);
    braceSections(text, at + call.size());
  }
}

/// Macros may bind operands outside any statement, so this looks everywhere.
void rewriteOperands(std::string &text) {
  auto rewrite = [&](const std::string &constraint, std::string_view to) {
    replaceAll(text, '"' + constraint + "\"(", to);
  };
  for (char type : std::string_view("hrlfd")) {
    rewrite({'=', type}, "standin::asmOutput(");
    rewrite({'+', type}, "standin::asmOutput(");
    rewrite({type}, "standin::asmInput(");
  }
  rewrite("n", "standin::asmInput(");
  rewrite("C", "standin::asmText(");
}

} // namespace

std::string toHostSource(std::string text) {
  // Unrolling only costs compile time here.
  replaceAll(text, "#pragma unroll", "// unroll");
  // C++ has no place for `alignas` after the `static` that __shared__ becomes.
  replaceAll(text, "__shared__ alignas(", "__shared__ __align__(");
  replaceAll(text, "*reinterpret_cast<", "*standin::alignedCast<");
  // First, or the colons of `standin::` would be taken for separators.
  rewriteStatements(text);
  rewriteOperands(text);
  return text;
}

} // namespace standin
