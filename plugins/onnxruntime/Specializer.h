//===- Specializer.h - What a partition is compiled for ---------*- C++ -*-===//
//
// One artifact usually serves every run: it has the shapes that the graph
// declares, open dimensions and all. But a declaration may lack a rank or be
// wrong, and the compiler may need a size or a value. A signature says what an
// artifact knows of its inputs, and the specialiser derives one from a run's.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_SPECIALIZER_H
#define ATLAS_PLUGINS_ONNXRUNTIME_SPECIALIZER_H

#include "plugins/onnxruntime/Compiler.h"

namespace atlas::ort {

struct Signature {
  /// Extents that are open: under the name that the graph gives them, if any,
  /// or under none, and so independent of all others.
  static constexpr int64_t asDeclared = -1, independent = -2;

  struct Input {
    Shape shape;
    /// Its elements, if it is frozen as a constant.
    std::optional<std::string> value;

    bool operator==(const Input &) const = default;
  };
  std::vector<Input> inputs;

  bool operator==(const Signature &) const = default;
};

/// How much of a run's shapes a signature fixes.
enum class Detail {
  /// What the graph declares, and any extent of 0.
  Declared,
  /// Also any extent of 1, which may broadcast. Names no longer tie the rest.
  Ones,
  Exact
};

class Specializer {
public:
  explicit Specializer(std::span<const Value> declared);

  /// That of the declarations alone. None if one of them has no rank.
  std::optional<Signature> declaredSignature() const;
  Signature signatureOf(runtime::Inputs inputs, Detail detail) const;

  /// Later signatures fix what the compiler needs, too.
  void learn(const Needs &needs);

  /// The inputs of a model for `signature`.
  std::vector<Value> declare(const Signature &signature) const;

private:
  struct Fixed {
    std::set<size_t> axes;
    bool shape = false, value = false;
  };

  int64_t extentOf(size_t input, const atlas_tensor &tensor, size_t axis,
                   Detail detail) const;

  std::span<const Value> declared;
  std::vector<Fixed> fixed;
};

/// For the log, as in "x[batch,3,?,?], k[1] frozen".
std::string describe(std::span<const Value> inputs);

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_SPECIALIZER_H
