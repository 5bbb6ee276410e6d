//===- Options.h - The command line of atlas-compile ----------------------===//

#ifndef ATLAS_TOOLS_COMPILE_OPTIONS_H
#define ATLAS_TOOLS_COMPILE_OPTIONS_H

#include "lib/Compiler/CompileRequest.h"
#include "tools/atlas-compile/Listings.h"

#include <absl/status/statusor.h>
#include <span>

namespace atlas {

/// What to compile, and what to print about it.
struct Options {
  /// `words` leave out the program's name. A failure is one of usage.
  static absl::StatusOr<Options> parse(std::span<const char *const> words);
  static std::string helpText();

  CompileRequest request;
  std::optional<Listing> listing;
  bool check = false, json = false, quiet = false;
  bool help = false, version = false, operators = false;
};

} // namespace atlas

#endif // ATLAS_TOOLS_COMPILE_OPTIONS_H
