//===- Utf8.h - A user's text, for JSON -----------------------------------===//

#ifndef ATLAS_LIB_SUPPORT_UTF8_H
#define ATLAS_LIB_SUPPORT_UTF8_H

#include "llvm/Support/JSON.h"

namespace atlas {

/// `text`, with U+FFFD for each byte that is not UTF-8.
inline std::string asUtf8(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

} // namespace atlas

#endif // ATLAS_LIB_SUPPORT_UTF8_H
