//===- Sequences.cpp - Operators on lists of tensors, and optionals
//--------===//

#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Sequence.h"

namespace atlas::importer {

static Sequence sequenceOf(const Node &node) {
  std::optional<Sequence> sequence = Sequence::of(node.input(0));
  if (!sequence)
    refuse("its first input must be a sequence");
  return *sequence;
}

static Results empty(const Node &node) {
  return Sequence(node.graph, node.has("dtype")
                                  ? node.elementType("dtype")
                                  : node.graph.builder.getF32Type())
      .token();
}

static Results construct(const Node &node) {
  Sequence sequence(node.graph, node.input(0).element());
  for (const Tensor &member : node.inputs())
    sequence.append(member);
  return sequence.token();
}

static Results length(const Node &node) {
  return node.graph.size(sequenceOf(node).length());
}

static Results at(const Node &node) {
  return sequenceOf(node).at(node.input(1).asScalar());
}

static Results insert(const Node &node) {
  Sequence sequence = sequenceOf(node);
  if (std::optional<Tensor> position = node.optionalInput(2))
    return sequence.inserted(position->asScalar(), node.input(1)).token();
  sequence.append(node.input(1));
  return sequence.token();
}

static Results erase(const Node &node) {
  std::optional<Tensor> position = node.optionalInput(1);
  return sequenceOf(node)
      .erased(position ? position->asScalar() : node.graph.size(-1))
      .token();
}

static Results join(const Node &node) {
  int64_t axis = node.integer("axis");
  if (!node.integer("new_axis"))
    return sequenceOf(node).joined(axis);
  Tensor stack = sequenceOf(node).stacked();
  return stack.moveAxis(0, stack.axis(axis));
}

/// The first `count` parts of `size` along `axis`, as a run.
static Tensor equalParts(const Tensor &x, int64_t axis, const Expr &count,
                         const Expr &size) {
  Shape shape = x.shape();
  shape[axis] = size;
  shape.insert(shape.begin() + axis, count);
  return x.slice(axis, 0, count * size).reshape(shape).moveAxis(axis, 0);
}

static Results split(const Node &node) {
  Tensor x = node.input(0);
  int64_t axis = x.axis(node.integer("axis"));
  Expr whole = x.extent(axis);
  Sequence parts(node.graph, x.element());
  std::optional<Tensor> sizes = node.optionalInput(1);
  if (!sizes) {
    parts.extend(node.integer("keepdims") ? equalParts(x, axis, whole, 1)
                                          : x.moveAxis(axis, 0));
  } else if (sizes->rank() == 0 && !sizes->knownReals()) {
    Tensor size = sizes->assertBetween(1, maxElements, "the size of its parts");
    Expr count = node.graph.readSize((size + whole - 1) / size.atLeast(1),
                                     "count", whole);
    Tensor rest = node.graph.size(whole) - node.graph.iota(count) * size;
    parts = Sequence(PackedSequence::split(x, axis, rest.atMost(size)));
  } else if (sizes->rank() == 0) {
    int64_t size = sizes->asIntegers("the size of its parts").front();
    require(size > 0, "its parts cannot have a size of 0");
    // A last part that may be short is a run of its own, even when it is full.
    Expr apart = whole.isMultipleOf(size) ? 0 : min(whole, 1);
    Expr count = floorDiv(whole - apart, size);
    parts.extend(equalParts(x, axis, count, size));
    Tensor last = x.slice(axis, count * size, mod(whole - apart, size) + apart);
    parts.extend(last.unsqueeze(0).slice(0, 0, apart));
  } else {
    require(sizes->rank() == 1, "its sizes must be a scalar or a list");
    if (!sizes->knownSizes())
      return Sequence(PackedSequence::split(x, axis, *sizes)).token();
    for (const Tensor &part : splitInto(x, axis, sizes->asShape()))
      parts.append(part);
  }
  return parts.token();
}

static Results makeOptional(const Node &node) {
  if (std::optional<Tensor> value = node.optionalInput(0))
    return Sequence::optional(*value).token();
  require(node.has("type"), "it needs an input or a type");
  auto [element, isList] = node.valueType("type");
  Sequence none(node.graph, element);
  none.form =
      isList ? Sequence::Form::OptionalList : Sequence::Form::OptionalTensor;
  if (isList)
    none.presence = node.graph.scalar(node.graph.builder.getI1Type(), 0);
  return none.token();
}

static Results hasElement(const Node &node) {
  std::optional<Tensor> value = node.optionalInput(0);
  if (value && Sequence::isOptional(*value))
    return sequenceOf(node).hasElement();
  return node.graph.scalar(node.graph.builder.getI1Type(), value ? 1 : 0);
}

static Results getElement(const Node &node) {
  return Sequence::isOptional(node.input(0)) ? sequenceOf(node).getElement()
                                             : node.input(0);
}

OperatorTable sequenceOperators() {
  return {
      {"ConcatFromSequence", join},
      {"Optional", makeOptional},
      {"OptionalGetElement", getElement},
      {"OptionalHasElement", hasElement},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SplitToSequence", split},
  };
}

} // namespace atlas::importer
