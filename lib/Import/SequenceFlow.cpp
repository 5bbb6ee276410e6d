//===- SequenceFlow.cpp - Sequences through branches and loops ------------===//

#include "lib/Import/SequenceFlow.h"

using llvm::ArrayRef;

namespace atlas::importer {

void requireTensors(ArrayRef<Tensor> outputs) {
  require(llvm::none_of(outputs, Sequence::isToken),
          "its body gives a sequence in place of a tensor");
}

void requireSameStructure(const Tensors &first, const Tensors &second) {
  for (auto [x, y] : llvm::zip_equal(first, second)) {
    std::optional<Sequence> a = Sequence::of(x), b = Sequence::of(y);
    require(a && b ? a->startsLike(*b) && a->runs.size() == b->runs.size()
                   : !a && !b,
            "its condition is known only at run time, and its branches do not "
            "build their sequences alike");
  }
}

Tensors flattened(const Tensors &values) {
  Tensors tensors;
  for (const Tensor &value : values) {
    std::optional<Sequence> sequence = Sequence::of(value);
    tensors.append(sequence ? sequence->runs : Tensors{value});
  }
  return tensors;
}

Tensors unflattened(ArrayRef<Tensor> tensors, Tensors values) {
  for (Tensor &value : values) {
    std::optional<Sequence> sequence = Sequence::of(value);
    if (sequence)
      for (Tensor &run : sequence->runs)
        run = tensors.consume_front();
    value = sequence ? sequence->token() : tensors.consume_front();
  }
  return values;
}

LoopVariables::LoopVariables(const Tensors &initial) : initial(initial) {
  for (const Tensor &value : initial) {
    std::optional<Sequence> sequence = Sequence::of(value);
    given.push_back(sequence ? std::optional(sequence->concealed())
                             : std::nullopt);
  }
}

Tensors LoopVariables::tensors() const {
  return llvm::filter_to_vector(initial, std::not_fn(Sequence::isToken));
}

Tensors LoopVariables::arguments(ArrayRef<Tensor> variables) const {
  Tensors inputs;
  for (const std::optional<Sequence> &sequence : given)
    inputs.push_back(sequence ? sequence->token() : variables.consume_front());
  return inputs;
}

Tensors LoopVariables::toYield(ArrayRef<Tensor> outputs) const {
  Tensors next, appended;
  for (const std::optional<Sequence> &before : given) {
    Tensor value = outputs.consume_front();
    if (!before) {
      next.push_back(value);
      continue;
    }
    std::optional<Sequence> after = Sequence::of(value);
    if (!after || !after->startsLike(*before))
      refuse("a loop can only append to a sequence that it carries");
    if (std::optional<Tensor> run = after->appended())
      appended.push_back(*run);
  }
  next.append(appended);
  llvm::append_range(next, outputs);
  requireTensors(next);
  return next;
}

Tensors LoopVariables::results(ArrayRef<Tensor> last,
                               ArrayRef<Tensor> outputs) const {
  ArrayRef<Tensor> stacks = last.drop_front(tensors().size());
  Tensors values;
  for (auto [first, output] : llvm::zip_first(initial, outputs)) {
    std::optional<Sequence> sequence = Sequence::of(first);
    if (sequence && !flattened({output}).empty()) {
      Tensor stack = stacks.consume_front();
      Shape shape(llvm::drop_begin(stack.shape()));
      shape.front() = shape.front() * stack.extent(0);
      sequence->extend(stack.reshape(shape));
    }
    values.push_back(sequence ? sequence->token() : last.consume_front());
  }
  llvm::append_range(values, stacks);
  return values;
}

} // namespace atlas::importer
