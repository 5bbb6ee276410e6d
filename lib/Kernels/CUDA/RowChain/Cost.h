//===- Cost.h - How long a row chain takes --------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_COST_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_COST_H

#include "lib/Kernels/CUDA/RowChain/Layout.h"
#include "lib/Kernels/CostModel.h"

namespace atlas {

/// The rows that a cluster takes at most.
constexpr int64_t maxChainTileRows = 64;
/// Over more waves of blocks throughput rules, where other families do better.
constexpr int64_t maxChainWaves = 2;

/// Whether a block's registers and shared memory fit, and the waves are few.
bool isWorthwhile(const RowChain &chain, const RowChainSchedule &schedule,
                  const RowChainLayout &layout, const Device &device);

Estimate estimateRowChain(const RowChain &chain,
                          const RowChainSchedule &schedule,
                          const RowChainLayout &block, const Device &device);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_COST_H
