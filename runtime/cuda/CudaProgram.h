//===- CudaProgram.h - A variant loaded on a GPU ----------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CUDA_CUDAPROGRAM_H
#define ATLAS_RUNTIME_CUDA_CUDAPROGRAM_H

#include "runtime/cuda/LoadedKernel.h"
#include "runtime/cuda/Pools.h"
#include "runtime/cuda/VariantChoice.h"
#include "runtime/format/Artifact.h"

namespace atlas::rt {

class CudaProgram final : public Program {
public:
  /// Loads the best variant that the card can run, and its constants.
  static Result<std::unique_ptr<Program>> load(const Artifact &artifact,
                                               int ordinal);
  explicit CudaProgram(const fb::ModuleT &module) : source(module) {}
  ~CudaProgram() override;

  const Description &describe() const override { return description; }
  PeakRates peakRates(fb::ElementType tensorCoreType) const override {
    return card.properties().peakRates(tensorCoreType);
  }
  MemoryPool &devicePool() const override { return *pools.device; }
  MemoryPool &pinnedPool() const override { return *pools.pinned; }
  Status checkReach(Address address) const override;
  Result<std::unique_ptr<Executor>> createExecutor() const override;

  const fb::ModuleT &module() const { return source; }
  const Gpu &gpu() const { return card; }
  const LoadedKernel &kernel(size_t index) const { return kernels[index]; }
  std::span<const Address> constants() const { return constantAddresses; }

  /// Programmatic dependent launch: a kernel may start before its producers
  /// end.
  bool usesDependentLaunch() const { return dependentLaunch; }

private:
  Status loadBestVariant(const fb::ModuleT &module);
  Status loadKernels(VariantChoice choice);
  Status configureKernels(const fb::VariantT &variant);
  Status uploadConstants(const Artifact &artifact);

  const fb::ModuleT &source;
  Gpu card;
  GpuPools pools;
  Description description;
  std::vector<LoadedKernel> kernels;
  MemoryPool::Block constantMemory;
  std::vector<Address> constantAddresses;
  bool dependentLaunch = false;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_CUDAPROGRAM_H
