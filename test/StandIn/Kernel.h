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
  /// From a shared library's bytes. Null if they don't load.
  static std::unique_ptr<Kernel> load(const std::string &library);
  /// A kernel with a name and no code, for a dry run.
  static std::unique_ptr<Kernel> placeholder(std::string name);

  Kernel() = default;
  Kernel(const Kernel &) = delete;
  ~Kernel();

  const KernelInfo &info() const { return *exported; }
  /// Its `__shared__` variables, with the sanitizer's red zones between them.
  std::span<std::byte> staticShared() const { return sharedVariables; }

  /// The dynamic shared memory that a launch may ask for.
  unsigned sharedLimit = 48 << 10;
  /// The blocks that a cluster may have.
  unsigned clusterLimit = 8;

private:
  int file = -1;
  void *library = nullptr;
  const KernelInfo *exported = nullptr;
  std::span<std::byte> sharedVariables;
  std::string placeholderName;
  KernelInfo placeholderInfo{};
};

struct Launch {
  const Kernel *kernel;
  Index grid;
  unsigned threads;
  unsigned sharedBytes;
  /// A copy of each parameter's bytes.
  std::vector<std::string> parameters;
  /// The blocks in each cluster, which are neighbours along x.
  unsigned cluster = 1;
};

} // namespace standin

#endif // ATLAS_TEST_STANDIN_KERNEL_H
