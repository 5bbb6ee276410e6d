//===- Sequences.cpp - Operators on lists of tensors ----------------------===//

#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Sequence.h"

namespace atlas::importer {

static Sequence sequenceOf(const Node &node) {
  std::optional<Sequence> sequence = Sequence::of(node.input(0));
  if (!sequence)
    refuse("its first input must be a sequence");
  return *sequence;
}

static Expr positionOf(const Tensor &position) {
  return position.asScalar().asSizes("the position").front();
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
  Sequence before = sequenceOf(node),
           after(node.graph, node.input(0).element());
  if (std::optional<Tensor> position = node.optionalInput(2))
    std::tie(before, after) = before.splitAt(positionOf(*position));
  before.append(node.input(1));
  before.extend(after);
  return before.token();
}

static Results erase(const Node &node) {
  std::optional<Tensor> given = node.optionalInput(1);
  Expr position = given ? positionOf(*given) : -1;
  Sequence all = sequenceOf(node), kept = all.splitAt(position).first;
  require(provablyLess(position, all.length()),
          "its position may be past the end of its sequence");
  if (position != -1)
    kept.extend(all.splitAt(position + 1).second);
  return kept.token();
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
  } else if (sizes->rank() == 0) {
    int64_t size = fixed(sizes->asShape().front(), "the size of its parts");
    require(size > 0, "its parts cannot have a size of 0");
    // A last part that may be short is a run of its own, even when it is full.
    Expr apart = whole.isMultipleOf(size) ? 0 : min(whole, 1);
    Expr count = floorDiv(whole - apart, size);
    parts.extend(equalParts(x, axis, count, size));
    Tensor last = x.slice(axis, count * size, mod(whole - apart, size) + apart);
    parts.extend(last.unsqueeze(0).slice(0, 0, apart));
  } else {
    require(sizes->rank() == 1, "its sizes must be a scalar or a list");
    for (const Tensor &part : splitInto(x, axis, sizes->asShape()))
      parts.append(part);
  }
  return parts.token();
}

OperatorTable sequenceOperators() {
  return {
      {"ConcatFromSequence", join},     {"SequenceAt", at},
      {"SequenceConstruct", construct}, {"SequenceEmpty", empty},
      {"SequenceErase", erase},         {"SequenceInsert", insert},
      {"SequenceLength", length},       {"SplitToSequence", split},
  };
}

} // namespace atlas::importer
