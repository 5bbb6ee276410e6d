//===- CodeImage.h - CPU code, mapped and callable --------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CPU_CODEIMAGE_H
#define ATLAS_RUNTIME_CPU_CODEIMAGE_H

#include "runtime/format/artifact_generated.h"
#include "runtime/support/File.h"

namespace atlas::rt {

/// Its pages are writable while the imports are filled in, and executable
/// afterwards, never both.
class CodeImage {
public:
  static Result<CodeImage> load(const fb::CpuCodeT &code);

  /// Runs a kernel's tasks [begin, end). Returns null, or the message of the
  /// index check that failed, which lasts until this thread's next call.
  const char *call(const fb::CpuKernelT &kernel, const int64_t *args,
                   int64_t begin, int64_t end, void *scratch) const;

private:
  Mapping pages;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CPU_CODEIMAGE_H
