//===- Function.cpp - A model that is called on a framework's tensors -----===//
//
// A compiled PyTorch graph has every weight among its arguments, so a call must
// take only nanoseconds for each. Tensors are read through DLPack's C exchange
// API, which makes no Python object. Outputs and the workspace come from the
// framework's allocator, and the run goes to its current stream.
//
// The runtime's tensors are row-major. So each is described by `axes`: the axes
// of the framework's tensor, in the order in which they lie in memory.
//
//===----------------------------------------------------------------------===//

#include "Model.h"
#include "Module.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <list>

namespace atlas::python {
namespace {

using Axes = std::vector<int32_t>;
using DLTensor = nb::dlpack::dltensor;

/// DLPackExchangeAPI, of DLPack 1.2.
struct ExchangeApi {
  uint32_t majorVersion, minorVersion;
  const void *previousApi;
  const void *allocate, *managedFromObject, *managedToObject;
  int (*describe)(void *object, DLTensor *tensor);
  int (*currentStream)(int32_t deviceType, int32_t ordinal, void **stream);

  static const ExchangeApi &of(nb::handle tensorType) {
    nb::object capsule = tensorType.attr("__dlpack_c_exchange_api__");
    const auto *api = static_cast<const ExchangeApi *>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (!api)
      throw nb::python_error();
    if (api->majorVersion != 1 || !api->describe)
      raiseError(nb::str("the tensors' library has another version of DLPack"),
                 ATLAS_UNAVAILABLE);
    return *api;
  }
};

/// The position of an argument, and its axes. One with none is an integer n,
/// which the model takes as an empty tensor of the shape [n, 0].
using Input = std::pair<size_t, std::optional<Axes>>;
/// A result's axes, and the framework's name for its type.
using Output = std::pair<Axes, nb::object>;

nb::dlpack::dtype toDlpack(atlas_type type) {
  using enum nb::dlpack::dtype_code;
  std::string_view name = atlas_type_name(type);
  auto code = name == "bool"            ? Bool
              : name == "bfloat16"      ? Bfloat
              : name.starts_with("int") ? Int
              : name.starts_with("u")   ? UInt
                                        : Float;
  return {uint8_t(code), uint8_t(8 * atlas_type_size(type)), 1};
}

nb::tuple toTuple(const Shape &values) { return nb::tuple(nb::cast(values)); }

/// The items of a list or a tuple.
class Arguments {
public:
  explicit Arguments(nb::handle sequence)
      : sequence(sequence.ptr()),
        get(nb::isinstance<nb::list>(sequence) ? PyList_GetItem
                                               : PyTuple_GetItem) {}

  nb::handle operator[](size_t position) const {
    PyObject *item = get(sequence, static_cast<Py_ssize_t>(position));
    if (!item)
      throw nb::python_error();
    return item;
  }

private:
  PyObject *sequence;
  PyObject *(*get)(PyObject *, Py_ssize_t);
};

/// Threads may share it. The GIL guards it.
class Function {
public:
  /// atlas/_native.pyi describes the arguments.
  Function(const Model &model, std::vector<Input> inputs,
           std::vector<Output> outputs, nb::handle library, size_t threads,
           bool waits);
  Function(const Function &) = delete;
  Function &operator=(const Function &) = delete;

  nb::list call(nb::handle arguments);

private:
  /// A context, and the request that it last ran.
  struct Caller {
    Owner<atlas_context, atlas_context_free> context;
    bool isBusy = false;
    std::vector<atlas_tensor> inputs;
    /// Those of all the inputs, end to end.
    Shape extents;
    std::vector<atlas_buffer> outputs;

    /// The extents that the rest were worked out for.
    std::optional<Shape> plannedExtents;
    /// The arguments of `empty`, for each output.
    std::vector<nb::tuple> outputLayouts;
    nb::tuple workspaceLayout;
    size_t workspaceBytes = 0;
  };

  Caller &findIdleCaller();
  DLTensor describe(nb::handle tensor) const;
  /// Fails if the runtime cannot read `value` where it is.
  bool tryToBind(nb::handle value, size_t index, atlas_tensor &bound,
                 int64_t *extents) const;
  void bindInputs(Caller &caller, Arguments arguments,
                  std::vector<nb::object> &temporaries) const;
  void planOutputs(Caller &caller) const;
  nb::object allocate(const nb::tuple &layout, void *&address) const;
  atlas_status *run(Caller &caller, void *stream, void *workspace) const;

  const Model &model;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<nb::dlpack::dtype> inputTypes;
  nb::object tensorType, empty, makeDense, byteType;
  const ExchangeApi &api;
  nb::dlpack::device device;
  atlas_memory memory;
  size_t threads;
  bool waits;
  std::list<Caller> callers;
};

Function::Function(const Model &model, std::vector<Input> inputs,
                   std::vector<Output> outputs, nb::handle library,
                   size_t threads, bool waits)
    : model(model), inputs(std::move(inputs)), outputs(std::move(outputs)),
      tensorType(library.attr("tensor_type")), empty(library.attr("empty")),
      makeDense(library.attr("make_dense")), byteType(library.attr("byte")),
      api(ExchangeApi::of(tensorType)), threads(threads), waits(waits) {
  auto fitsInput = [](const Input &input, const Port &port) {
    return (input.second ? input.second->size() : 2) == port.info->rank;
  };
  auto fitsOutput = [](const Output &output, const Port &port) {
    return output.first.size() == port.info->rank &&
           !port.info->shape_from_data;
  };
  if (!std::ranges::equal(this->inputs, model.inputs, fitsInput) ||
      !std::ranges::equal(this->outputs, model.outputs, fitsOutput))
    raiseError(nb::str("the model has other inputs or outputs"));
  for (const Port &port : model.inputs)
    inputTypes.push_back(toDlpack(port.info->type));
  device = describe(empty(toTuple({0}), toTuple({1}), byteType)).device;
  memory = device.device_type == nb::device::cpu::value ? ATLAS_HOST_MEMORY
                                                        : ATLAS_DEVICE_MEMORY;
  findIdleCaller();
}

Function::Caller &Function::findIdleCaller() {
  if (auto idle = std::ranges::find(callers, false, &Caller::isBusy);
      idle != callers.end())
    return *idle;
  Caller caller;
  callRuntime([&] {
    atlas_context *created = nullptr;
    if (atlas_status *failure = atlas_context_create(model.get(), &created))
      return failure;
    caller.context.reset(created);
    return atlas_context_set_threads(created, threads);
  });
  for (const Port &port : model.inputs)
    caller.extents.resize(caller.extents.size() + port.info->rank);
  const int64_t *extents = caller.extents.data();
  for (const Port &port : model.inputs) {
    caller.inputs.push_back(
        {nullptr, memory, port.info->type, port.info->rank, extents});
    extents += port.info->rank;
  }
  caller.outputs.resize(outputs.size(), {nullptr, memory, 0});
  return callers.emplace_back(std::move(caller));
}

DLTensor Function::describe(nb::handle tensor) const {
  if (!PyObject_TypeCheck(tensor.ptr(),
                          reinterpret_cast<PyTypeObject *>(tensorType.ptr())))
    raiseError(nb::str("expected a tensor, not {}").format(tensor.type()));
  DLTensor described;
  if (api.describe(tensor.ptr(), &described) != 0)
    throw nb::python_error();
  if (described.data)
    described.data = static_cast<char *>(described.data) +
                     std::exchange(described.byte_offset, 0);
  return described;
}

bool Function::tryToBind(nb::handle value, size_t index, atlas_tensor &bound,
                         int64_t *extents) const {
  DLTensor tensor = describe(value);
  const Axes &axes = *inputs[index].second;
  bool isDense = true;
  int64_t elements = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    if (axes[i] >= tensor.ndim)
      return false;
    extents[i] = tensor.shape[axes[i]];
    isDense &= extents[i] == 1 || tensor.strides[axes[i]] == elements;
    elements *= extents[i];
  }
  bound.data = tensor.data;
  return tensor.dtype == inputTypes[index] &&
         (elements == 0 || (isDense && tensor.data &&
                            tensor.device.device_type == device.device_type &&
                            tensor.device.device_id == device.device_id));
}

void Function::bindInputs(Caller &caller, Arguments arguments,
                          std::vector<nb::object> &temporaries) const {
  int64_t *extents = caller.extents.data();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto &[position, axes] = inputs[i];
    atlas_tensor &bound = caller.inputs[i];
    nb::handle value = arguments[position];
    if (!axes) {
      extents[0] = nb::cast<int64_t>(value);
    } else if (!tryToBind(value, i, bound, extents)) {
      temporaries.push_back(
          sleepingIfPythonExits([&] { return makeDense(value, *axes); }));
      if (!tryToBind(temporaries.back(), i, bound, extents))
        raiseError(nb::str("{} must be of {}")
                       .format(model.inputs[i].label, model.inputs[i].dtype));
    }
    extents += bound.rank;
  }
}

void Function::planOutputs(Caller &caller) const {
  caller.plannedExtents.reset();
  caller.outputLayouts.clear();
  Dimensions dimensions = model.bindDimensions(caller.inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto &[axes, type] = outputs[i];
    Shape stored = model.outputShape(i, dimensions);
    Shape shape(axes.size()), strides(axes.size());
    int64_t stride = 1;
    size_t bytes = atlas_type_size(model.outputs[i].info->type);
    for (size_t k = axes.size(); k-- > 0;) {
      shape.at(axes[k]) = stored[k];
      strides[axes[k]] = stride;
      stride *= std::max<int64_t>(stored[k], 1);
      bytes *= stored[k];
    }
    caller.outputs[i].bytes = bytes;
    caller.outputLayouts.push_back(
        nb::make_tuple(toTuple(shape), toTuple(strides), type));
  }
  // On the CPU the context keeps its own, whose pages stay mapped.
  if (memory == ATLAS_DEVICE_MEMORY) {
    check(atlas_model_get_workspace_bytes(model.get(), dimensions.data(),
                                          &caller.workspaceBytes));
    caller.workspaceLayout = nb::make_tuple(
        nb::make_tuple(caller.workspaceBytes), toTuple({1}), byteType);
  }
  caller.plannedExtents = caller.extents;
}

nb::object Function::allocate(const nb::tuple &layout, void *&address) const {
  nb::object tensor = nb::steal(sleepingIfPythonExits(
      [&] { return PyObject_CallObject(empty.ptr(), layout.ptr()); }));
  if (!tensor)
    throw nb::python_error();
  address = describe(tensor).data;
  return tensor;
}

atlas_status *Function::run(Caller &caller, void *stream,
                            void *workspace) const {
  atlas_context *context = caller.context.get();
  auto start = [&](auto function) {
    return function(context, caller.inputs.data(), caller.inputs.size(),
                    caller.outputs.data(), caller.outputs.size());
  };
  if (memory == ATLAS_HOST_MEMORY)
    return start(atlas_context_run);
  if (atlas_status *failure = atlas_context_set_stream(context, stream))
    return failure;
  if (atlas_status *failure = atlas_context_set_workspace(
          context, workspace, caller.workspaceBytes))
    return failure;
  if (atlas_status *failure = start(atlas_context_enqueue))
    return failure;
  return waits ? atlas_context_check(context) : nullptr;
}

nb::list Function::call(nb::handle arguments) {
  Caller &caller = findIdleCaller();
  caller.isBusy = true;
  auto release = [](Caller *busy) { busy->isBusy = false; };
  std::unique_ptr<Caller, decltype(release)> lease(&caller);

  // The allocator reuses these only for later work of the same stream.
  std::vector<nb::object> temporaries;
  bindInputs(caller, Arguments(arguments), temporaries);
  if (caller.plannedExtents != caller.extents)
    planOutputs(caller);
  void *stream = nullptr, *workspace = nullptr;
  if (caller.workspaceBytes != 0)
    temporaries.push_back(allocate(caller.workspaceLayout, workspace));
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.append(allocate(caller.outputLayouts[i], caller.outputs[i].data));
  if (memory == ATLAS_DEVICE_MEMORY &&
      api.currentStream(device.device_type, device.device_id, &stream) != 0)
    throw nb::python_error();
  callRuntime([&] { return run(caller, stream, workspace); });
  return results;
}

nb::bytes identities(nb::handle sequence, const nb::bytes &positions) {
  Arguments arguments(sequence);
  std::vector<PyObject *> objects;
  objects.reserve(positions.size() / sizeof(uint32_t));
  for (uint32_t position :
       std::span(static_cast<const uint32_t *>(positions.data()),
                 positions.size() / sizeof(uint32_t)))
    objects.push_back(arguments[position].ptr());
  return nb::bytes(objects.data(), std::span(objects).size_bytes());
}

} // namespace

void defineFunction(nb::module_ &module) {
  nb::class_<Function>(module, "Function")
      .def(nb::init<const Model &, std::vector<Input>, std::vector<Output>,
                    nb::handle, size_t, bool>(),
           nb::keep_alive<1, 2>())
      .def("call", &Function::call);
  module.def("identities", identities);
}

} // namespace atlas::python
