//===- Text.h - Types and lists, as users write them ----------------------===//

#ifndef ATLAS_LIB_FRONTEND_TEXT_H
#define ATLAS_LIB_FRONTEND_TEXT_H

#include "mlir/IR/Builders.h"

namespace atlas::importer {

/// NumPy's name for an element type, such as `float32`, as a C string.
const char *numpyName(mlir::Type element);
/// The same, but `float` and `double` as C spells them.
std::string typeName(mlir::Type element);
/// The inverse of numpyName, or null.
mlir::Type findNumpyType(mlir::Builder &builder, llvm::StringRef name);
/// Refuses a name that is no type's.
mlir::Type parseNumpyType(mlir::Builder &builder, llvm::StringRef name);

/// Splits at the commas that are outside brackets, and trims the parts.
llvm::SmallVector<llvm::StringRef> splitList(llvm::StringRef text);

/// The letters, digits and underscores that `text` starts with, unless the
/// first is a digit.
llvm::StringRef leadingIdentifier(llvm::StringRef text);
inline bool isIdentifier(llvm::StringRef text) {
  return !text.empty() && leadingIdentifier(text) == text;
}

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_TEXT_H
