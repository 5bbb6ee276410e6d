//===- SequenceFlow.cpp - Sequences through branches and loops ------------===//

#include "lib/Import/SequenceFlow.h"

using llvm::ArrayRef;

namespace atlas::importer {

/// Adds `value`, or the tensors that hold it if it is a sequence.
static void flattenInto(Tensors &tensors, const Tensor &value) {
  if (std::optional<Sequence> sequence = Sequence::of(value))
    llvm::append_range(tensors, llvm::make_pointee_range(sequence->parts()));
  else
    tensors.push_back(value);
}

/// The reverse: a value like `model`, which consumes the first of `tensors`.
static Tensor unflatten(ArrayRef<Tensor> &tensors, const Tensor &model) {
  std::optional<Sequence> sequence = Sequence::of(model);
  if (!sequence)
    return tensors.consume_front();
  for (Tensor *part : sequence->parts())
    *part = tensors.consume_front();
  return sequence->token();
}

//===----------------------------------------------------------------------===//
// Branches
//===----------------------------------------------------------------------===//

static bool haveLikeRuns(const Sequence &a, const Sequence &b) {
  return !a.packed && !b.packed && a.prefix == b.prefix &&
         llvm::equal(a.runs, b.runs, [](const Tensor &x, const Tensor &y) {
           return x.rank() == y.rank();
         });
}

/// Makes the sides hold a sequence in like tensors.
static void align(BranchBuilder &branch, Tensor &onTrue, Tensor &onFalse) {
  auto onEachSide = [&](auto change) {
    for (bool side : {true, false}) {
      branch.enter(side);
      Tensor &value = side ? onTrue : onFalse;
      value = change(value).token();
    }
  };
  if (Sequence::isOptional(onTrue) || Sequence::isOptional(onFalse))
    onEachSide(Sequence::optional);
  std::optional<Sequence> a = Sequence::of(onTrue), b = Sequence::of(onFalse);
  if (!a && !b)
    return;
  require(a && b && a->form == b->form && a->element == b->element,
          "its branches give values of different types");
  if (haveLikeRuns(*a, *b))
    return;

  std::optional<SharedExtents> shared;
  onEachSide([&](const Tensor &value) {
    Sequence packed = Sequence::of(value)->packedCopy();
    shared = meet(shared, packed.packed->shared);
    return packed;
  });
  Expr width = max(Sequence::of(onTrue)->packed->shapes.extent(1),
                   Sequence::of(onFalse)->packed->shapes.extent(1));
  if (shared)
    for (std::optional<Expr> &extent : *shared)
      if (extent && branch.defines(*extent))
        extent.reset();
  onEachSide([&](const Tensor &value) {
    Sequence packed = *Sequence::of(value);
    packed.packed = packed.packed->widened(width, shared);
    return packed;
  });
}

Tensors finishBranch(BranchBuilder &branch, Tensors onTrue, Tensors onFalse) {
  Tensors first, second;
  for (auto [a, b] : llvm::zip_equal(onTrue, onFalse)) {
    align(branch, a, b);
    flattenInto(first, a);
    flattenInto(second, b);
  }
  Tensors results = branch.finish(first, second);
  ArrayRef<Tensor> rest = results;
  return llvm::map_to_vector(
      onTrue, [&](const Tensor &model) { return unflatten(rest, model); });
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

LoopVariables::LoopVariables(const Tensors &initial) {
  for (const Tensor &value : initial) {
    Variable &variable = variables.emplace_back(Variable{value});
    if (Sequence::isOptional(value))
      variable.initial = Sequence::of(value)->packedCopy().token();
    else if (Sequence::isToken(value))
      variable.concealed = Sequence::of(value)->concealed();
  }
}

Tensors LoopVariables::tensors() const {
  Tensors all;
  for (const Variable &variable : variables)
    if (!variable.concealed)
      flattenInto(all, variable.initial);
  return all;
}

Tensors LoopVariables::arguments(ArrayRef<Tensor> tensors) const {
  return llvm::map_to_vector(variables, [&](const Variable &variable) {
    return variable.concealed ? variable.concealed->token()
                              : unflatten(tensors, variable.initial);
  });
}

bool LoopVariables::reveal(const ConcealedRead &read) {
  for (auto &[initial, concealed] : variables)
    if (concealed && concealed->prefix == read.prefix) {
      initial = Sequence::of(initial)->packedCopy().token();
      concealed.reset();
      return true;
    }
  return false;
}

bool LoopVariables::canHold(ArrayRef<Tensor> next, LoopBuilder &loop) {
  auto varies = [&](const Expr &size) { return loop.varies(size); };
  for (auto [variable, value] : llvm::zip_equal(variables, next)) {
    std::optional<Sequence> after = Sequence::of(value);
    if (!after)
      continue;
    if (variable.concealed) {
      if (after->prefix == variable.concealed->prefix && after->isUniform() &&
          llvm::none_of(after->runs, [&](const Tensor &run) {
            return llvm::any_of(run.shape(), varies);
          }))
        continue;
      loop.abandon();
      reveal({variable.concealed->prefix});
      return false;
    }
    Sequence before = *Sequence::of(variable.initial);
    PackedSequence members = after->pack();
    std::optional<SharedExtents> shared =
        meet(before.packed->shared, members.shared);
    if (shared)
      for (std::optional<Expr> &extent : *shared)
        if (extent && varies(*extent))
          extent.reset();
    Expr width = max(before.packed->shapes.extent(1), members.shapes.extent(1));
    if (shared == before.packed->shared &&
        width == before.packed->shapes.extent(1))
      continue;
    loop.abandon();
    before.packed = before.packed->widened(width, shared);
    variable.initial = before.token();
    return false;
  }
  return true;
}

Tensors LoopVariables::toYield(ArrayRef<Tensor> next) const {
  Tensors carried, appended;
  for (auto [variable, value] : llvm::zip_equal(variables, next)) {
    std::optional<Sequence> after = Sequence::of(value);
    if (!after) {
      carried.push_back(value);
    } else if (!variable.concealed) {
      PackedSequence before = *Sequence::of(variable.initial)->packed;
      after = after->packedCopy();
      after->packed =
          after->packed->widened(before.shapes.extent(1), before.shared);
      flattenInto(carried, after->token());
    } else if (!after->runs.empty()) {
      appended.push_back(concat(after->runs, 0));
    }
  }
  carried.append(appended);
  return carried;
}

Tensors LoopVariables::lastValues(ArrayRef<Tensor> &results,
                                  ArrayRef<Tensor> next) const {
  Tensors values = arguments(results);
  results = results.drop_front(tensors().size());
  for (auto [variable, last, value] :
       llvm::zip_equal(variables, next, values)) {
    if (!variable.concealed)
      continue;
    Sequence sequence = *Sequence::of(variable.initial);
    if (!Sequence::of(last)->runs.empty()) {
      Tensor stack = results.consume_front();
      Shape shape(llvm::drop_begin(stack.shape()));
      shape.front() = shape.front() * stack.extent(0);
      sequence.extend(stack.reshape(shape));
    }
    value = sequence.token();
  }
  return values;
}

} // namespace atlas::importer
