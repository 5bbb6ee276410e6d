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

#include <deque>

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

  /// A GPU's kernel has 64-bit indices only where it must, as they are slower.
  enum class Indices : uint8_t { ByBounds, Guarded, Wide };
  /// Fusions with one schedule can share a kernel if they have one Code, and
  /// the kernel's `source` covers the sizes of the `other`.
  using Code = std::pair<unsigned, Indices>;
  Code codeOf(FusionOp fusion);
  bool covers(FusionOp source, FusionOp other);

private:
  /// What structurally equal fusions have in common.
  struct Kind {
    /// Kinds have one code if they differ only in their dimensions.
    unsigned code;
    Shape dimensions;
  };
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
  std::deque<Kind> kinds;
  llvm::StringMap<unsigned> codes;
  /// A code, a schedule, and the bytes of scratch and of counters.
  using Key = std::tuple<Code, const void *, uint64_t, uint64_t>;
  std::map<Key, std::vector<Kernel>> known;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_KERNELSET_H
