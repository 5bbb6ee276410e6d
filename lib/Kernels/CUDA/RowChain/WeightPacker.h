//===- WeightPacker.h - Stores a chain's weights for its kernel -----------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_WEIGHTPACKER_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_WEIGHTPACKER_H

#include "lib/Device/Device.h"
#include "lib/Kernels/CUDA/RowChain/PackedWeights.h"

namespace atlas {

/// Takes the products of fusions, whose weights it finds among their inputs.
class WeightPacker {
public:
  explicit WeightPacker(const Device &target) : target(target) {}

  /// Whether the weights are a strided matrix of floats in a constant.
  static bool canPack(MatmulOp product);

  PackedWeights chooseForm(MatmulOp product);
  /// Builds the constant of that form.
  mlir::Value pack(mlir::OpBuilder &builder, MatmulOp product);

private:
  struct Packing {
    PackedWeights form;
    /// Null until a chain needs them.
    mlir::ElementsAttr elements;
  };

  Packing &packingOf(MatmulOp product);
  PackedWeights findForm(MatmulOp product);
  mlir::ElementsAttr rearrange(MatmulOp product,
                               const PackedWeights &form) const;
  bool roundsToTF32(MatmulOp product) const;

  const Device &target;
  /// Products that read one constant alike share a packing, as the steps of an
  /// unrolled loop do. The key is its elements, the matrix's type, its origin
  /// and strides there, and whether it is rounded.
  llvm::DenseMap<std::tuple<mlir::Attribute, mlir::Type, int64_t, int64_t,
                            int64_t, unsigned>,
                 Packing>
      packings;
  /// The largest power of two that weights have been scaled by.
  int usualShift = 0;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_WEIGHTPACKER_H
