//===- Specializer.cpp - What a partition is compiled for -----------------===//

#include "plugins/onnxruntime/Specializer.h"

#include <algorithm>

namespace atlas::ort {

Specializer::Specializer(std::span<const Value> declared)
    : declared(declared), fixed(declared.size()) {}

std::optional<Signature> Specializer::declaredSignature() const {
  Signature signature;
  for (const Value &input : declared) {
    if (!input.shape)
      return std::nullopt;
    Shape &shape = signature.inputs.emplace_back().shape;
    for (const Dimension &axis : *input.shape)
      shape.push_back(std::max(axis.extent, Signature::asDeclared));
  }
  return signature;
}

int64_t Specializer::extentOf(size_t input, const atlas_tensor &tensor,
                              size_t axis, Detail detail) const {
  int64_t extent = tensor.shape[axis];
  if (detail == Detail::Exact || extent == 0 ||
      (extent == 1 && detail == Detail::Ones) || fixed[input].shape ||
      fixed[input].axes.contains(axis))
    return extent;
  const auto &shape = declared[input].shape;
  if (!shape || shape->size() != tensor.rank)
    return Signature::independent;
  int64_t expected = (*shape)[axis].extent;
  if (expected < 0 && detail == Detail::Declared)
    return Signature::asDeclared;
  return expected == extent ? extent : Signature::independent;
}

Signature Specializer::signatureOf(runtime::Inputs inputs,
                                   Detail detail) const {
  Signature signature;
  signature.inputs.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Signature::Input &known = signature.inputs[i];
    known.shape.resize(inputs[i].rank);
    for (size_t axis = 0; axis < inputs[i].rank; ++axis)
      known.shape[axis] = extentOf(i, inputs[i], axis, detail);
    if (fixed[i].value)
      known.value = rt::asText(bytesOf(inputs[i]));
  }
  return signature;
}

void Specializer::learn(const Needs &needs) {
  for (size_t i = 0; i < declared.size(); ++i) {
    const Value &input = declared[i];
    fixed[i].value |= std::ranges::count(needs.values, input.name) != 0;
    fixed[i].shape |=
        fixed[i].value || std::ranges::count(needs.ranks, input.name) != 0;
    for (const Needs::Extent &need : needs.extents) {
      if (need.input == input.name)
        fixed[i].axes.insert(need.axis);
      for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis)
        if ((*input.shape)[axis].name == need.dimension)
          fixed[i].axes.insert(axis);
    }
  }
}

std::vector<Value> Specializer::declare(const Signature &signature) const {
  std::vector<Value> inputs(declared.begin(), declared.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto &[shape, value] = signature.inputs[i];
    std::vector<Dimension> axes;
    for (int64_t extent : shape)
      axes.push_back(extent == Signature::asDeclared
                         ? (*declared[i].shape)[axes.size()]
                         : Dimension{extent});
    inputs[i].shape = std::move(axes);
    if (ElementType type = inputs[i].type; value)
      inputs[i].constant = std::make_shared<Tensor>(
          Tensor{type, shape, *value, Tensor::digestOf(type, shape, *value)});
  }
  return inputs;
}

std::string describe(std::span<const Value> inputs) {
  std::string text;
  for (const Value &input : inputs) {
    std::string extents;
    for (const Dimension &axis : *input.shape)
      extents += concat(extents.empty() ? "" : ",",
                        axis.extent >= 0    ? concat(axis.extent)
                        : axis.name.empty() ? "?"
                                            : axis.name);
    text += concat(text.empty() ? "" : ", ", input.name, "[", extents, "]",
                   input.constant ? " frozen" : "");
  }
  return text;
}

} // namespace atlas::ort
