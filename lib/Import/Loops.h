//===- Loops.h - The ways to build a loop of the model's ------------------===//
//
// ONNX lets an iteration give a variable another rank, and `atlas.loop` does
// not. So a loop is built in the first of these ways that works:
//
//   as it is    with a dimension for each extent that changes
//   unrolled    if it is short, and its conditions are known
//   packed      with sequences as variables; see SequenceFlow.h
//   peeled      as its first iteration, and then a loop for the rest
//
// A sum that starts as the scalar 0 is peeled. If the loop may not run at all,
// its result then has two cases.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_LOOPS_H
#define ATLAS_LIB_IMPORT_LOOPS_H

#include "lib/Import/Cases.h"

namespace atlas::importer {

struct Loop {
  /// What one iteration gives.
  struct Step {
    /// Whether another may follow.
    Tensor condition;
    Tensors variables, slices;
  };
  using Body = llvm::function_ref<Step(const Tensor &iteration,
                                       const Tensors &variables)>;

  /// It runs at most `trips` times, if `condition` holds at the start.
  std::optional<Expr> trips;
  Tensor condition;
  /// These may be sequences.
  Tensors initial;
  Body body;
  /// What would make the trip count known, should only unrolling do.
  Needs needs;
  /// Whether a run fails unless each iteration's slices have the same shapes.
  bool needsLikeSlices = true;

  /// Whether it can be unrolled, supposing that the body's conditions are
  /// known.
  bool isShort() const;
};

/// These give the variables' last values, and then for each of the body's
/// slices a stack of them; or a sequence, where their shapes may differ.
Cases buildLoop(const Loop &loop);
Tensors unrollLoop(const Loop &loop);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_LOOPS_H
