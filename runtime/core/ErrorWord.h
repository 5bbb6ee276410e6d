//===- ErrorWord.h - Where kernels report bad data --------------*- C++ -*-===//
//
// A kernel that meets a bad index or a zero divisor stays in bounds, and writes
// the error's number to its context's word, unless a lower number is there. The
// word is pinned host memory, which a GPU reaches at the same address. So the
// host reads it with no copy, and a run with no error never touches it.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_ERRORWORD_H
#define ATLAS_RUNTIME_CORE_ERRORWORD_H

#include "runtime/core/Model.h"

namespace atlas::rt {

/// The failure that a nonzero word stands for.
Status describeRunError(const fb::ModuleT &module, uint32_t number);

class ErrorWord {
public:
  /// The model must outlive the word.
  explicit ErrorWord(const Model &model) : model(model) {}
  /// Makes a note of an error that no call has reported.
  ~ErrorWord();

  /// The address for kernels; 0 if the model has no run-time errors.
  Result<Address> reserve();

  /// The error that a kernel has written so far, if any. Does not wait.
  Status peek() const;
  /// Returns the word, and clears it. The kernels must have finished.
  uint32_t take();

private:
  uint32_t load() const;
  void clear();

  const Model &model;
  MemoryPool::Block memory;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_ERRORWORD_H
