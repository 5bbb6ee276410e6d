//===- FamilyRegistry.h - Asks all the kernel families --------------------===//
//
// Passes name no family. They find this registry on the dialect, where
// lib/Compiler has put it.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_FAMILYREGISTRY_H
#define ATLAS_LIB_KERNELS_FAMILYREGISTRY_H

#include "lib/Dialect/ScheduleVerifier.h"
#include "lib/Kernels/KernelFamily.h"
#include "llvm/ADT/SmallBitVector.h"

namespace atlas {

/// The roles of some stages, with a bit for each family.
struct Mergers {
  /// Whether all the stages have a role, and whether one of them leads.
  llvm::SmallBitVector admitted, led;

  /// Adds other stages.
  Mergers &operator&=(const Mergers &other) {
    admitted &= other.admitted;
    led |= other.led;
    return *this;
  }
  /// Whether some family may take the stages as one graph.
  bool any() const { return admitted.anyCommon(led); }
};

/// The reason for keeping stages apart whose Mergers have no family.
constexpr llvm::StringLiteral noFamilyMerges =
    "no kernel family takes such stages together";

class FamilyRegistry : public ScheduleVerifier {
public:
  using ScheduleVerifier::ScheduleVerifier;

  /// The registry of the context that `op` is in.
  static const FamilyRegistry &of(mlir::Operation *op);

  /// Of families with equal estimates, the one that was added first is taken.
  void add(std::unique_ptr<KernelFamily> family);
  /// Null if there is no such family.
  const KernelFamily *lookup(llvm::StringRef name) const;

  /// The `limit` fastest candidates of all the families, the fastest first.
  Candidates rank(FusionOp fusion, const Device &device,
                  size_t limit = SIZE_MAX) const;
  /// The candidates that have one of `schedules`, in no order.
  Candidates select(FusionOp fusion, const Device &device,
                    llvm::ArrayRef<ScheduleAttr> schedules) const;
  /// None if no family computes the fusion.
  std::optional<Candidate> fastest(FusionOp fusion, const Device &device) const;
  /// Why there is none: each family that might have, and its reason.
  std::string explainRefusal(FusionOp fusion, const Device &device) const;

  /// The most that any family offers for an anchor's operand.
  OperandAccess access(mlir::OpOperand &operand, const Device &device) const;
  /// The families that may merge the fusion's stages with others.
  Mergers mergers(FusionOp fusion, const Device &device) const;

  std::string findFault(ScheduleAttr schedule) const override;

private:
  llvm::SmallVector<std::unique_ptr<KernelFamily>> families;
};

/// Whether every axis of `operand`, an anchor's, has a stride in the stored
/// tensor behind it, and one that the anchor can read along has stride 1.
bool isStrided(mlir::OpOperand &operand);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_FAMILYREGISTRY_H
