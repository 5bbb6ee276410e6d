//===- Text.cpp - Types and lists, as users write them --------------------===//

#include "lib/Import/Text.h"

#include "atlas/runtime.h"
#include "lib/Import/TensorReader.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas::importer {

const char *numpyName(Type element) {
  return atlas_type_name(static_cast<atlas_type>(exportType(element)));
}

Type findNumpyType(Builder &builder, StringRef name) {
  for (int number = ATLAS_FLOAT32; number <= ATLAS_BFLOAT16; ++number)
    if (auto type = static_cast<atlas_type>(number);
        atlas_type_size(type) > 0 && name == atlas_type_name(type))
      return importType(builder, number, name);
  return {};
}

Type parseNumpyType(Builder &builder, StringRef name) {
  Type type = findNumpyType(builder, name);
  require(type != nullptr,
          "'{0}' is not a supported type, such as float32, bfloat16 or int64",
          name);
  return type;
}

SmallVector<StringRef> splitList(StringRef text) {
  SmallVector<StringRef> parts;
  size_t start = 0;
  int64_t depth = 0;
  for (auto [position, c] : llvm::enumerate(text)) {
    if (c == '(' || c == '[')
      ++depth;
    else if (c == ')' || c == ']')
      --depth;
    else if (c == ',' && depth == 0)
      parts.push_back(
          text.slice(std::exchange(start, position + 1), position).trim());
  }
  if (!text.trim().empty())
    parts.push_back(text.drop_front(start).trim());
  return parts;
}

StringRef leadingIdentifier(StringRef text) {
  if (text.empty() || llvm::isDigit(text.front()))
    return {};
  return text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
}

} // namespace atlas::importer
