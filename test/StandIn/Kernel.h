//===- Kernel.h - A loaded kernel, and one launch of it ---------*- C++ -*-===//

#ifndef ATLAS_TEST_STANDIN_KERNEL_H
#define ATLAS_TEST_STANDIN_KERNEL_H

#include "KernelAbi.h"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace standin {

class Kernel {
public:
  /// Null if the image is not one of the stand-in's.
  static std::unique_ptr<Kernel> load(const void *image);

  Kernel() = default;
  Kernel(const Kernel &) = delete;
  ~Kernel();

  const KernelInfo &info() const { return *exported; }
  /// Its `__shared__` variables, with the sanitizer's red zones between them.
  std::span<std::byte> staticShared() const { return sharedVariables; }

  /// The dynamic shared memory that a launch may ask for.
  unsigned sharedLimit = 48 << 10;

private:
  int file = -1;
  void *library = nullptr;
  const KernelInfo *exported = nullptr;
  std::span<std::byte> sharedVariables;
};

struct Launch {
  const Kernel *kernel;
  Index grid;
  unsigned threads;
  unsigned sharedBytes;
  /// A copy of each parameter's bytes.
  std::vector<std::string> parameters;
};

} // namespace standin

#endif // ATLAS_TEST_STANDIN_KERNEL_H
