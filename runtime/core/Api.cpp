//===- Api.cpp - The C API ------------------------------------------------===//
//
// Each function checks its pointers, calls one C++ function, and turns the
// outcome, an exception included, into an atlas_status.
//
//===----------------------------------------------------------------------===//

#include "runtime/core/Context.h"
#include "runtime/format/ElementType.h"
#include "runtime/format/Size.h"

#include <algorithm>
#include <deque>

using namespace atlas;
using namespace atlas::rt;

struct atlas_status {
  Status status;
};

/// A model, and its description in C's terms.
struct atlas_model {
  explicit atlas_model(std::shared_ptr<const Model> loaded);

  std::shared_ptr<const Model> model;
  atlas_model_info info{};
  std::vector<atlas_tensor_info> inputs;
  std::vector<atlas_tensor_info> outputs;
  std::vector<atlas_dimension_info> dimensions;

private:
  atlas_tensor_info describe(const fb::TensorT &tensor);

  // What the descriptions point to; a deque never moves its elements.
  std::deque<std::string> texts;
  std::deque<std::vector<const char *>> shapeTexts;
  std::deque<std::vector<int64_t>> shapes;
};

struct atlas_context : Context {
  using Context::Context;
};

struct atlas_profile {
  void add(const StepProfile &step);

  std::shared_ptr<const Model> model;
  std::vector<atlas_kernel_info> kernels;
  std::deque<std::vector<const char *>> nodeLists;
};

atlas_model::atlas_model(std::shared_ptr<const Model> loaded)
    : model(std::move(loaded)) {
  const fb::ModuleT &module = model->module();
  for (const auto &input : module.inputs)
    inputs.push_back(describe(*input));
  for (const auto &output : module.outputs)
    outputs.push_back(describe(*output));
  for (const auto &dimension : module.dimensions)
    dimensions.push_back(
        {dimension->name.c_str(), dimension->min, dimension->max});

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
          .dimension_count = dimensions.size()};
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
          shape.size(), shape.data(), shapeText.data()};
}

void atlas_profile::add(const StepProfile &step) {
  const char *name = "copy";
  auto type = fb::ElementType::Undefined;
  std::vector<const char *> &nodes = nodeLists.emplace_back();
  if (step.launch) {
    name = model->variant().kernels[step.launch->kernel]->name.c_str();
    type = step.launch->tensor_core_type;
    for (const std::string &node : step.launch->nodes)
      nodes.push_back(node.c_str());
  }
  PeakRates peak = model->program().peakRates(type);
  kernels.push_back({name, nodes.data(), nodes.size(), step.microseconds,
                     step.flops, step.bytes, static_cast<atlas_type>(type),
                     peak.flops, peak.bytes});
}

namespace {

static_assert(static_cast<int>(Code::Internal) == ATLAS_INTERNAL_ERROR);

/// Stands in when there is no memory for a status. Its message is short enough
/// to need none.
atlas_status outOfMemory{{Code::OutOfMemory, "out of memory"}};

template <typename Body>
atlas_status *guarded(Body body) noexcept {
  try {
    Status status;
    try {
      status = body();
    } catch (const std::bad_alloc &) {
      return &outOfMemory;
    } catch (const std::exception &error) {
      status = failure(Code::Internal, error.what());
    }
    return status.ok() ? nullptr : new atlas_status{std::move(status)};
  } catch (const std::bad_alloc &) {
    return &outOfMemory;
  }
}

/// `pointer` may be null only if there are no elements behind it.
Status checkNotNull(const void *pointer, const char *name, size_t count = 1) {
  if (!pointer && count != 0)
    return failure(Code::InvalidArgument, "'", name, "' is null");
  return {};
}

#define REQUIRE(pointer) ATLAS_TRY(checkNotNull(pointer, #pointer))
#define REQUIRE_ARRAY(pointer, count)                                          \
  ATLAS_TRY(checkNotNull(pointer, #pointer, count))

template <typename T>
const T *elementOrNull(const std::vector<T> &list, size_t index) {
  return index < list.size() ? &list[index] : nullptr;
}

ElementTraits traitsOf(atlas_type type) {
  return rt::traitsOf(std::in_range<uint8_t>(static_cast<int>(type))
                          ? static_cast<fb::ElementType>(type)
                          : fb::ElementType::Undefined);
}

Status load(Artifact artifact, const char *device, atlas_model **model) {
  ATLAS_ASSIGN(auto loaded,
               Model::load(std::move(artifact), device ? device : "auto"));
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

/// Calls `body` with a Request.
template <typename Body>
atlas_status *serve(atlas_context *context, const atlas_tensor *inputs,
                    size_t inputCount, const atlas_buffer *outputs,
                    size_t outputCount, Body body) {
  return guarded([&]() -> Status {
    REQUIRE(context);
    REQUIRE_ARRAY(inputs, inputCount);
    REQUIRE_ARRAY(outputs, outputCount);
    Status status = body(Request{{inputs, inputCount}, {outputs, outputCount}});
    // The caller may free its buffers as soon as it sees a failure.
    if (!status.ok())
      (void)context->executor().synchronize();
    return status;
  });
}

} // namespace

uint32_t atlas_api_version() { return ATLAS_API_VERSION; }

const char *atlas_runtime_version() { return ATLAS_RUNTIME_VERSION; }

atlas_status_code atlas_status_get_code(const atlas_status *status) {
  return status ? static_cast<atlas_status_code>(status->status.code())
                : ATLAS_OK;
}

const char *atlas_status_get_message(const atlas_status *status) {
  return status ? status->status.message().c_str() : "";
}

void atlas_status_free(atlas_status *status) {
  if (status != &outOfMemory)
    delete status;
}

size_t atlas_type_size(atlas_type type) { return traitsOf(type).bytes; }

const char *atlas_type_name(atlas_type type) { return traitsOf(type).name; }

//===----------------------------------------------------------------------===//
// Models
//===----------------------------------------------------------------------===//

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

void atlas_model_free(atlas_model *model) { delete model; }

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

//===----------------------------------------------------------------------===//
// Contexts
//===----------------------------------------------------------------------===//

atlas_status *atlas_context_create(const atlas_model *model,
                                   atlas_context **context) {
  return guarded([&]() -> Status {
    REQUIRE(context);
    *context = nullptr;
    REQUIRE(model);
    ATLAS_ASSIGN(auto executor, model->model->program().createExecutor());
    *context = new atlas_context(model->model, std::move(executor));
    return {};
  });
}

void atlas_context_free(atlas_context *context) { delete context; }

atlas_status *atlas_context_run(atlas_context *context,
                                const atlas_tensor *inputs, size_t input_count,
                                const atlas_buffer *outputs,
                                size_t output_count) {
  return serve(context, inputs, input_count, outputs, output_count,
               [&](const Request &request) {
                 ATLAS_TRY(context->enqueue(request));
                 return context->executor().synchronize();
               });
}

atlas_status *atlas_context_enqueue(atlas_context *context,
                                    const atlas_tensor *inputs,
                                    size_t input_count,
                                    const atlas_buffer *outputs,
                                    size_t output_count) {
  return serve(
      context, inputs, input_count, outputs, output_count,
      [&](const Request &request) { return context->enqueue(request); });
}

atlas_status *atlas_context_synchronize(atlas_context *context) {
  return guarded([&] {
    REQUIRE(context);
    return context->executor().synchronize();
  });
}

void *atlas_context_get_stream(const atlas_context *context) {
  return context ? context->executor().nativeStream() : nullptr;
}

atlas_status *atlas_context_allocate(atlas_context *context, size_t bytes,
                                     void **data) {
  return guarded([&]() -> Status {
    REQUIRE(context);
    REQUIRE(data);
    ATLAS_ASSIGN(Address address,
                 context->executor().allocate(std::max<size_t>(bytes, 1)));
    *data = reinterpret_cast<void *>(address);
    return {};
  });
}

atlas_status *atlas_context_deallocate(atlas_context *context, void *data) {
  return guarded([&] {
    REQUIRE(context);
    if (!data)
      return Status();
    return context->executor().deallocate(reinterpret_cast<Address>(data));
  });
}

atlas_status *atlas_context_upload(atlas_context *context, void *device,
                                   const void *host, size_t bytes) {
  return guarded([&] {
    REQUIRE(context);
    REQUIRE_ARRAY(device, bytes);
    REQUIRE_ARRAY(host, bytes);
    if (bytes != 0)
      ATLAS_TRY(context->executor().upload(reinterpret_cast<Address>(device),
                                           host, bytes));
    return context->executor().synchronize();
  });
}

atlas_status *atlas_context_download(atlas_context *context, void *host,
                                     const void *device, size_t bytes) {
  return guarded([&] {
    REQUIRE(context);
    REQUIRE_ARRAY(device, bytes);
    REQUIRE_ARRAY(host, bytes);
    if (bytes != 0)
      ATLAS_TRY(context->executor().download(
          host, reinterpret_cast<Address>(device), bytes));
    return context->executor().synchronize();
  });
}

//===----------------------------------------------------------------------===//
// Measurement
//===----------------------------------------------------------------------===//

atlas_status *atlas_context_time(atlas_context *context,
                                 const atlas_tensor *inputs, size_t input_count,
                                 const atlas_buffer *outputs,
                                 size_t output_count, size_t runs,
                                 atlas_timing *timing) {
  return serve(context, inputs, input_count, outputs, output_count,
               [&](const Request &request) -> Status {
                 REQUIRE(timing);
                 ATLAS_ASSIGN(*timing, context->time(request, runs));
                 return {};
               });
}

atlas_status *
atlas_context_profile(atlas_context *context, const atlas_tensor *inputs,
                      size_t input_count, const atlas_buffer *outputs,
                      size_t output_count, atlas_profile **profile) {
  return serve(context, inputs, input_count, outputs, output_count,
               [&](const Request &request) -> Status {
                 REQUIRE(profile);
                 *profile = nullptr;
                 ATLAS_ASSIGN(auto steps, context->profile(request));
                 auto result = std::make_unique<atlas_profile>();
                 result->model = context->model();
                 for (const StepProfile &step : steps)
                   result->add(step);
                 *profile = result.release();
                 return {};
               });
}

const atlas_kernel_info *atlas_profile_get_kernel(const atlas_profile *profile,
                                                  size_t index) {
  return profile ? elementOrNull(profile->kernels, index) : nullptr;
}

void atlas_profile_free(atlas_profile *profile) { delete profile; }
