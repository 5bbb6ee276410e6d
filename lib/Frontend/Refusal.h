//===- Refusal.h - How a front end rejects a model ------------------------===//
//
// A model is untrusted, so nearly every line of a front end can find a fault.
// Rather than thread a status through each formula, it throws a Refusal, which
// the front end turns into a diagnostic at the op being built. No exception
// leaves a front end, or passes through a frame of MLIR's.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_REFUSAL_H
#define ATLAS_LIB_FRONTEND_REFUSAL_H

#include "lib/Frontend/Needs.h"
#include "lib/Support/Expr.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>
#include <vector>

namespace atlas::importer {

struct Refusal {
  /// What is wrong. Where TensorBuilder has reported that, only where.
  std::string message;
  /// What to do about it.
  std::vector<std::string> notes;
  /// What would mend it, if it were known at compile time.
  Needs needs;
};

/// Takes a format and its arguments, as llvm::formatv does.
template <typename... Arguments>
[[noreturn]] void refuse(const char *format, const Arguments &...arguments) {
  throw Refusal{llvm::formatv(format, arguments...).str()};
}

template <typename... Arguments>
void require(bool condition, const char *format,
             const Arguments &...arguments) {
  if (!condition)
    refuse(format, arguments...);
}

/// Runs `action`, and starts any refusal of its with, say, "input 'x': ".
template <typename Action>
auto about(llvm::StringRef kind, llvm::StringRef name, Action action) {
  try {
    return action();
  } catch (Refusal &refusal) {
    refusal.message.insert(0, llvm::formatv("{0} '{1}': ", kind, name).str());
    throw;
  }
}

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_REFUSAL_H
