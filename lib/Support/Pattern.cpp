//===- Pattern.cpp - Names with wildcards ---------------------------------===//

#include "lib/Support/Pattern.h"

using llvm::StringRef;

namespace atlas {

std::optional<Captures> matchPattern(StringRef pattern, StringRef name) {
  llvm::SmallVector<StringRef> texts;
  pattern.split(texts, '*');
  if (texts.size() == 1)
    return pattern == name ? std::optional(Captures()) : std::nullopt;
  if (!name.consume_front(texts.front()) || !name.consume_back(texts.back()))
    return std::nullopt;
  Captures parts;
  for (StringRef text : llvm::ArrayRef(texts).drop_front().drop_back()) {
    size_t position = name.find(text);
    if (position == StringRef::npos)
      return std::nullopt;
    parts.push_back(name.take_front(position));
    name = name.drop_front(position + text.size());
  }
  parts.push_back(name);
  return parts;
}

std::string fillPattern(StringRef pattern, llvm::ArrayRef<StringRef> parts) {
  std::string name;
  for (StringRef part : parts) {
    auto [text, rest] = pattern.split('*');
    name.append(text).append(part);
    pattern = rest;
  }
  return name.append(pattern);
}

} // namespace atlas
