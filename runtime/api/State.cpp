//===- State.cpp - The C API: state ---------------------------------------===//

#include "runtime/api/Handles.h"

#include <algorithm>

using namespace atlas;
using namespace atlas::rt;

const atlas_tensor_info *atlas_model_get_state(const atlas_model *model,
                                               size_t index) {
  return model ? elementOrNull(model->states, index) : nullptr;
}

atlas_status *atlas_context_bind_dimensions(atlas_context *context,
                                            const atlas_tensor *inputs,
                                            size_t input_count,
                                            int64_t *dimensions) {
  return withContext(context, [&]() -> Status {
    const fb::ModuleT &module = context->model()->module();
    REQUIRE_ARRAY(inputs, input_count);
    REQUIRE_ARRAY(dimensions, module.dimensions.size());
    if (!context->model()->variant().states.empty())
      ATLAS_TRY(context->checkEarlierRuns());
    return bindDimensions(module, {inputs, input_count},
                          {dimensions, module.dimensions.size()},
                          context->stateTensors().heldDimensions());
  });
}

void atlas_context_reset_state(atlas_context *context) {
  if (context)
    context->stateTensors().reset();
}

atlas_status *atlas_context_get_state_shape(atlas_context *context,
                                            size_t index, int64_t *shape) {
  return withContext(context, [&]() -> Status {
    ATLAS_TRY(context->check());
    ATLAS_ASSIGN(auto extents, context->stateTensors().shape(index));
    REQUIRE_ARRAY(shape, extents.size());
    std::ranges::copy(extents, shape);
    return {};
  });
}

atlas_status *atlas_context_read_state(atlas_context *context, size_t index,
                                       void *host, size_t bytes) {
  return withContext(context, [&]() -> Status {
    REQUIRE_ARRAY(host, bytes);
    ATLAS_TRY(context->check());
    return context->stateTensors().read(
        index, {static_cast<std::byte *>(host), bytes});
  });
}

atlas_status *atlas_context_write_state(atlas_context *context,
                                        const atlas_tensor *tensors,
                                        size_t count) {
  return withContext(context, [&]() -> Status {
    REQUIRE_ARRAY(tensors, count);
    ATLAS_TRY(context->check());
    return context->stateTensors()
        .write({tensors, count})
        .within("cannot set the state");
  });
}
