//===- Text.cpp - Types and lists, as users write them --------------------===//

#include "lib/Frontend/Text.h"

#include "lib/Frontend/Refusal.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas::importer {

static auto numpyTypes(Builder &b) {
  return std::to_array<std::pair<const char *, Type>>({
      {"bool", b.getI1Type()},
      {"int8", b.getI8Type()},
      {"int16", b.getI16Type()},
      {"int32", b.getI32Type()},
      {"int64", b.getI64Type()},
      {"uint8", b.getIntegerType(8, /*isSigned=*/false)},
      {"uint16", b.getIntegerType(16, /*isSigned=*/false)},
      {"uint32", b.getIntegerType(32, /*isSigned=*/false)},
      {"uint64", b.getIntegerType(64, /*isSigned=*/false)},
      {"float16", b.getF16Type()},
      {"bfloat16", b.getBF16Type()},
      {"float32", b.getF32Type()},
      {"float64", b.getF64Type()},
  });
}

const char *numpyName(Type element) {
  Builder builder(element.getContext());
  for (auto [name, type] : numpyTypes(builder))
    if (type == element)
      return name;
  llvm_unreachable("no tensor has such elements");
}

std::string typeName(Type element) {
  if (element.isF32())
    return "float";
  return element.isF64() ? "double" : numpyName(element);
}

Type findNumpyType(Builder &builder, StringRef name) {
  for (auto [known, type] : numpyTypes(builder))
    if (name == known)
      return type;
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
