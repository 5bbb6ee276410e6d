//===- SequenceFlow.h - Sequences through branches and loops --------------===//
//
// The control ops carry only tensors. A branch yields a sequence's runs, if
// both sides have as many, and otherwise packs it.
//
// A loop that only appends members of one shape doesn't carry the sequence at
// all: they are stacked, as a scan output is, and become one more run after the
// loop. That is tried first. Any other sequence is packed into variables.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_SEQUENCEFLOW_H
#define ATLAS_LIB_IMPORT_SEQUENCEFLOW_H

#include "lib/Frontend/Control.h"
#include "lib/Import/Sequence.h"

namespace atlas::importer {

/// BranchBuilder::finish, for values that may be sequences.
Tensors finishBranch(BranchBuilder &branch, Tensors onTrue, Tensors onFalse);

/// Translates between a Loop's variables and those of its LoopBuilder. When it
/// changes how a sequence is carried, the loop must be built anew.
class LoopVariables {
public:
  explicit LoopVariables(const Tensors &initial);

  /// The builder's first values.
  Tensors tensors() const;
  /// The body's inputs, from the builder's variables.
  Tensors arguments(llvm::ArrayRef<Tensor> variables) const;

  /// Whether the sequences are carried in a way that can hold their `next`
  /// values. If not, it abandons the loop, and changes that.
  bool canHold(llvm::ArrayRef<Tensor> next, LoopBuilder &loop);
  /// Packs the sequence that the body has read. False if it is not one of
  /// these.
  bool reveal(const ConcealedRead &read);

  /// What the builder finishes with: the variables' values, and then slices.
  Tensors toYield(llvm::ArrayRef<Tensor> next) const;
  /// The variables' last values. It consumes the builder's `results` for those.
  Tensors lastValues(llvm::ArrayRef<Tensor> &results,
                     llvm::ArrayRef<Tensor> next) const;

private:
  struct Variable {
    /// If it is a sequence that is not `concealed`, it is packed.
    Tensor initial;
    std::optional<Sequence> concealed;
  };

  std::vector<Variable> variables;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_SEQUENCEFLOW_H
