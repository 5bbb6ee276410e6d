//===- Pattern.h - Names with wildcards -----------------------------------===//
//
// `*` stands for any text. Nothing else is special, since a model's names hold
// every other character.
//
//   matchPattern("past.*.*", "past.3.key");        // {"3", "key"}
//   fillPattern("present.*.*", {"3", "key"});      // "present.3.key"
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_SUPPORT_PATTERN_H
#define ATLAS_LIB_SUPPORT_PATTERN_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <optional>

namespace atlas {

using Captures = llvm::SmallVector<llvm::StringRef, 2>;

/// What each `*` stands for, the earlier ones as short as can be.
std::optional<Captures> matchPattern(llvm::StringRef pattern,
                                     llvm::StringRef name);

/// `pattern` has a `*` for each of `parts`.
std::string fillPattern(llvm::StringRef pattern,
                        llvm::ArrayRef<llvm::StringRef> parts);

} // namespace atlas

#endif // ATLAS_LIB_SUPPORT_PATTERN_H
