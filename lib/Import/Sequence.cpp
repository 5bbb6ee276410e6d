//===- Sequence.cpp - ONNX's lists of tensors, taken apart at import ------===//

#include "lib/Import/Sequence.h"

#include "lib/Frontend/Agreement.h"

namespace atlas::importer {

static Shape memberShape(const Tensor &run) {
  return Shape(llvm::drop_begin(run.shape()));
}

Sequence::Sequence(const PackedSequence &members)
    : element(members.elements.element()), packed(members),
      graph(&members.elements.graph()) {}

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

std::string Sequence::typeSpelling() const {
  std::string type = "tensor(" + typeName(element) + ")";
  if (form != Form::OptionalTensor)
    type = "seq(" + type + ")";
  return form == Form::List ? type : "optional(" + type + ")";
}

//===----------------------------------------------------------------------===//
// Optionals
//===----------------------------------------------------------------------===//

bool Sequence::isOptional(const Tensor &value) {
  std::optional<Sequence> sequence = of(value);
  return sequence && sequence->form != Form::List;
}

Sequence Sequence::optional(const Tensor &value) {
  Graph &graph = value.graph();
  std::optional<Sequence> result = of(value);
  if (!result) {
    result.emplace(graph, value.element());
    result->append(value);
    result->form = Form::OptionalTensor;
  } else if (result->form == Form::List) {
    result->form = Form::OptionalList;
    result->presence = graph.scalar(graph.builder.getI1Type(), 1);
  }
  return *result;
}

Tensor Sequence::hasElement() const {
  return presence ? *presence : graph->size(length()) > 0;
}

Tensor Sequence::getElement() const {
  Tensor isThere = hasElement();
  require(isThere.knownSizes() != Shape{0}, "its optional input is empty");
  isThere.assertTrue("its optional input is empty");
  Sequence list = *this;
  list.form = Form::List;
  list.presence.reset();
  return form == Form::OptionalTensor ? list.at(graph->size(0)) : list.token();
}

//===----------------------------------------------------------------------===//
// Representations
//===----------------------------------------------------------------------===//

void Sequence::requireReadable() const {
  if (prefix)
    throw ConcealedRead{prefix};
}

bool Sequence::isUniform() const {
  return !packed && llvm::all_equal(llvm::map_to_vector(runs, memberShape));
}

PackedSequence Sequence::pack() const {
  requireReadable();
  return packed ? *packed : PackedSequence::of(*graph, element, runs);
}

Sequence Sequence::packedCopy() const {
  Sequence copy = *this;
  copy.packed = pack();
  copy.runs.clear();
  return copy;
}

Sequence Sequence::concealed() const {
  Sequence rest(*graph, element);
  rest.prefix = rest.token().value();
  return rest;
}

llvm::SmallVector<Tensor *> Sequence::parts() {
  auto all = llvm::to_vector(llvm::make_pointer_range(runs));
  if (packed)
    all.append({&packed->elements, &packed->shapes});
  if (presence)
    all.push_back(&*presence);
  return all;
}

//===----------------------------------------------------------------------===//
// Members
//===----------------------------------------------------------------------===//

void Sequence::extend(const Tensor &run) {
  // Each token has a copy of the list, which must not take quadratic memory.
  constexpr size_t maxRuns = 4096;
  require(run.element() == element, "a sequence of {0} cannot hold {1}",
          typeName(element), typeName(run.element()));
  require(runs.size() < maxRuns,
          "a sequence is over the limit of {0} separate tensors", maxRuns);
  if (run.extent(0) == 0)
    return;
  if (packed)
    packed = packed->inserted(graph->size(length()),
                              PackedSequence::of(*graph, element, run));
  else
    runs.push_back(run);
}

Expr Sequence::length() const {
  requireReadable();
  Expr total = packed ? packed->length() : 0;
  for (const Tensor &run : runs)
    total += run.extent(0);
  return total;
}

/// Refuses a position that is never from `-count` to `last`.
static void requireWithin(const Tensor &position, const Expr &count,
                          const Expr &last) {
  if (std::optional<Shape> known = position.knownSizes())
    require(!provablyLess(last, known->front()) &&
                !provablyLess(known->front(), -count),
            "the position {0} is outside a sequence of {1}", known->front(),
            count);
}

Tensor Sequence::at(const Tensor &position) const {
  Expr count = length();
  requireWithin(position, count, count - 1);
  if (std::optional<Shape> known = position.knownSizes()) {
    Expr rest = known->front();
    if (provablyLess(rest, 0))
      rest += count;
    for (const Tensor &run : runs) {
      if (provablyAtMost(0, rest) && provablyLess(rest, run.extent(0)))
        return run.slice(0, rest, 1).squeeze({0});
      rest += -run.extent(0);
    }
  }
  if (!isUniform())
    return pack().at(position);
  return stacked().gather(
      position.assertBetween(-count, count - 1, "the position"), 0);
}

/// The runs before `position`, and the rest, if it is known to be in range.
std::optional<std::pair<Sequence, Sequence>>
Sequence::splitAt(const Tensor &position) const {
  Expr count = length();
  std::optional<Shape> known = position.knownSizes();
  if (packed || !known)
    return std::nullopt;
  // Counting from the position's own end keeps the formulas short.
  bool isBackward = provablyLess(known->front(), 0);
  Expr rest = isBackward ? -known->front() : known->front();
  if (!provablyAtMost(0, rest) || !provablyAtMost(rest, count))
    return std::nullopt;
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
  return std::pair(before, after);
}

Sequence Sequence::inserted(const Tensor &position,
                            const Tensor &member) const {
  requireWithin(position, length(), length());
  Sequence added(*graph, element);
  added.append(member);
  auto halves = splitAt(position);
  if (!halves)
    return Sequence(pack().inserted(position, added.pack()));
  auto &[before, after] = *halves;
  before.append(member);
  for (const Tensor &run : after.runs)
    before.extend(run);
  return before;
}

Sequence Sequence::erased(const Tensor &position) const {
  requireWithin(position, length(), length() - 1);
  bool isLast = position.knownSizes() == Shape{-1};
  auto before = splitAt(position), after = splitAt(position + 1);
  if (!before || !after)
    return Sequence(pack().erased(position));
  if (!isLast)
    for (const Tensor &run : after->second.runs)
      before->first.extend(run);
  return before->first;
}

Tensor Sequence::stacked() const {
  requireReadable();
  if (packed)
    return packed->stacked();
  require(!runs.empty(), "its sequence is empty");
  // The shape of a run that has no members does not count.
  if (!isUniform() && llvm::any_of(runs, [](const Tensor &run) {
        return run.extent(0).lowerBound() < 1;
      }))
    return pack().stacked();
  return concat(runs, 0);
}

Tensor Sequence::joined(int64_t axis) const {
  requireReadable();
  if (packed)
    return packed->joined(axis);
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

} // namespace atlas::importer
