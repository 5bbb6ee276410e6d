//===- Json.cpp - Writing JSON --------------------------------------------===//

#include "runtime/support/Json.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace atlas::rt::json {

std::string string(std::string_view text) {
  constexpr const char *digits = "0123456789abcdef";
  std::string quoted = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\')
      quoted += {'\\', c};
    else if (static_cast<unsigned char>(c) < ' ')
      quoted += {'\\', 'u', '0', '0', digits[c / 16], digits[c % 16]};
    else
      quoted += c;
  }
  return quoted + "\"";
}

std::string number(double value, int digits) {
  if (!std::isfinite(value))
    return "null";
  char text[32];
  std::snprintf(text, sizeof text, "%.*g", digits, value);
  std::ranges::replace(text, ',', '.');
  return text;
}

std::string object(const Members &members) {
  std::string text;
  for (const auto &[key, value] : members)
    text += concat(text.empty() ? "" : ", ", string(key), ": ", value);
  return concat("{", text, "}");
}

} // namespace atlas::rt::json
