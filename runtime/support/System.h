//===- System.h - The environment, processors and libraries -----*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SUPPORT_SYSTEM_H
#define ATLAS_RUNTIME_SUPPORT_SYSTEM_H

#include "runtime/support/Status.h"

#include <vector>

namespace atlas::rt {

/// An environment variable's value; empty if it is unset.
std::string environment(const char *name);

/// Whether an environment variable is set to anything but "" or "0".
bool environmentFlag(const char *name);

/// How many threads can run at once, given the affinity mask and the CPU quotas
/// of the control group and its ancestors. /proc and /sys are under `root`.
unsigned availableProcessors(const std::string &root = "");

/// The paths of the control groups that limit this process's share of
/// `controller`: its own, and all above it.
std::vector<std::string> controlGroups(const std::string &controller,
                                       const std::string &root);

/// A library from dlopen. It stays loaded until the process ends, because
/// NVIDIA's libraries keep threads and exit handlers.
class SharedLibrary {
public:
  static Result<SharedLibrary> open(const std::string &name,
                                    bool exportsSymbols = false);

  /// Among the program and the libraries that export their symbols.
  static void *findInProcess(const char *symbol);

  /// The folder of the loaded file that holds `address`.
  static std::string folderOf(const void *address);

  /// Null if there is no such symbol.
  void *find(const char *symbol) const;

  template <typename Function>
  Status bind(const char *symbol, Function *&function) const {
    function = reinterpret_cast<Function *>(find(symbol));
    if (!function)
      return failure(Code::Unavailable, name, " lacks ", symbol);
    return {};
  }

private:
  SharedLibrary(std::string name, void *handle)
      : name(std::move(name)), handle(handle) {}

  std::string name;
  void *handle;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_SYSTEM_H
