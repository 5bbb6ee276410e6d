//===- System.cpp - The environment, processors and libraries -------------===//

#include "runtime/support/System.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <dlfcn.h>
#include <fstream>
#include <sched.h>
#include <thread>

namespace atlas::rt {
namespace {

unsigned processorsInAffinityMask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0)
    return std::thread::hardware_concurrency();
  return CPU_COUNT(&mask);
}

/// The quota of one control group, of either version, rounded up.
unsigned processorsInQuota(const std::string &root, const std::string &group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(root + "/sys/fs/cgroup" + group + "/cpu.max") >> quota >>
        period)) {
    std::string prefix = root + "/sys/fs/cgroup/cpu" + group + "/cpu.cfs_";
    std::ifstream(prefix + "quota_us") >> quota;
    std::ifstream(prefix + "period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : UINT_MAX;
}

} // namespace

std::vector<std::string> controlGroups(const std::string &controller,
                                       const std::string &root) {
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string group;
  // Each line is "id:controllers:path", with no controllers in version 2.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') &&
       std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    bool isNamed =
        concat(",", controllers, ",").find(concat(",", controller, ",")) !=
        std::string::npos;
    if (isNamed || controllers.empty())
      group = path;
    if (isNamed)
      break;
  }
  std::vector<std::string> paths{""};
  for (; group.starts_with('/'); group.erase(group.rfind('/')))
    paths.push_back(group);
  return paths;
}

std::string environment(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

bool environmentFlag(const char *name) {
  std::string value = environment(name);
  return !value.empty() && value != "0";
}

unsigned availableProcessors(const std::string &root) {
  unsigned count = processorsInAffinityMask();
  for (const std::string &group : controlGroups("cpu", root))
    count = std::min(count, processorsInQuota(root, group));
  return std::max(count, 1U);
}

void *SharedLibrary::findInProcess(const char *symbol) {
  return dlsym(RTLD_DEFAULT, symbol);
}

Result<SharedLibrary> SharedLibrary::open(const std::string &name,
                                          bool exportsSymbols) {
  void *handle = dlopen(name.c_str(),
                        RTLD_NOW | (exportsSymbols ? RTLD_GLOBAL : RTLD_LOCAL));
  if (!handle)
    return failure(Code::Unavailable, dlerror());
  return SharedLibrary(name, handle);
}

std::string SharedLibrary::folderOf(const void *address) {
  Dl_info info{};
  std::string path = dladdr(address, &info) ? info.dli_fname : "";
  size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

void *SharedLibrary::find(const char *symbol) const {
  return dlsym(handle, symbol);
}

} // namespace atlas::rt
