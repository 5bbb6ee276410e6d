//===- Model.h - A loaded artifact ------------------------------*- C++ -*-===//

#ifndef ATLAS_PYTHON_NATIVE_MODEL_H
#define ATLAS_PYTHON_NATIVE_MODEL_H

#include "Calls.h"

#include <span>
#include <vector>

namespace atlas::python {

using Shape = std::vector<int64_t>;
/// A value for each named dimension, or -1 where the data decide it.
using Dimensions = std::vector<int64_t>;

/// An input, an output, a parameter or a tensor of the state, as the model
/// declares it.
struct Port {
  const atlas_tensor_info *info;
  /// Whether the runtime writes the caller's array.
  bool isWritten;
  /// For errors: "input 'x'".
  nb::str label;
  /// NumPy's name for the element type.
  nb::str dtype;
};

/// An artifact, loaded for one device.
class Model {
public:
  /// `source` is the artifact's bytes, or else its path.
  Model(nb::handle source, const char *deviceName);

  atlas_model *get() const { return handle.get(); }
  const atlas_model_info &info() const { return *atlas_model_get_info(get()); }

  /// Checks the inputs' shapes. For a model with state, ask its context.
  Dimensions bindDimensions(std::span<const atlas_tensor> tensors) const;

  Shape outputShape(size_t index, const Dimensions &dimensions) const;
  /// A shape that comes from data is left empty.
  std::vector<Shape> outputShapes(const Dimensions &dimensions) const;
  std::vector<Shape> tiledOutputShapes(std::span<const atlas_tensor> tensors,
                                       const atlas_tiling &tiling) const;

  nb::str device;
  std::vector<Port> inputs, outputs, states, parameters;

private:
  Owner<atlas_model, atlas_model_free> handle;
};

} // namespace atlas::python

#endif // ATLAS_PYTHON_NATIVE_MODEL_H
