//===- Kernel.h - The kernel of `cpu_attention` ---------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_ATTENTION_KERNEL_H
#define ATLAS_LIB_KERNELS_CPU_ATTENTION_KERNEL_H

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/CPU/Common/Blocking.h"

namespace atlas::cpu {

struct AttentionSchedule {
  /// The elements in a vector, and the queries in a register tile.
  int64_t vector = 0, tileRows = 0;
  /// The tile's width in vectors: for Q K^T, and for the product with V.
  int64_t tileVectors = 0, valueVectors = 0;
  /// The queries of a task, and the keys whose scores it holds at once.
  int64_t rows = 0, keys = 0;

  RegisterTile keyTile() const { return {tileRows, tileVectors, vector}; }
  RegisterTile valueTile() const { return {tileRows, valueVectors, vector}; }

  static constexpr auto fields() {
    using S = AttentionSchedule;
    return std::array{Field("vector", &S::vector),
                      Field("tile_rows", &S::tileRows),
                      Field("tile_vectors", &S::tileVectors),
                      Field("value_vectors", &S::valueVectors),
                      Field("rows", &S::rows),
                      Field("keys", &S::keys)};
  }
};

void emitAttentionKernel(KernelEmitter &e, AttentionOp op,
                         const AttentionSchedule &schedule);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_ATTENTION_KERNEL_H
