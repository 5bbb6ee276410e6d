//===- values.hpp - The builder's types, sizes and options ------*- C++ -*-===//

#ifndef ATLAS_BUILDER_VALUES_HPP
#define ATLAS_BUILDER_VALUES_HPP

#include "atlas/builder.h"

#include <array>
#include <charconv>
#include <concepts>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace atlas::builder {

/// The caller's line, which a default argument captures.
using Site = std::source_location;

/// Its message starts with the file and the line at fault.
class Error : public std::runtime_error {
public:
  using runtime_error::runtime_error;
};

/// An element type, by NumPy's name.
struct Type {
  std::string_view name;

  bool operator==(const Type &) const = default;
  bool isFloat() const { return name.find("float") != std::string_view::npos; }
  bool is16BitFloat() const { return name.ends_with("float16"); }
};

inline constexpr Type float16{"float16"}, bfloat16{"bfloat16"},
    float32{"float32"}, float64{"float64"}, int8{"int8"}, int16{"int16"},
    int32{"int32"}, int64{"int64"}, uint8{"uint8"}, uint16{"uint16"},
    uint32{"uint32"}, uint64{"uint64"}, boolean{"bool"};

/// A number, or arithmetic on named dimensions. Division rounds down.
class Size {
public:
  Size(std::integral auto value)
      : spelling(std::to_string(value)), plain(spelling),
        least(static_cast<int64_t>(value)), most(least) {}

  /// From the C API's text.
  explicit Size(const std::string &text) {
    atlas_size size;
    if (atlas_size_simplify(text.c_str(), &size))
      throw Error(atlas_builder_error());
    spelling = size.text;
    plain = size.label;
    least = size.min;
    most = size.max;
  }

  const std::string &text() const { return spelling; }
  /// `batch * 2`
  const std::string &label() const { return plain; }
  int64_t min() const { return least; }
  int64_t max() const { return most; }
  bool isFixed() const { return least == most; }

  bool operator==(const Size &other) const = default;
  friend Size operator+(const Size &a, const Size &b) {
    return a.infix("+", b);
  }
  friend Size operator-(const Size &a, const Size &b) {
    return a.infix("-", b);
  }
  friend Size operator*(const Size &a, const Size &b) {
    return a.infix("*", b);
  }
  friend Size operator/(const Size &a, const Size &b) {
    return a.call("floordiv", b);
  }
  friend Size operator%(const Size &a, const Size &b) {
    return a.call("mod", b);
  }

private:
  Size infix(const std::string &symbol, const Size &other) const {
    return Size("(" + spelling + ")" + symbol + "(" + other.spelling + ")");
  }
  Size call(const std::string &function, const Size &other) const {
    return Size(function + "(" + spelling + ", " + other.spelling + ")");
  }

  std::string spelling, plain;
  int64_t least = 0, most = 0;
};

using Shape = std::vector<Size>;
using Axes = std::vector<int64_t>;

/// A word, a type, a number, a size, or a list of those.
class OptionValue {
public:
  OptionValue(const char *word) : spelling(word) {}
  OptionValue(std::string word) : spelling(std::move(word)) {}
  OptionValue(Type type) : spelling(type.name) {}
  OptionValue(const Size &size) : spelling(size.text()) {}
  OptionValue(std::integral auto value) : spelling(std::to_string(value)) {}
  OptionValue(double value) {
    std::array<char, 32> digits{};
    spelling.assign(
        digits.data(),
        std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  }
  OptionValue(std::initializer_list<OptionValue> items) { join(items); }
  template <typename Item>
  OptionValue(const std::vector<Item> &items) {
    join(items);
  }

  const std::string &text() const { return spelling; }

private:
  void join(const auto &items) {
    for (const auto &item : items)
      spelling += (spelling.empty() ? "" : ", ") + OptionValue(item).spelling;
    spelling = "[" + spelling + "]";
  }

  std::string spelling;
};

struct Option {
  std::string name;
  OptionValue value;
};

/// `{{"axes", {0, 1}}, {"keepdims", false}}`
using Options = std::vector<Option>;

} // namespace atlas::builder

#endif // ATLAS_BUILDER_VALUES_HPP
