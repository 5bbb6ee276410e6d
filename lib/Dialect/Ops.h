//===- Ops.h - The ATLAS dialect ------------------------------------------===//
//
// The ops are defined and documented in dialects/AtlasOps.td.
//
// A model is a module with one `func.func`, whose arguments and results carry
// their names as `atlas.name` attributes. An op's location is the NameLoc of
// the model's node that it came from.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_OPS_H
#define ATLAS_LIB_DIALECT_OPS_H

#include "lib/Dialect/DiscardableAttrs.h"
#include "lib/Dialect/Types.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace atlas {

namespace trait {
template <typename Op>
struct Elementwise : mlir::OpTrait::TraitBase<Op, Elementwise> {};
template <typename Op>
struct Anchor : mlir::OpTrait::TraitBase<Op, Anchor> {};
template <typename Op>
struct OwnKernel : mlir::OpTrait::TraitBase<Op, OwnKernel> {};
} // namespace trait

/// These take null, so that they can be given `value.getDefiningOp()`.
inline bool isElementwise(mlir::Operation *op) {
  return op && op->hasTrait<trait::Elementwise>();
}
bool isView(mlir::Operation *op);
inline bool isAnchor(mlir::Operation *op) {
  return op && op->hasTrait<trait::Anchor>();
}
inline bool ownsKernel(mlir::Operation *op) {
  return op && op->hasTrait<trait::OwnKernel>();
}

/// The tensor that `value` is a view of, through any number of views.
mlir::Value stripViews(mlir::Value value);

} // namespace atlas

#include "lib/Dialect/Dialect.h.inc"
#include "lib/Dialect/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "lib/Dialect/Attributes.h.inc"
#include "lib/Dialect/Interfaces.h.inc"
#define GET_OP_CLASSES
#include "lib/Dialect/Ops.h.inc"

namespace atlas {

/// Whether `op` runs the user's code.
inline bool isCustom(mlir::Operation *op) {
  return llvm::isa<CustomOp, CustomElementwiseOp>(op);
}

/// Whether the kernel of `op` writes the op's results itself, in their own
/// types and at any places, and so has no epilogue. It takes null.
inline bool writesOwnResults(mlir::Operation *op) {
  return llvm::isa_and_present<CustomOp, ScatterOp>(op);
}

/// The op of `stage` that owns its kernel, or null.
mlir::Operation *kernelOwner(Stage stage);

/// The stage that holds `op`, and the fusion that is or holds a stage.
Stage stageOf(mlir::Operation *op);
FusionOp fusionOf(Stage stage);
/// The stages of `fusion`, in order.
llvm::SmallVector<Stage, 2> stagesOf(FusionOp fusion);
/// The fusion's arguments and the earlier stages' results that `stage` reads.
llvm::SmallVector<mlir::Value> inputsOf(Stage stage);
/// Whether `value` is one of those for the stages that use it.
inline bool isStageInput(mlir::Value value) {
  return llvm::isa<mlir::BlockArgument>(value) ||
         value.getDefiningOp<StageOp>();
}

/// The operand that `value` stands for, if it is an argument of a fusion's
/// body.
inline mlir::Value fusionOperandOf(mlir::Value value) {
  auto argument = llvm::dyn_cast<mlir::BlockArgument>(value);
  auto fusion = llvm::dyn_cast_if_present<FusionOp>(
      argument ? argument.getOwner()->getParentOp() : nullptr);
  return fusion ? fusion.getOperand(argument.getArgNumber()) : nullptr;
}

/// Whether `fusion` is one of assertions, whose result is the run's error word.
inline bool holdsAssertions(FusionOp fusion) {
  return llvm::isa_and_present<AssertOp>(kernelOwner(fusion));
}

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_OPS_H
