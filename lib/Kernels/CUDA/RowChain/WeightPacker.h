//===- WeightPacker.h - Stores a chain's weights for its kernel -----------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_WEIGHTPACKER_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_WEIGHTPACKER_H

#include "lib/Device/Device.h"
#include "lib/Kernels/CUDA/RowChain/PackedWeights.h"

#include <mutex>

namespace atlas {

/// Whether a matmul's weights are a strided matrix of floats in a constant or
/// a parameter.
bool canPackWeights(MatmulOp product);

/// Matmuls that read one constant alike have the same key, as the iterations of
/// an unrolled loop do: its elements or a parameter's name, the matrix's type,
/// its origin and strides there, and whether it is rounded to TF32.
using WeightsKey = std::tuple<mlir::Attribute, mlir::Type, int64_t, int64_t,
                              int64_t, unsigned>;

/// Tells what form weights will have, up to their factor. That takes a pass
/// over them, so it remembers the answers.
class WeightForms {
public:
  PackedWeights formOf(MatmulOp product, const Device &device);

private:
  std::mutex mutex;
  llvm::DenseMap<WeightsKey, PackedWeights> forms;
};

class WeightPacker {
public:
  explicit WeightPacker(const Device &device) : device(device) {}

  /// Gives each matmul of `fusion` packed weights, unless it has them.
  void pack(FusionOp fusion);

private:
  struct Packing {
    PackedWeights form;
    /// Null for a parameter.
    mlir::ElementsAttr elements;
  };

  const Packing &packingOf(MatmulOp product);

  const Device &device;
  llvm::DenseMap<WeightsKey, Packing> packings;
  /// The largest power of two that weights have been scaled by.
  int usualShift = 0;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_WEIGHTPACKER_H
