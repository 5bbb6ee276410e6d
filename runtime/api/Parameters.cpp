//===- Parameters.cpp - The C API: parameters -----------------------------===//

#include "runtime/api/Handles.h"
#include "runtime/core/Swap.h"

using namespace atlas::rt;

static Result<Parameters *> parametersOf(const atlas_model *model) {
  REQUIRE(model);
  ATLAS_TRY(model->model->checkProcess());
  if (Parameters *parameters = model->model->parameters())
    return parameters;
  if (model->parameters.empty())
    return failure(Code::InvalidArgument,
                   "the model has no parameters; compile it with --parameter");
  return failure(Code::InvalidArgument,
                 "the weights of a model on several devices or ranks cannot "
                 "be replaced; load it on each device by itself");
}

/// Commits what `add` gives a swap.
template <typename Add>
static atlas_status *swapWeights(atlas_model *model, void *stream, Add add) {
  return guarded([&]() -> Status {
    ATLAS_ASSIGN(Parameters * parameters, parametersOf(model));
    Swap swap(*parameters);
    ATLAS_TRY(swap.begin(stream));
    ATLAS_TRY(add(swap));
    return swap.commit();
  });
}

const atlas_tensor_info *atlas_model_get_parameter(const atlas_model *model,
                                                   size_t index) {
  return model ? elementOrNull(model->parameters, index) : nullptr;
}

atlas_status *atlas_model_set_weights(atlas_model *model,
                                      const atlas_weight *weights, size_t count,
                                      void *stream) {
  return swapWeights(model, stream, [&](Swap &swap) -> Status {
    REQUIRE_ARRAY(weights, count);
    for (const atlas_weight &weight : std::span(weights, count)) {
      REQUIRE(weight.name);
      ATLAS_TRY(swap.add(weight.name, weight.value));
    }
    return {};
  });
}

atlas_status *atlas_model_load_weights(atlas_model *model, const char *path) {
  return swapWeights(model, nullptr, [&](Swap &swap) -> Status {
    REQUIRE(path);
    return swap.addFile(path, Swap::Coverage::SomeParameters);
  });
}

atlas_status *atlas_model_view_weight(const atlas_model *model, size_t index,
                                      atlas_tensor *value) {
  return guarded([&]() -> Status {
    REQUIRE(value);
    ATLAS_ASSIGN(const Parameters *parameters, parametersOf(model));
    RunGate::Pass pass = model->model->holdWeights();
    ATLAS_ASSIGN(*value, parameters->view(index));
    return {};
  });
}
