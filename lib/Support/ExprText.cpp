//===- ExprText.cpp - Printing and parsing Exprs --------------------------===//
//
//   sum       ::= product (('+' | '-') product)*
//   product   ::= factor ('*' factor)*
//   factor    ::= integer | '-' factor | '(' sum ')' | 'd' integer
//               | name '[' min ':' max (':' divisor)? ('@' hint)? ']'
//               | ('floordiv' | 'mod' | 'min' | 'max') '(' sum ',' sum ')'
//
// In a name, `%XX` stands for any byte that an identifier can't hold.
//
//===----------------------------------------------------------------------===//

#include "lib/Support/Expr.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <array>

using llvm::StringRef;

namespace atlas {
namespace {
struct Function {
  Atom::Kind kind;
  llvm::StringLiteral name;
  Expr (*apply)(const Expr &, const Expr &);
};
} // namespace

static constexpr std::array<Function, 4> functions{
    {{Atom::FloorDiv, "floordiv", floorDiv},
     {Atom::Mod, "mod", mod},
     {Atom::Min, "min", min},
     {Atom::Max, "max", max}}};

static bool isNameCharacter(char c) {
  return llvm::isAlnum(c) || c == '_' || c == '.';
}

static void printRange(llvm::raw_ostream &os, const Atom &dimension) {
  os << '[' << dimension.lowerBound << ':';
  if (!dimension.isOpenDimension())
    os << dimension.upperBound;
  if (dimension.divisor != 1)
    os << ':' << dimension.divisor;
  if (dimension.hint != dimension.upperBound)
    os << '@' << dimension.hint;
  os << ']';
}

static void printAtom(llvm::raw_ostream &os, const Atom &atom,
                      bool withBounds) {
  if (atom.kind == Atom::Index) {
    os << 'd' << atom.id;
  } else if (atom.kind == Atom::Dimension) {
    for (auto [position, c] : llvm::enumerate(atom.name)) {
      if (isNameCharacter(c) && (position > 0 || llvm::isAlpha(c) || c == '_'))
        os << c;
      else
        os << '%' << llvm::toHex(StringRef(&c, 1));
    }
    if (withBounds)
      printRange(os, atom);
  } else {
    for (const Function &function : functions)
      if (function.kind == atom.kind)
        os << function.name << '(' << atom.lhs.str(withBounds) << ", "
           << atom.rhs.str(withBounds) << ')';
  }
}

std::string Expr::str(bool withBounds) const {
  if (isConstant())
    return std::to_string(offset);
  std::string text;
  llvm::raw_string_ostream os(text);
  auto printSign = [&](int64_t value) {
    if (text.empty())
      os << (value < 0 ? "-" : "");
    else
      os << (value < 0 ? " - " : " + ");
    return value < 0 ? -static_cast<uint64_t>(value) : value;
  };
  for (const Term &term : terms()) {
    uint64_t magnitude = printSign(term.coefficient);
    llvm::interleave(
        term.factors, os,
        [&](const AtomRef &atom) { printAtom(os, *atom, withBounds); }, " * ");
    if (magnitude != 1)
      os << " * " << magnitude;
  }
  if (offset != 0) {
    uint64_t magnitude = printSign(offset);
    os << magnitude;
  }
  return text;
}

llvm::raw_ostream &operator<<(llvm::raw_ostream &os, const Expr &expr) {
  return os << expr.str();
}

std::string toString(llvm::ArrayRef<Expr> values) {
  return "[" +
         llvm::join(
             llvm::map_range(values, [](const Expr &e) { return e.str(); }),
             ", ") +
         "]";
}

namespace {
class Parser {
public:
  Parser(StringRef &text, llvm::ArrayRef<Expr> extents)
      : text(text), extents(extents) {}

  std::optional<Expr> parse() {
    Expr result = sum();
    return valid ? std::optional(result) : std::nullopt;
  }

private:
  static constexpr unsigned maxDepth = 64;

  bool accept(StringRef token) {
    text = text.ltrim();
    return valid && text.consume_front(token);
  }
  void expect(StringRef token) { valid = accept(token); }

  int64_t integer() {
    int64_t value = 0;
    valid &= !text.consumeInteger(10, value);
    return value;
  }

  Expr sum() {
    Expr result = product();
    while (true) {
      if (accept("+"))
        result += product();
      else if (accept("-"))
        result += -product();
      else
        return result;
    }
  }

  Expr product() {
    Expr result = factor();
    while (accept("*"))
      result *= factor();
    return result;
  }

  Expr factor() {
    valid &= ++depth < maxDepth;
    Expr result;
    if (accept("-")) {
      result = -factor();
    } else if (accept("(")) {
      result = sum();
      expect(")");
    } else if (valid) {
      result =
          !text.empty() && llvm::isDigit(text.front()) ? integer() : named();
    }
    --depth;
    return result;
  }

  std::string name() {
    std::string result;
    while (!text.empty()) {
      if (text.front() == '%' && text.size() >= 3 &&
          llvm::all_of(text.substr(1, 2), llvm::isHexDigit)) {
        result += llvm::fromHex(text.substr(1, 2));
        text = text.drop_front(3);
      } else if (isNameCharacter(text.front()) &&
                 !(result.empty() && text.front() == '.')) {
        result += text.front();
        text = text.drop_front();
      } else {
        break;
      }
    }
    return result;
  }

  Expr call(Expr (*apply)(const Expr &, const Expr &), bool divides) {
    Expr lhs = sum();
    expect(",");
    Expr rhs = sum();
    expect(")");
    valid &= !divides || rhs.upperBound() > 0;
    return apply(lhs, rhs);
  }

  Expr dimension(StringRef word) {
    int64_t low = integer();
    expect(":");
    bool isOpen = text.ltrim().find_first_of(":@]") == 0;
    int64_t high = isOpen ? unbounded : integer();
    int64_t divisor = accept(":") ? integer() : 1;
    std::optional<int64_t> hint;
    if (accept("@"))
      hint = integer();
    expect("]");
    int64_t usual = hint.value_or(high);
    valid = valid && 0 <= low && low <= usual && usual <= high &&
            high <= unbounded && divisor > 0 && low % divisor == 0 &&
            (isOpen || high % divisor == 0);
    return valid ? Expr::dimension(word, low, high, divisor, hint) : Expr();
  }

  Expr named() {
    std::string word = name();
    if (!word.empty() && accept("["))
      return dimension(word);
    if (word == "ceildiv" && accept("("))
      return call(ceilDiv, /*divides=*/true);
    for (const Function &function : functions)
      if (word == function.name && accept("("))
        return call(function.apply, function.kind == Atom::FloorDiv ||
                                        function.kind == Atom::Mod);
    StringRef digits = word;
    unsigned id = 0;
    valid &= digits.consume_front("d") && !digits.getAsInteger(10, id) &&
             id < extents.size();
    return valid ? Expr::index(id, extents[id]) : Expr();
  }

  StringRef &text;
  llvm::ArrayRef<Expr> extents;
  unsigned depth = 0;
  bool valid = true;
};
} // namespace

std::optional<Expr> Expr::parse(StringRef &text, llvm::ArrayRef<Expr> extents) {
  return Parser(text, extents).parse();
}

} // namespace atlas
