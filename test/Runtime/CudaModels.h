//===- CudaModels.h - Small models for a GPU or its stand-in ----*- C++ -*-===//

#ifndef ATLAS_TEST_RUNTIME_CUDAMODELS_H
#define ATLAS_TEST_RUNTIME_CUDAMODELS_H

#include "Testing.h"

namespace atlas::test {

/// Empty if there is one.
std::string whyNoGpu();

/// Skips its tests, and says why, where there is no GPU.
class CudaTest : public testing::Test {
protected:
  void SetUp() override;
};

/// Adds a variant whose kernels can use the compiler's device prelude.
void addCudaVariant(ModuleBuilder &b, uint32_t capability = 0,
                    bool exact = false);

/// Adds a kernel with the given parameters and body.
uint32_t addKernel(ModuleBuilder &b, const std::string &name,
                   const std::string &definition, uint32_t threads,
                   uint32_t sharedBytes = 0, uint32_t cluster = 1);

/// Adds the kernel `add`(a, b, sum, n), for blocks of 128 elements. It releases
/// its consumers at once, so a missing edge or wait shows.
uint32_t addAddKernel(ModuleBuilder &b);
uint32_t launchAdd(ModuleBuilder &b, const Buffer &left, const Buffer &right,
                   const Buffer &sum, const Size &n, Steps after = {});

/// y = 9 * x + 1, for a vector x of up to 4096 elements. Its plan forks, has
/// a copy, and joins kernels with each other and with the copy.
ModuleBuilder makeDiamond(uint32_t capability = 0, bool exact = false);

} // namespace atlas::test

#endif // ATLAS_TEST_RUNTIME_CUDAMODELS_H
