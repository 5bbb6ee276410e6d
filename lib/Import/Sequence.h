//===- Sequence.h - ONNX's lists of tensors, taken apart at import --------===//
//
// No sequence reaches the dialect. Where it can be, one is held as runs:
// tensors whose slices along the first axis are its members. So this list of
// n + 2 members
//
//   [x[0], ..., x[n - 1], a, b]     is     {x: [n, 4], a: [1, 4], b: [1, 7]}
//
// and n may be a dimension. Runs cost nothing, but the compiler must know which
// run a position falls in. Where it can't, the sequence is packed instead; see
// PackedSequence.h.
//
// Among a model's values a sequence goes by a token, an empty tensor of its
// element type, which Node::verify lets no other operator take. ONNX's optional
// values are sequences too.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_SEQUENCE_H
#define ATLAS_LIB_IMPORT_SEQUENCE_H

#include "lib/Import/OnnxState.h"
#include "lib/Import/PackedSequence.h"

namespace atlas::importer {

/// Thrown at a use of members that a loop has concealed. That loop catches it,
/// and starts again with the sequence as a variable.
struct ConcealedRead {
  /// The sequence's `prefix`.
  mlir::Value prefix;
};

class Sequence {
public:
  enum class Form : uint8_t {
    List,
    /// It has one member or none.
    OptionalTensor,
    /// See `presence`.
    OptionalList
  };

  /// An empty one.
  Sequence(Graph &graph, mlir::Type element)
      : element(element), graph(&graph) {}
  explicit Sequence(const PackedSequence &members);
  static bool isToken(const Tensor &value) {
    return OnnxState::of(value.graph()).sequences.contains(value.value());
  }
  /// None if `value` is a real tensor.
  static std::optional<Sequence> of(const Tensor &value);
  Tensor token() const;
  /// As ONNX spells it: "seq(tensor(float))".
  std::string typeSpelling() const;

  static bool isOptional(const Tensor &value);
  /// An optional that has `value`, or that is `value`.
  static Sequence optional(const Tensor &value);
  /// Of an optional: a Boolean scalar.
  Tensor hasElement() const;
  /// Its tensor, or its list's token. A run fails if there is none.
  Tensor getElement() const;

  /// Adds the members of `run` at the end.
  void extend(const Tensor &run);
  void append(const Tensor &member) { extend(member.unsqueeze(0)); }

  Expr length() const;
  /// In these, a position is a scalar. A negative one counts from the end.
  Tensor at(const Tensor &position) const;
  Sequence inserted(const Tensor &position, const Tensor &member) const;
  Sequence erased(const Tensor &position) const;
  /// All the members as one run. They must have one shape.
  Tensor stacked() const;
  /// The members, concatenated along `axis`.
  Tensor joined(int64_t axis) const;

  /// Whether it is held as runs, whose members all have one shape.
  bool isUniform() const;
  /// Its members in that form, whichever it has.
  PackedSequence pack() const;
  /// The same sequence, held so.
  Sequence packedCopy() const;
  /// What a loop's body is given in place of this: earlier members, which it
  /// cannot read, to append to.
  Sequence concealed() const;

  /// The tensors that hold it, for a branch or a loop to replace.
  llvm::SmallVector<Tensor *> parts();

  mlir::Type element;
  Form form = Form::List;
  /// The members are any concealed ones, which `prefix` stands for, and then
  /// the `runs`; or else they are `packed`.
  mlir::Value prefix;
  Tensors runs;
  std::optional<PackedSequence> packed;
  /// Whether an OptionalList is there.
  std::optional<Tensor> presence;

private:
  void requireReadable() const;
  std::optional<std::pair<Sequence, Sequence>>
  splitAt(const Tensor &position) const;

  Graph *graph;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_SEQUENCE_H
