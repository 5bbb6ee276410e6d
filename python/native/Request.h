//===- Request.h - A run's arrays, as the runtime takes them ----*- C++ -*-===//
//
// Arrays are borrowed through DLPack, and never copied here. A dense NumPy
// array of the model's type is taken as it is. Anything else first goes to the
// run's `library`, an atlas._arrays.Library, which knows each array library's
// ways:
//
//   library.export(value, port, device, stream)  a NumPy array or a capsule
//   library.empty(shape, dtype)                  a new array, for an output
//   library.trim(array, shape)                   the start of such an array
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PYTHON_NATIVE_REQUEST_H
#define ATLAS_PYTHON_NATIVE_REQUEST_H

#include "Model.h"

#include <nanobind/ndarray.h>

namespace atlas::python {

/// Describes the arrays of one call to the runtime, and keeps them alive.
class Request {
public:
  /// Arrays must be on the host or on `device`. Work that produces one on a GPU
  /// is ordered before later work on `stream`.
  Request(nb::handle library, nb::str device, void *stream)
      : library(library), stream(stream), device(std::move(device)) {}

  /// Takes a value for each of `ports`.
  void bindInputs(std::span<const Port> ports, const nb::list &values);

  /// Writes an output to the array that `given` has under its position, or else
  /// to a new one. Where its shape comes from data, a given array may have any
  /// shape, and a new one is deferred.
  void bindOutputs(std::span<const Port> ports, std::span<const Shape> shapes,
                   const nb::dict &given = {});

  /// An atlas_output_allocator, for a request. It takes the GIL, and leaves its
  /// failure as Python's current exception.
  static int allocateOutput(void *request, size_t index, const int64_t *shape,
                            atlas_buffer *buffer);

  /// Calls a function of the C API that takes a handle and then a request.
  atlas_status *passTo(auto function, auto *handle, auto... rest) const {
    return function(handle, inputs.data(), inputs.size(), outputs.data(),
                    outputs.size(), rest...);
  }

  std::vector<atlas_tensor> inputs;
  std::vector<atlas_buffer> outputs;
  /// The arrays behind `outputs`.
  nb::list results;
  nb::handle library;
  void *stream;

private:
  using Array = nb::ndarray<nb::ro, nb::c_contig>;

  static Array tryToImport(nb::handle source, const Port &port);
  Array import(nb::handle value, const Port &port) const;
  atlas_buffer bindOutput(nb::handle value, const Port &port,
                          const Shape &shape);
  atlas_buffer makeOutput(size_t index, const Shape &shape);

  std::span<const Port> outputPorts;
  nb::str device;
  std::vector<Array> borrowed;
};

} // namespace atlas::python

#endif // ATLAS_PYTHON_NATIVE_REQUEST_H
