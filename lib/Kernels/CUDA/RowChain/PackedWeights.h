//===- PackedWeights.h - A chain's weights, as its kernel loads them ------===//
//
// A [K, N] matrix is padded with zeros to whole pieces of 16 columns by 64
// bytes of k. A piece is stored as a warp holds it: one or two loads of 16
// bytes a lane, whose words are in the order that `mma` takes them. In the
// stage's body, views turn that back into the matrix.
//
// TF32 keeps as many digits as f16 does. So weights for TF32 products are
// stored in f16, times a power of two, wherever that loses nothing more.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_PACKEDWEIGHTS_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_PACKEDWEIGHTS_H

#include "lib/Dialect/Builders.h"

#include <optional>

namespace atlas {

struct PackedWeights {
  static constexpr int64_t tileColumns = 16, kTileBytes = 64;

  int64_t depth = 0, columns = 0;
  /// The type that is multiplied, and that which is stored.
  mlir::Type element, stored;
  /// What the stored values are multiplied by.
  double factor = 1;

  /// The form of a matmul's right operand, if it is what unpack() builds from
  /// an argument; and then that argument.
  static std::optional<PackedWeights> match(mlir::Value rhs);
  static mlir::BlockArgument sourceOf(mlir::Value rhs);

  int64_t tiles() const { return llvm::divideCeilSigned(columns, tileColumns); }
  int64_t kTiles() const {
    return llvm::divideCeilSigned(depth * byteWidth(element), kTileBytes);
  }
  /// A lane's loads for one piece.
  int64_t loads() const { return stored == element ? 2 : 1; }

  mlir::RankedTensorType type() const;
  /// Where the weight (k, n) is in a tensor of that type.
  int64_t offsetOf(int64_t k, int64_t n) const;
  /// The inverse: k and n, which are past the matrix where `index` is padding.
  std::pair<Expr, Expr> weightAt(llvm::ArrayRef<Expr> index) const;
  /// The matrix, from such a tensor.
  mlir::Value unpack(TensorBuilder &builder, mlir::Value packed) const;
  /// The inverse, where `stored` is `element`.
  mlir::Value pack(TensorBuilder &builder, mlir::Value matrix) const;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_PACKEDWEIGHTS_H
