//===- Words.h - Phrases that listings and the summary share --------------===//

#ifndef ATLAS_TOOLS_COMPILE_WORDS_H
#define ATLAS_TOOLS_COMPILE_WORDS_H

#include "lib/Dialect/Types.h"
#include "llvm/Support/FormatVariadic.h"

namespace atlas {

/// `1 launch`, `2 launches`
inline std::string counted(uint64_t count, llvm::StringRef noun) {
  llvm::StringRef plural = noun.ends_with("ch") ? "es" : "s";
  return llvm::formatv("{0} {1}{2}", count, noun, count == 1 ? "" : plural);
}

/// `f16[batch, 768]`
inline std::string describeTensor(mlir::Type type) {
  return llvm::formatv("{0}{1}",
                       llvm::cast<mlir::ShapedType>(type).getElementType(),
                       toString(shapeOf(type)));
}

} // namespace atlas

#endif // ATLAS_TOOLS_COMPILE_WORDS_H
