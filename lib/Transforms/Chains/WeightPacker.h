//===- WeightPacker.h - Stores a chain's weights for its kernel -----------===//

#ifndef ATLAS_LIB_TRANSFORMS_CHAINS_WEIGHTPACKER_H
#define ATLAS_LIB_TRANSFORMS_CHAINS_WEIGHTPACKER_H

#include "atlas/Analysis/Schedule/RowChainWeights.h"
#include "atlas/Analysis/Target.h"

namespace atlas {

/// Takes the products of fusions, whose weights it finds among their inputs.
class WeightPacker {
public:
  explicit WeightPacker(const Target &target) : target(target) {}

  /// Whether the weights are a strided matrix of floats in a constant.
  static bool canPack(MatmulOp product);

  PackedWeights chooseForm(MatmulOp product);
  /// Builds the constant of that form.
  mlir::Value pack(mlir::OpBuilder &builder, MatmulOp product);

private:
  bool roundsToTF32(MatmulOp product) const;

  const Target &target;
  llvm::DenseMap<mlir::Operation *, PackedWeights> forms;
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_CHAINS_WEIGHTPACKER_H
