//===- Memory.cpp - Tensors on a device, with no array library ------------===//

#include "Model.h"
#include "Module.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

namespace atlas::python {
namespace {

void *pointerTo(uintptr_t address) { return reinterpret_cast<void *>(address); }

/// A context that runs nothing. Its calls keep the GIL, which makes threads
/// take turns at it.
class DeviceMemory {
public:
  explicit DeviceMemory(const Model &model) {
    atlas_context *created = nullptr;
    check(atlas_context_create(model.get(), &created));
    context.reset(created);
    check(atlas_context_set_stream(created, nullptr));
  }

  uintptr_t allocate(size_t bytes) {
    void *data = nullptr;
    check(atlas_context_allocate(context.get(), bytes, &data));
    return reinterpret_cast<uintptr_t>(data);
  }

  void deallocate(uintptr_t address) {
    check(atlas_context_deallocate(context.get(), pointerTo(address)));
  }

  void upload(uintptr_t device, uintptr_t host, size_t bytes) {
    check(atlas_context_upload(context.get(), pointerTo(device),
                               pointerTo(host), bytes));
  }

  void download(uintptr_t host, uintptr_t device, size_t bytes) {
    check(atlas_context_download(context.get(), pointerTo(host),
                                 pointerTo(device), bytes));
  }

private:
  Owner<atlas_context, atlas_context_free> context;
};

class BorrowedTensor {
public:
  explicit BorrowedTensor(nb::handle capsule) {
    if (!nb::try_cast(capsule, array, /*convert=*/false) ||
        array.dtype().lanes != 1)
      raiseError(nb::str("it is not a contiguous, writable DLPack tensor"));
  }

  uintptr_t address() const {
    return reinterpret_cast<uintptr_t>(array.data());
  }
  Shape shape() const {
    return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
  }
  std::pair<int, int> dtype() const {
    return {array.dtype().code, array.dtype().bits};
  }
  std::pair<int, int> device() const {
    return {array.device_type(), array.device_id()};
  }

private:
  nb::ndarray<nb::c_contig> array;
};

nb::ndarray<> toDlpack(uintptr_t address, const std::vector<size_t> &shape,
                       std::pair<uint8_t, uint8_t> dtype,
                       std::pair<int, int> device, nb::handle owner) {
  return {pointerTo(address),
          shape.size(),
          shape.data(),
          owner,
          /*strides=*/nullptr,
          nb::dlpack::dtype{dtype.first, dtype.second, /*lanes=*/1},
          device.first,
          device.second};
}

} // namespace

void defineMemory(nb::module_ &module) {
  nb::class_<DeviceMemory>(module, "DeviceMemory")
      .def(nb::init<const Model &>(), nb::keep_alive<1, 2>())
      .def("allocate", &DeviceMemory::allocate)
      .def("deallocate", &DeviceMemory::deallocate)
      .def("upload", &DeviceMemory::upload)
      .def("download", &DeviceMemory::download);

  nb::class_<BorrowedTensor>(module, "BorrowedTensor")
      .def(nb::init<nb::handle>())
      .def_prop_ro("address", &BorrowedTensor::address)
      .def_prop_ro("shape", &BorrowedTensor::shape)
      .def_prop_ro("dtype", &BorrowedTensor::dtype)
      .def_prop_ro("device", &BorrowedTensor::device);

  module.def("to_dlpack", toDlpack, nb::rv_policy::reference);
}

} // namespace atlas::python
