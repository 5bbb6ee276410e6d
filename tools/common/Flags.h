//===- Flags.h - The flag parser of atlas-compile and atlas-run -----------===//
//
// A tool describes its flags in a table:
//
//   std::vector<Flag> table{
//       {"-o", "FILE", "where to write", store(output)},
//       {"--quiet", "", "print nothing", enable(quiet)}};
//
// A value follows `=`, or is the next word if that doesn't start with `--`.
// `-h` stands for `--help`.
//
// This is not absl::flags, whose flags are global, cannot be repeated or have
// hyphens, and end the process when they are wrong. Abseil would also be a
// shared dependency of atlas-run.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TOOLS_COMMON_FLAGS_H
#define ATLAS_TOOLS_COMMON_FLAGS_H

#include "runtime/support/Status.h"

#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

namespace atlas::flags {

/// The command line itself is wrong. Tools exit with the status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void misuse(const Parts &...message) {
  throw UsageError(rt::concat(message...));
}

/// Takes a flag's value, once for each time that the flag is given. It calls
/// `misuse` on a bad one, and the parser adds the flag's name.
using Action = std::function<void(const std::string &value)>;

struct Flag {
  std::string_view name;
  /// What `--help` calls the value; empty for a flag that takes none.
  std::string_view value;
  /// May have several lines.
  std::string_view help;
  Action action;
};

inline Action enable(bool &flag) {
  return [&flag](const std::string &) { flag = true; };
}
/// The last value wins.
inline Action store(std::string &text) {
  return [&text](const std::string &value) { text = value; };
}
inline Action append(std::vector<std::string> &list) {
  return [&list](const std::string &value) { list.push_back(value); };
}

/// Runs the flags' actions in the order of `words`, which leave out the
/// program's name, and returns the words that are no flags. Throws UsageError.
std::vector<std::string> parse(std::span<const char *const> words,
                               std::span<const Flag> table);

/// The table as `--help` prints it.
std::string describe(std::span<const Flag> table);

} // namespace atlas::flags

#endif // ATLAS_TOOLS_COMMON_FLAGS_H
