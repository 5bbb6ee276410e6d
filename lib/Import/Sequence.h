//===- Sequence.h - ONNX's lists of tensors, taken apart at import --------===//
//
// No sequence reaches the dialect. One is held as runs: tensors whose slices
// along the first axis are its members. So this list of n + 2 members
//
//   [x[0], ..., x[n - 1], a, b]     is     {x: [n, 4], a: [1, 4], b: [1, 7]}
//
// and n may be a dimension. Among a model's values it goes by a token, an empty
// tensor of its element type, which Node::verify lets no other operator take.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_SEQUENCE_H
#define ATLAS_LIB_IMPORT_SEQUENCE_H

#include "lib/Frontend/Tensor.h"
#include "lib/Import/OnnxState.h"

namespace atlas::importer {

class Sequence {
public:
  /// An empty one.
  Sequence(Graph &graph, mlir::Type element)
      : graph(&graph), element(element) {}
  static bool isToken(const Tensor &value) {
    return OnnxState::of(value.graph()).sequences.contains(value.value());
  }
  /// None if `value` is a real tensor.
  static std::optional<Sequence> of(const Tensor &value);
  Tensor token() const;

  /// Adds the members of `run` at the end.
  void extend(const Tensor &run);
  void extend(const Sequence &other);
  void append(const Tensor &member) { extend(member.unsqueeze(0)); }

  Expr length() const;
  /// In these, a negative position counts from the end.
  Tensor at(const Tensor &position) const;
  /// The members before `position`, and the rest.
  std::pair<Sequence, Sequence> splitAt(const Expr &position) const;
  /// All the members as one run. They must have one shape.
  Tensor stacked() const;
  /// The members, concatenated along `axis`.
  Tensor joined(int64_t axis) const;

  /// What a loop's body is given in place of this: earlier members, which it
  /// cannot read, to append to.
  Sequence concealed() const;
  /// Whether the two have the same concealed members, if any.
  bool startsLike(const Sequence &other) const {
    return element == other.element && prefix == other.prefix;
  }
  /// The members after any concealed ones, as one run, if there are any.
  std::optional<Tensor> appended() const;

  /// For a branch to yield, and then to put its results in place of.
  Tensors runs;

private:
  void requireReadable() const;

  Graph *graph;
  mlir::Type element;
  /// Stands for the concealed members.
  mlir::Value prefix;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_SEQUENCE_H
