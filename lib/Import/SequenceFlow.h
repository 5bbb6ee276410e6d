//===- SequenceFlow.h - Sequences through branches and loops --------------===//
//
// The control ops carry only tensors. A branch yields a sequence's runs. A loop
// doesn't carry one at all: what its body appends is stacked, as a scan output
// is, and becomes one more run after the loop.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_SEQUENCEFLOW_H
#define ATLAS_LIB_IMPORT_SEQUENCEFLOW_H

#include "lib/Import/Sequence.h"

namespace atlas::importer {

/// Refuses a body whose `outputs` have a sequence among them.
void requireTensors(llvm::ArrayRef<Tensor> outputs);
/// Refuses branches whose outputs would not flatten alike.
void requireSameStructure(const Tensors &first, const Tensors &second);

/// `values`, with the runs of each sequence in its place.
Tensors flattened(const Tensors &values);
/// The reverse, for `tensors` that stand for those of `values`.
Tensors unflattened(llvm::ArrayRef<Tensor> tensors, Tensors values);

/// Translates between a Loop's variables and those of its LoopBuilder.
class LoopVariables {
public:
  explicit LoopVariables(const Tensors &initial);

  /// The builder's first values.
  Tensors tensors() const;
  /// The body's inputs, from the builder's variables.
  Tensors arguments(llvm::ArrayRef<Tensor> variables) const;
  /// What the builder finishes with, from the body's outputs.
  Tensors toYield(llvm::ArrayRef<Tensor> outputs) const;
  /// The node's outputs, from the builder's results and the body's outputs.
  Tensors results(llvm::ArrayRef<Tensor> last,
                  llvm::ArrayRef<Tensor> outputs) const;

private:
  Tensors initial;
  /// What the body is given for each sequence.
  std::vector<std::optional<Sequence>> given;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_SEQUENCEFLOW_H
