//===- Kernel.h - What an emitter makes of a fusion -----------------------===//

#ifndef ATLAS_LIB_CODEGEN_KERNEL_H
#define ATLAS_LIB_CODEGEN_KERNEL_H

#include "lib/Dialect/Ops.h"

#include <variant>

namespace atlas {

/// One of a launch's buffers. They are numbered through the fusion's inputs,
/// its results, and then the scratch memory and the counters where it has them.
struct BufferArgument {
  unsigned buffer;
};

/// A size that is passed by value.
struct SizeArgument {
  Expr value;
  unsigned bits;
};

/// A TMA descriptor; see TensorMapArg in runtime/format/artifact.fbs.
struct TensorMapArgument {
  unsigned buffer = 0;
  Expr byteOffset;
  mlir::Type element;
  bool roundToTf32 = false;
  Shape extents, byteStrides;
  llvm::SmallVector<uint32_t, 5> box, elementStrides;
  uint32_t swizzleBytes = 0, l2PromotionBytes = 0;
  llvm::SmallVector<int32_t, 3> lowerCorner, upperCorner;
};

/// What the fusion's first assertion writes to the error word, in 32 bits. Each
/// of the others writes 1 more than the one before it.
struct FirstErrorArgument {};

using KernelArgument = std::variant<BufferArgument, SizeArgument,
                                    TensorMapArgument, FirstErrorArgument>;

/// A kernel is right only in runs where `size` is at most `limit`.
struct SizeLimit {
  Expr size;
  int64_t limit;

  friend bool operator==(const SizeLimit &, const SizeLimit &) = default;
};

/// How to launch a kernel. It holds for every fusion with the same fingerprint
/// and schedule.
struct KernelInterface {
  std::string name;
  llvm::SmallVector<KernelArgument, 0> arguments;
  /// Blocks along x, y and z; on the CPU, the number of tasks.
  Shape grid;
  /// The tensor cores' operand type, if it uses them.
  mlir::Type tensorCoreType;
  /// What the kernel assumes of sizes that the bounds leave open.
  llvm::SmallVector<SizeLimit, 0> guards;
};

/// The named dimensions that `fusion`'s shapes and attributes use, by name.
Shape dimensionsOf(FusionOp fusion);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_KERNEL_H
