//===- KernelSet.h - Which fusions share a kernel -------------------------===//
//
// Dimensions are a kernel's arguments, so neither their names nor their exact
// bounds make a kernel distinct. One that was made for `tokens_0[0:512]` also
// serves the same fusion of `tokens_1[0:512]`, and that of `tokens_0[0:64]`.
// Variant::interfaceFor gives each launch its own dimensions.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_KERNELSET_H
#define ATLAS_LIB_COMPILER_KERNELSET_H

#include "lib/Analysis/StructuralEquality.h"
#include "lib/Artifact/Variant.h"

namespace atlas {

/// The distinct kernels of a variant's plans.
class KernelSet {
public:
  explicit KernelSet(const Variant &variant);

  /// The number of the kernel of each of `plan`'s launches. The last plan must
  /// be added first, and the others from the largest down.
  llvm::SmallVector<unsigned> add(mlir::func::FuncOp plan);

  /// For each kernel, the fusion to emit it from.
  llvm::ArrayRef<FusionOp> fusions() const { return sources; }

private:
  /// What structurally equal fusions have in common.
  struct Kind {
    /// Kinds have one code if they differ only in their dimensions.
    unsigned code;
    Shape dimensions;
  };
  /// A GPU's kernel has 64-bit indices only where it must, as they are slower.
  enum class Indices : uint8_t { ByBounds, Guarded, Wide };
  struct Kernel {
    unsigned number;
    Shape dimensions;
    bool isGuarded;

    bool serves(llvm::ArrayRef<Expr> others) const;
  };

  const Kind &kindOf(FusionOp fusion);
  Indices indicesOf(const Kind &kind, bool isGuarded) const;

  bool lastIsWide;
  llvm::SmallVector<FusionOp> sources;
  FusionNumbering numbering;
  std::vector<Kind> kinds;
  llvm::StringMap<unsigned> codes;
  /// A code, a schedule, the bytes of scratch and of counters, and the indices.
  using Key = std::tuple<unsigned, const void *, uint64_t, uint64_t, Indices>;
  std::map<Key, std::vector<Kernel>> known;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_KERNELSET_H
