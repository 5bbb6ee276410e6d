//===- CpuProgram.h - A variant loaded for the CPU --------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CPU_CPUPROGRAM_H
#define ATLAS_RUNTIME_CPU_CPUPROGRAM_H

#include "runtime/core/Backend.h"
#include "runtime/cpu/CodeImage.h"
#include "runtime/format/Artifact.h"

namespace atlas::rt {

class CpuProgram final : public Program {
public:
  /// The variant that uses the most of this processor's extensions.
  static Result<const fb::VariantT *> chooseVariant(const fb::ModuleT &module);
  /// Loads that variant.
  static Result<std::unique_ptr<Program>> load(const Artifact &artifact);

  const Description &describe() const override { return description; }
  PeakRates peakRates(fb::ElementType) const override { return {}; }
  MemoryPool &devicePool() const override { return *pool; }
  MemoryPool &pinnedPool() const override { return *pool; }
  bool survivesFork() const override { return true; }
  Result<std::unique_ptr<Executor>> createExecutor() const override;

  const CodeImage &code() const { return image; }
  std::span<const Address> constants() const { return constantAddresses; }

private:
  Description description;
  std::shared_ptr<MemoryPool> pool;
  CodeImage image;
  /// Keeps the constants in memory.
  std::optional<Artifact> weights;
  std::vector<Address> constantAddresses;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CPU_CPUPROGRAM_H
