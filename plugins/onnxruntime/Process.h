//===- Process.h - A child process, and its files ---------------*- C++ -*-===//
//
// All that passes to and from the child is in files that have no name, which
// nothing can leave behind.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_PROCESS_H
#define ATLAS_PLUGINS_ONNXRUNTIME_PROCESS_H

#include "runtime/support/File.h"

#include <vector>

namespace atlas::ort {

/// A file in memory. A child inherits it only if runProcess() passes it on.
class MemoryFile {
public:
  MemoryFile();

  int descriptor() const { return file.get(); }
  /// Opens it, here or in that child.
  std::string path() const { return file.path(); }
  void append(std::string_view bytes) const;
  rt::Mapping read() const;

private:
  rt::Descriptor file;
};

/// A child's standard streams.
struct Printed {
  std::string output, errors;
};

/// Runs a program to its end. There is no exit status, because a host that
/// ignores SIGCHLD or reaps every child would hide it.
Printed runProcess(std::vector<std::string> command,
                   std::span<const MemoryFile *const> passed = {});

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_PROCESS_H
