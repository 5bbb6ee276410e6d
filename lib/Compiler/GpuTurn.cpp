//===- GpuTurn.cpp - Lets tuners time their candidates in turn ------------===//

#include "lib/Compiler/GpuTurn.h"

#include "runtime/support/DiskCache.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"

using namespace llvm;

namespace atlas {

GpuTurn::GpuTurn(StringRef device) {
  namespace fs = sys::fs;
  std::string folder = rt::DiskCache::defaultFolder();
  if (!folder.empty() && !fs::create_directories(folder) &&
      !fs::openFileForWrite(folder + "/tuning-" + device + ".lock", file,
                            fs::CD_OpenAlways))
    std::ignore = fs::lockFile(file);
}

GpuTurn::~GpuTurn() {
  // Closing the file releases its lock.
  if (file >= 0)
    std::ignore = sys::Process::SafelyCloseFileDescriptor(file);
}

} // namespace atlas
