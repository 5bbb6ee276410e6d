//===- Call.h - One call of the C API, as an op sees it -------------------===//
//
// The builder's ops and the library's graphs are rows of two tables. A row
// says how many inputs it takes and which options, and its function reads them:
//
//   {"iota", 0, 0, "count", [](Builder &b, const Call &call) {
//      return b.graph.iota(call.size("count"));
//    }}
//
// Whatever is wrong is refused, as in the importer.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_BUILDER_CALL_H
#define ATLAS_LIB_BUILDER_CALL_H

#include "atlas/builder.h"
#include "lib/Frontend/Refusal.h"
#include "lib/Support/Expr.h"

#include <map>
#include <span>

namespace atlas::builder {

using importer::refuse;
using importer::require;

/// What an op accepts. `options` are separated by spaces.
struct Signature {
  llvm::StringRef name;
  size_t minInputs, maxInputs;
  llvm::StringRef options;
};

class Call {
public:
  explicit Call(const atlas_call &call);

  /// Refuses inputs and options that don't fit.
  void check(const Signature &signature) const;

  bool has(llvm::StringRef name) const { return options.contains(name.str()); }
  /// These refuse an option that is missing and has no `fallback`.
  std::string text(llvm::StringRef name,
                   std::optional<llvm::StringRef> fallback = {}) const;
  int64_t integer(llvm::StringRef name, int64_t min, int64_t max,
                  std::optional<int64_t> fallback = {}) const;
  /// It must be finite.
  double real(llvm::StringRef name, std::optional<double> fallback = {}) const;
  double positive(llvm::StringRef name,
                  std::optional<double> fallback = {}) const;
  Expr size(llvm::StringRef name) const;
  bool flag(llvm::StringRef name, bool fallback = false) const {
    return integer(name, 0, 1, fallback) != 0;
  }
  /// One of `allowed`; if the option is missing, the first.
  std::string choice(llvm::StringRef name,
                     llvm::ArrayRef<llvm::StringRef> allowed) const;

  bool isList(llvm::StringRef name) const {
    return text(name).starts_with('[');
  }
  /// A single value counts as a list of one.
  std::vector<std::string> items(llvm::StringRef name) const;
  std::vector<double> reals(llvm::StringRef name) const;
  std::vector<int64_t> integers(llvm::StringRef name) const;
  atlas::Shape sizes(llvm::StringRef name) const;

  std::string op;
  std::span<const atlas_value> inputs;
  std::map<std::string, std::string> options;
};

/// Refuses text that is no size.
Expr parseSize(llvm::StringRef text);

/// Runs the body of a function of the C API, and returns its status.
int guarded(llvm::function_ref<void()> body);

} // namespace atlas::builder

#endif // ATLAS_LIB_BUILDER_CALL_H
