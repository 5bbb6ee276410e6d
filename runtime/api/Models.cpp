//===- Models.cpp - The C API: models -------------------------------------===//

#include "runtime/api/Handles.h"
#include "runtime/core/Forecast.h"
#include "runtime/format/Size.h"
#include "runtime/format/Validate.h"
#include "runtime/parallel/Group.h"

using namespace atlas;
using namespace atlas::rt;

atlas_model::atlas_model(std::shared_ptr<const Model> loaded)
    : model(std::move(loaded)) {
  const fb::ModuleT &module = model->module();
  for (const auto &input : module.inputs)
    inputs.push_back(describe(*input));
  for (const auto &output : module.outputs)
    outputs.push_back(describe(*output));
  for (const auto &state : model->variant().states)
    states.push_back(describe(*state->tensor));
  for (const auto &parameter : module.parameters)
    parameters.push_back(describe(*parameter->tensor));
  for (const auto &dimension : module.dimensions)
    dimensions.push_back(
        {dimension->name.c_str(), dimension->min,
         isOpen(*dimension) ? ATLAS_UNBOUNDED : dimension->max,
         dimension->hint != 0 ? dimension->hint : dimension->max});

  const Program::Description &program = model->program().describe();
  const std::string &reason = model->fallbackReason();
  info = {.name = module.name.c_str(),
          .compiler_version = module.compiler_version.c_str(),
          .device = program.device.c_str(),
          .device_name = program.deviceName.c_str(),
          .variant = program.variant->target.c_str(),
          .fallback_reason = reason.empty() ? nullptr : reason.c_str(),
          .jit = program.jit,
          .input_count = inputs.size(),
          .output_count = outputs.size(),
          .dimension_count = dimensions.size(),
          .state_count = states.size(),
          .parameter_count = parameters.size()};
  if (module.batch_dimension >= 0)
    info.batch_dimension = dimensions[module.batch_dimension].name;
  else
    info.batch_refusal = whyNoBatch(module);
}

atlas_tensor_info atlas_model::describe(const fb::TensorT &tensor) {
  std::vector<int64_t> &shape = shapes.emplace_back();
  std::vector<const char *> &shapeText = shapeTexts.emplace_back();
  for (const auto &extent : tensor.shape) {
    shape.push_back(asConstant(extent.get()).value_or(-1));
    shapeText.push_back(
        texts.emplace_back(toString(extent.get(), model->module())).c_str());
  }
  return {tensor.name.c_str(), static_cast<atlas_type>(tensor.type),
          shape.size(),        shape.data(),
          shapeText.data(),    isShapedByData(model->module(), tensor)};
}

namespace {

Status load(Artifact artifact, const char *device, atlas_model **model) {
  ATLAS_ASSIGN(auto loaded,
               loadOnDevices(std::move(artifact), device ? device : "auto"));
  *model = new atlas_model(std::move(loaded));
  return {};
}

using TensorList = std::vector<std::unique_ptr<fb::TensorT>>;

Status getShape(const atlas_model *model, TensorList fb::ModuleT::*list,
                size_t index, const int64_t *dimensions, int64_t *shape) {
  REQUIRE(model);
  const fb::ModuleT &module = model->model->module();
  const TensorList &tensors = module.*list;
  if (index >= tensors.size())
    return failure(Code::InvalidArgument, "there is no tensor ", index,
                   " among ", tensors.size());
  const fb::TensorT &tensor = *tensors[index];
  REQUIRE_ARRAY(dimensions, module.dimensions.size());
  REQUIRE_ARRAY(shape, tensor.shape.size());
  Dimensions values(dimensions, module.dimensions.size());
  ATLAS_TRY(checkBounds(module, values));
  ATLAS_TRY(evaluateBytes(tensor, values).status());
  return evaluateShape(tensor, values, {shape, tensor.shape.size()});
}

} // namespace

atlas_status *atlas_model_load_file(const char *path, const char *device,
                                    atlas_model **model) {
  return guarded([&]() -> Status {
    REQUIRE(model);
    *model = nullptr;
    REQUIRE(path);
    ATLAS_ASSIGN(Artifact artifact, Artifact::open(path));
    return load(std::move(artifact), device, model).within(path);
  });
}

atlas_status *atlas_model_load_memory(const void *data, size_t bytes,
                                      const char *device, atlas_model **model) {
  return guarded([&]() -> Status {
    REQUIRE(model);
    *model = nullptr;
    REQUIRE_ARRAY(data, bytes);
    ATLAS_ASSIGN(
        Artifact artifact,
        Artifact::copyOf({static_cast<const std::byte *>(data), bytes}));
    return load(std::move(artifact), device, model);
  });
}

void atlas_model_free(atlas_model *model) {
  if (model && !model->model->isOrphaned())
    delete model;
}

const atlas_model_info *atlas_model_get_info(const atlas_model *model) {
  return model ? &model->info : nullptr;
}

const atlas_tensor_info *atlas_model_get_input(const atlas_model *model,
                                               size_t index) {
  return model ? elementOrNull(model->inputs, index) : nullptr;
}

const atlas_tensor_info *atlas_model_get_output(const atlas_model *model,
                                                size_t index) {
  return model ? elementOrNull(model->outputs, index) : nullptr;
}

const atlas_dimension_info *atlas_model_get_dimension(const atlas_model *model,
                                                      size_t index) {
  return model ? elementOrNull(model->dimensions, index) : nullptr;
}

atlas_status *atlas_model_bind_dimensions(const atlas_model *model,
                                          const atlas_tensor *inputs,
                                          size_t input_count,
                                          int64_t *dimensions) {
  return guarded([&]() -> Status {
    REQUIRE(model);
    REQUIRE_ARRAY(inputs, input_count);
    REQUIRE_ARRAY(dimensions, model->dimensions.size());
    return bindDimensions(model->model->module(), {inputs, input_count},
                          {dimensions, model->dimensions.size()});
  });
}

atlas_status *atlas_model_get_input_shape(const atlas_model *model,
                                          size_t index,
                                          const int64_t *dimensions,
                                          int64_t *shape) {
  return guarded([&] {
    return getShape(model, &fb::ModuleT::inputs, index, dimensions, shape);
  });
}

atlas_status *atlas_model_get_output_shape(const atlas_model *model,
                                           size_t index,
                                           const int64_t *dimensions,
                                           int64_t *shape) {
  return guarded([&] {
    return getShape(model, &fb::ModuleT::outputs, index, dimensions, shape);
  });
}

atlas_status *atlas_model_get_workspace_bytes(const atlas_model *model,
                                              const int64_t *dimensions,
                                              size_t *bytes) {
  return guarded([&]() -> Status {
    REQUIRE(model);
    REQUIRE_ARRAY(dimensions, model->dimensions.size());
    REQUIRE(bytes);
    const Model &loaded = *model->model;
    Dimensions values(dimensions, model->dimensions.size());
    ATLAS_TRY(checkBounds(loaded.module(), values));
    ATLAS_ASSIGN(BoundPlan plan,
                 BoundPlan::bind(loaded.module(), loaded.variant(), values));
    *bytes = plan.workspaceBytes;
    if (hasControlFlow(*loaded.variant().plan))
      *bytes =
          totalBytes(SegmentPlans(loaded.module(), loaded.variant())
                         .forecast(values, SegmentPlans::Branches::Included));
    return {};
  });
}

atlas_status *atlas_forecast_memory(const void *data, size_t bytes,
                                    const char *device,
                                    const atlas_tensor *inputs,
                                    size_t input_count,
                                    atlas_memory_forecast *forecast) {
  return guarded([&]() -> Status {
    REQUIRE_ARRAY(data, bytes);
    REQUIRE(device);
    REQUIRE_ARRAY(inputs, input_count);
    ATLAS_ASSIGN(DeviceName name, DeviceName::parse(device));
    ATLAS_ASSIGN(
        Artifact artifact,
        Artifact::copyOf({static_cast<const std::byte *>(data), bytes}));
    return fill(forecast,
                forecastMemory(artifact, name, {inputs, input_count}));
  });
}
