//===- Request.cpp - A run's arrays, as the runtime takes them ------------===//

#include "Request.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>

namespace atlas::python {
namespace {

/// NumPy's name for a type of DLPack's, as atlas_type_name spells it.
std::string dtypeName(nb::dlpack::dtype dtype) {
  std::string bits = std::to_string(dtype.bits);
  if (dtype.lanes == 1) {
    switch (nb::dlpack::dtype_code(dtype.code)) {
    case nb::dlpack::dtype_code::Bool:
      return "bool";
    case nb::dlpack::dtype_code::Int:
      return "int" + bits;
    case nb::dlpack::dtype_code::UInt:
      return "uint" + bits;
    case nb::dlpack::dtype_code::Float:
      return "float" + bits;
    case nb::dlpack::dtype_code::Bfloat:
      return "bfloat" + bits;
    case nb::dlpack::dtype_code::Complex:
      return "complex" + bits;
    default:
      break;
    }
  }
  return "of DLPack's type " + std::to_string(dtype.code) + ", with " +
         std::to_string(dtype.lanes) + " x " + bits + " bits";
}

bool hasDeclaredType(const auto &array, const Port &port) {
  return dtypeName(array.dtype()) == atlas_type_name(port.info->type);
}

atlas_memory memoryOf(const auto &array) {
  bool isOnGpu = array.device_type() == nb::device::cuda::value ||
                 array.device_type() == nb::device::cuda_managed::value;
  return isOnGpu ? ATLAS_DEVICE_MEMORY : ATLAS_HOST_MEMORY;
}

/// False for a subclass, which may export itself in a way of its own.
bool isNumpyArray(nb::handle value) {
  static nb::handle type;
  if (!type)
    type = nb::getattr(nb::module_::import_("numpy"), "ndarray").release();
  return value.type().is(type);
}

[[noreturn]] void refuse(const Port &port, const nb::str &reason) {
  raiseError(nb::str("{}: {}").format(port.label, reason));
}

} // namespace

/// Gives an invalid array if `source` has gaps, or is read-only and must be
/// written. A capsule that is refused is not consumed.
Request::Array Request::tryToImport(nb::handle source, const Port &port) {
  if (port.isWritten) {
    nb::ndarray<nb::c_contig> writable;
    (void)nb::try_cast(source, writable, /*convert=*/false);
    return Array(writable);
  }
  Array array;
  (void)nb::try_cast(source, array, /*convert=*/false);
  return array;
}

Request::Array Request::import(nb::handle value, const Port &port) const {
  if (isNumpyArray(value))
    if (Array array = tryToImport(value, port);
        array.is_valid() && hasDeclaredType(array, port))
      return array;

  nb::object source = callMethod(library, "export", value, &port, device,
                                 reinterpret_cast<uintptr_t>(stream));
  Array array = tryToImport(source, port);
  if (!array.is_valid())
    refuse(port, nb::str(nb::try_cast(source, array, /*convert=*/false)
                             ? "it is read-only"
                             : "it must be contiguous"));
  // The library has checked a NumPy array's type, and gives bfloat16 as uint16.
  if (!isNumpyArray(source) && !hasDeclaredType(array, port))
    refuse(port, nb::str("it is {}, but the model takes {}")
                     .format(dtypeName(array.dtype()).c_str(), port.dtype));
  return array;
}

void Request::bindInputs(std::span<const Port> ports, const nb::list &values) {
  inputs.reserve(ports.size());
  borrowed.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const Array &array = borrowed.emplace_back(import(values[i], ports[i]));
    inputs.push_back({array.data(), memoryOf(array), ports[i].info->type,
                      array.ndim(), array.shape_ptr()});
  }
}

atlas_buffer Request::bindOutput(nb::handle value, const Port &port,
                                 const Shape &shape) {
  const Array &array = borrowed.emplace_back(import(value, port));
  std::span found(array.shape_ptr(), array.ndim());
  if (!port.info->shape_from_data && !std::ranges::equal(found, shape))
    raiseError(
        nb::str("{} has the shape {}, but its array {}")
            .format(port.label, shape, Shape(found.begin(), found.end())));
  return {const_cast<void *>(array.data()), memoryOf(array), array.nbytes()};
}

void Request::bindOutputs(std::span<const Port> ports,
                          std::span<const Shape> shapes,
                          const nb::dict &given) {
  // The given arrays go first: new ones are made on the same device, and must
  // not take the blame if that is the wrong one.
  outputPorts = ports;
  outputs.assign(ports.size(), {nullptr, ATLAS_DEFERRED_MEMORY, 0});
  borrowed.reserve(borrowed.size() + ports.size());
  for (auto [position, value] : given) {
    auto i = nb::cast<size_t>(position);
    outputs[i] = bindOutput(value, ports[i], shapes[i]);
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (nb::int_ position(i); given.contains(position)) {
      results.append(given[position]);
      continue;
    }
    results.append(nb::none());
    if (!ports[i].info->shape_from_data)
      outputs[i] = makeOutput(i, shapes[i]);
  }
}

atlas_buffer Request::makeOutput(size_t index, const Shape &shape) {
  const Port &port = outputPorts[index];
  nb::object array = callMethod(library, "empty", shape, port.dtype);
  results[index] = array;
  return bindOutput(array, port, shape);
}

int Request::allocateOutput(void *request, size_t index, const int64_t *shape,
                            atlas_buffer *buffer) {
  auto &self = *static_cast<Request *>(request);
  Shape extents(shape, shape + self.outputPorts[index].info->rank);
  return sleepingIfPythonExits([&] {
    nb::gil_scoped_acquire gil;
    if (PyErr_Occurred())
      return 1;
    try {
      *buffer = self.makeOutput(index, extents);
      return 0;
    } catch (nb::python_error &error) {
      error.restore();
      return 1;
    }
  });
}

} // namespace atlas::python
