//===- Sequence.cpp - ONNX's lists of tensors, taken apart at import ------===//

#include "lib/Import/Sequence.h"

#include "lib/Frontend/Agreement.h"
#include "lib/Frontend/Positions.h"

namespace atlas::importer {

static Shape memberShape(const Tensor &run) {
  return Shape(llvm::drop_begin(run.shape()));
}

std::optional<Sequence> Sequence::of(const Tensor &value) {
  auto found = OnnxState::of(value.graph()).sequences.find(value.value());
  if (found == OnnxState::of(value.graph()).sequences.end())
    return std::nullopt;
  return *found->second;
}

Tensor Sequence::token() const {
  Tensor token = graph->scalar(element, 0).broadcastTo({0});
  OnnxState::of(*graph).sequences[token.value()] =
      std::make_shared<Sequence>(*this);
  return token;
}

void Sequence::extend(const Tensor &run) {
  // Each token has a copy of the list, which must not take quadratic memory.
  constexpr size_t maxRuns = 4096;
  require(run.element() == element, "a sequence of {0} cannot hold {1}",
          typeName(element), typeName(run.element()));
  require(runs.size() < maxRuns,
          "a sequence is over the limit of {0} separate tensors", maxRuns);
  if (run.extent(0) != 0)
    runs.push_back(run);
}

void Sequence::extend(const Sequence &other) {
  for (const Tensor &run : other.runs)
    extend(run);
}

void Sequence::requireReadable() const {
  require(!prefix, "a loop can only append to a sequence that it carries");
}

Expr Sequence::length() const {
  requireReadable();
  Expr total = 0;
  for (const Tensor &run : runs)
    total += run.extent(0);
  return total;
}

Tensor Sequence::at(const Tensor &position) const {
  Expr count = length();
  if (std::optional<Shape> known = position.knownSizes()) {
    Expr rest = known->front();
    require(!provablyAtMost(count, rest) && !provablyLess(rest, -count),
            "the position {0} is outside a sequence of {1}", rest, count);
    if (Expr needed = max(rest + 1, -rest); comesFromData(count))
      checkEqual(*graph, min(count, needed), needed);
    if (provablyLess(rest, 0))
      rest += count;
    for (const Tensor &run : runs) {
      if (provablyAtMost(0, rest) && provablyLess(rest, run.extent(0)))
        return run.slice(0, rest, 1).squeeze({0});
      rest += -run.extent(0);
    }
  }
  checkPositions(position, count);
  return stacked().gather(
      position.assertBetween(-count, count - 1, "the position"), 0);
}

std::pair<Sequence, Sequence> Sequence::splitAt(const Expr &position) const {
  Expr count = length();
  if (!provablyAtMost(position, count) || !provablyAtMost(-count, position))
    throw Refusal{.message = llvm::formatv(
                      "the position {0} may be outside a sequence of {1}",
                      position, count),
                  .needs = needsFixed({position, count})};
  // Counting from the position's own end keeps the formulas short.
  bool isBackward = provablyLess(position, 0);
  Expr rest = isBackward ? -position : position;
  require(provablyAtMost(0, rest), "the position {0} may have either sign",
          position);
  Shape cuts(runs.size());
  for (size_t step : llvm::seq(runs.size())) {
    size_t i = isBackward ? runs.size() - 1 - step : step;
    Expr size = runs[i].extent(0), taken = min(rest, size);
    cuts[i] = isBackward ? size - taken : taken;
    rest += -taken;
  }
  Sequence before(*graph, element), after = before;
  for (auto [run, cut] : llvm::zip_equal(runs, cuts)) {
    if (cut != 0)
      before.extend(run.slice(0, 0, cut));
    if (cut != run.extent(0))
      after.extend(run.slice(0, cut, run.extent(0) - cut));
  }
  return {before, after};
}

std::optional<Tensor> Sequence::appended() const {
  if (runs.empty())
    return std::nullopt;
  Shape first = memberShape(runs.front());
  for (const Tensor &run : runs)
    require(mayBeEqual(memberShape(run), first),
            "the members of its sequence must have one shape here, but "
            "have {0} and {1}",
            toString(first), toString(memberShape(run)));
  return concat(runs, 0);
}

Tensor Sequence::stacked() const {
  requireReadable();
  std::optional<Tensor> all = appended();
  if (!all)
    refuse("its sequence is empty");
  return *all;
}

Tensor Sequence::joined(int64_t axis) const {
  requireReadable();
  require(!runs.empty(), "its sequence is empty");
  axis = normalizeAxis(axis, runs.front().rank() - 1);
  auto merged = [&](const Tensor &run) {
    Shape shape = memberShape(run);
    require(run.rank() == runs.front().rank(), "its members differ in rank");
    shape[axis] = shape[axis] * run.extent(0);
    return run.moveAxis(0, axis).reshape(shape);
  };
  return concat(llvm::map_to_vector(runs, merged), axis);
}

Sequence Sequence::concealed() const {
  Sequence rest(*graph, element);
  rest.prefix = rest.token().value();
  return rest;
}

} // namespace atlas::importer
