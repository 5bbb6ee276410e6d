//===- Model.cpp - A loaded artifact --------------------------------------===//

#include "Model.h"

#include "Module.h"
#include "Request.h"

#include <nanobind/stl/vector.h>

namespace atlas::python {
namespace {

atlas_model *load(nb::handle source, const char *device) {
  atlas_model *model = nullptr;
  if (nb::isinstance<nb::bytes>(source)) {
    auto artifact = nb::borrow<nb::bytes>(source);
    std::span bytes(artifact.c_str(), artifact.size());
    callRuntime([&] {
      return atlas_model_load_memory(bytes.data(), bytes.size(), device,
                                     &model);
    });
  } else {
    nb::bytes path = encodePath(source);
    const char *name = path.c_str();
    callRuntime([&] { return atlas_model_load_file(name, device, &model); });
  }
  return model;
}

/// Lists the tensors that `get` gives.
std::vector<Port> listPorts(const atlas_model *model,
                            decltype(atlas_model_get_input) get,
                            const char *role, bool isWritten) {
  std::vector<Port> ports;
  while (const atlas_tensor_info *info = get(model, ports.size()))
    ports.push_back({info, isWritten,
                     nb::str("{} '{}'").format(role, decode(info->name)),
                     decode(atlas_type_name(info->type))});
  return ports;
}

/// Each extent as a number, or as text such as "past + 1".
nb::list declaredShape(const Port &port) {
  nb::list shape;
  for (size_t axis = 0; axis < port.info->rank; ++axis) {
    if (port.info->shape[axis] >= 0)
      shape.append(port.info->shape[axis]);
    else
      shape.append(decode(port.info->shape_text[axis]));
  }
  return shape;
}

nb::dict dimensionRanges(const Model &model) {
  nb::dict ranges;
  for (size_t i = 0; i < model.info().dimension_count; ++i) {
    const atlas_dimension_info *info =
        atlas_model_get_dimension(model.get(), i);
    ranges[decode(info->name)] = nb::make_tuple(
        info->min,
        info->max == ATLAS_UNBOUNDED ? nb::none() : nb::cast(info->max));
  }
  return ranges;
}

nb::object fallbackReason(const Model &model) {
  if (const char *reason = model.info().fallback_reason)
    return decode(reason);
  return nb::none();
}

bool takes(const Model &model, const std::vector<Shape> &shapes) {
  if (shapes.size() != model.inputs.size())
    return false;
  std::vector<atlas_tensor> tensors;
  tensors.reserve(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i)
    tensors.push_back({nullptr, ATLAS_HOST_MEMORY, model.inputs[i].info->type,
                       shapes[i].size(), shapes[i].data()});
  Dimensions dimensions(model.info().dimension_count);
  atlas_status *failure = atlas_model_bind_dimensions(
      model.get(), tensors.data(), tensors.size(), dimensions.data());
  bool isTaken = !failure;
  atlas_status_free(failure);
  return isTaken;
}

/// `given` has arrays by the parameters' positions.
void setWeights(const Model &model, const nb::dict &given, nb::handle library,
                uintptr_t stream) {
  std::vector<Port> ports;
  nb::list values;
  for (auto [position, value] : given) {
    ports.push_back(model.parameters.at(nb::cast<size_t>(position)));
    values.append(value);
  }
  Request request(library, model.device, reinterpret_cast<void *>(stream));
  request.bindInputs(ports, values);
  std::vector<atlas_weight> weights;
  for (size_t i = 0; i < ports.size(); ++i)
    weights.push_back({ports[i].info->name, request.inputs[i]});
  callRuntime([&] {
    return atlas_model_set_weights(model.get(), weights.data(), weights.size(),
                                   request.stream);
  });
}

void loadWeights(const Model &model, nb::handle file) {
  nb::bytes path = encodePath(file);
  const char *name = path.c_str();
  callRuntime([&] { return atlas_model_load_weights(model.get(), name); });
}

void copyWeights(const Model &model, const Model &source,
                 const std::vector<size_t> &positions) {
  std::vector<atlas_weight> weights;
  for (size_t position : positions)
    weights.push_back({source.parameters.at(position).info->name, {}});
  callRuntime([&] {
    for (size_t i = 0; i < weights.size(); ++i)
      if (atlas_status *failure = atlas_model_view_weight(
              source.get(), positions[i], &weights[i].value))
        return failure;
    return atlas_model_set_weights(model.get(), weights.data(), weights.size(),
                                   nullptr);
  });
}

} // namespace

Model::Model(nb::handle source, const char *deviceName)
    : handle(load(source, deviceName)) {
  device = decode(info().device);
  inputs = listPorts(get(), atlas_model_get_input, "input", false);
  outputs = listPorts(get(), atlas_model_get_output, "output", true);
  states = listPorts(get(), atlas_model_get_state, "state", true);
  parameters = listPorts(get(), atlas_model_get_parameter, "parameter", false);
}

Dimensions Model::bindDimensions(std::span<const atlas_tensor> tensors) const {
  Dimensions dimensions(info().dimension_count);
  check(atlas_model_bind_dimensions(get(), tensors.data(), tensors.size(),
                                    dimensions.data()));
  return dimensions;
}

Shape Model::outputShape(size_t index, const Dimensions &dimensions) const {
  Shape shape(outputs[index].info->rank);
  check(atlas_model_get_output_shape(get(), index, dimensions.data(),
                                     shape.data()));
  return shape;
}

std::vector<Shape> Model::outputShapes(const Dimensions &dimensions) const {
  std::vector<Shape> shapes(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    if (!outputs[i].info->shape_from_data)
      shapes[i] = outputShape(i, dimensions);
  return shapes;
}

std::vector<Shape>
Model::tiledOutputShapes(std::span<const atlas_tensor> tensors,
                         const atlas_tiling &tiling) const {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Shape &shape = shapes.emplace_back(outputs[i].info->rank);
    check(atlas_model_get_tiled_output_shape(get(), &tiling, tensors.data(),
                                             tensors.size(), i, shape.data()));
  }
  return shapes;
}

void defineModel(nb::module_ &module) {
  nb::class_<Port>(module, "Port")
      .def_prop_ro("name",
                   [](const Port &port) { return decode(port.info->name); })
      .def_prop_ro("shape", declaredShape)
      .def_ro("dtype", &Port::dtype)
      .def_ro("label", &Port::label)
      .def_ro("is_written", &Port::isWritten);

  nb::class_<Model>(module, "Model", nb::is_weak_referenceable())
      .def(nb::init<nb::handle, const char *>())
      .def("takes", takes)
      .def("set_weights", setWeights)
      .def("load_weights", loadWeights)
      .def("copy_weights", copyWeights)
      .def_ro("device", &Model::device)
      .def_ro("inputs", &Model::inputs)
      .def_ro("outputs", &Model::outputs)
      .def_ro("states", &Model::states)
      .def_ro("parameters", &Model::parameters)
      .def_prop_ro("dimensions", dimensionRanges)
      .def_prop_ro("fallback_reason", fallbackReason);
}

} // namespace atlas::python
