//===- Json.h - Writing JSON ------------------------------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SUPPORT_JSON_H
#define ATLAS_RUNTIME_SUPPORT_JSON_H

#include "runtime/support/Status.h"

#include <vector>

namespace atlas::rt::json {

std::string string(std::string_view text);

/// With `digits` significant digits, whatever the locale.
std::string number(double value, int digits = 7);

/// Names, and values that are already JSON.
using Members = std::vector<std::pair<const char *, std::string>>;

std::string object(const Members &members);

template <typename Range, typename ToJson>
std::string array(const Range &elements, ToJson toJson) {
  std::string text;
  for (const auto &element : elements)
    text += concat(text.empty() ? "" : ", ", toJson(element));
  return concat("[", text, "]");
}

} // namespace atlas::rt::json

#endif // ATLAS_RUNTIME_SUPPORT_JSON_H
