//===- Select.cpp - Points a program's runtime at the stand-in ------------===//

#include "Paths.h"

#include <cstdlib>
#include <string>
#include <sys/resource.h>

[[gnu::constructor]] static void selectStandIn() {
  std::string folder = standin::buildFolder;
  setenv("ATLAS_CUDA_DRIVER", (folder + "/libcuda.so.1").c_str(), 0);
  setenv("ATLAS_NVRTC", (folder + "/libnvrtc.so.13").c_str(), 0);
  setenv("ATLAS_CACHE_DIR", (folder + "/cache/" + standin::fingerprint).c_str(),
         0);

  // Each loaded kernel keeps a file open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

/// A fake stack for each of a thousand fibers would be slow.
extern "C" [[gnu::visibility("default")]] const char *__asan_default_options() {
  return "detect_stack_use_after_return=0:allocator_may_return_null=1";
}

/// The trace names the kernel that made a misaligned access.
extern "C" [[gnu::visibility("default")]] const char *
__ubsan_default_options() {
  return "print_stacktrace=1";
}
