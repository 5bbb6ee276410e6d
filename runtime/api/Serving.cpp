//===- Serving.cpp - The C API: tiled inference and batching --------------===//

#include "runtime/api/Handles.h"
#include "runtime/serving/Batcher.h"
#include "runtime/serving/TilePlan.h"

#include <algorithm>

using namespace atlas::rt;

struct atlas_batcher : Batcher {
  using Batcher::Batcher;
};

//===----------------------------------------------------------------------===//
// Tiled inference
//===----------------------------------------------------------------------===//

atlas_status *atlas_model_get_tiled_output_shape(const atlas_model *model,
                                                 const atlas_tiling *tiling,
                                                 const atlas_tensor *inputs,
                                                 size_t input_count,
                                                 size_t index, int64_t *shape) {
  return guarded([&]() -> Status {
    REQUIRE(model);
    REQUIRE(tiling);
    REQUIRE_ARRAY(inputs, input_count);
    ATLAS_TRY(checkSize(*tiling));
    ATLAS_ASSIGN(TilePlan plan,
                 TilePlan::make(*model->model, *tiling, {inputs, input_count}));
    if (index >= plan.outputs.size())
      return failure(Code::InvalidArgument, "there is no output ", index);
    REQUIRE(shape);
    std::ranges::copy(plan.outputs[index].shape(), shape);
    return {};
  });
}

atlas_status *
atlas_context_run_tiled(atlas_context *context, const atlas_tiling *tiling,
                        const atlas_tensor *inputs, size_t input_count,
                        const atlas_buffer *outputs, size_t output_count) {
  return serveAsGiven(context, inputs, input_count, outputs, output_count,
                      [&](const Request &request) {
                        REQUIRE(tiling);
                        ATLAS_TRY(checkSize(*tiling));
                        ATLAS_TRY(context->recovery.runTiled(request, *tiling));
                        return context->check();
                      });
}

atlas_status *atlas_context_allow_tiling(atlas_context *context,
                                         const atlas_tiling *tiling) {
  return withContext(context, [&] {
    if (tiling) {
      ATLAS_TRY(checkSize(*tiling));
      ATLAS_TRY(checkTiling(*tiling));
    }
    context->recovery.allowTiling(tiling ? std::optional(*tiling)
                                         : std::nullopt);
    return Status();
  });
}

//===----------------------------------------------------------------------===//
// Batching
//===----------------------------------------------------------------------===//

atlas_status *atlas_batcher_create(const atlas_model *model,
                                   const atlas_batcher_options *options,
                                   atlas_batcher **batcher) {
  return guarded([&] {
    REQUIRE(batcher);
    *batcher = nullptr;
    REQUIRE(model);
    constexpr atlas_batcher_options defaults = ATLAS_DEFAULT_BATCHER_OPTIONS;
    const atlas_batcher_options &chosen = options ? *options : defaults;
    ATLAS_TRY(checkSize(chosen));
    auto made = std::make_unique<atlas_batcher>(model->model);
    ATLAS_TRY(made->start(chosen));
    *batcher = made.release();
    return Status();
  });
}

void atlas_batcher_free(atlas_batcher *batcher) {
  if (batcher && !batcher->isOrphaned())
    delete batcher;
}

atlas_status *atlas_batcher_run(atlas_batcher *batcher,
                                const atlas_tensor *inputs, size_t input_count,
                                const atlas_buffer *outputs,
                                size_t output_count) {
  return guarded([&]() -> Status {
    REQUIRE(batcher);
    ATLAS_ASSIGN(Request request,
                 makeRequest(inputs, input_count, outputs, output_count));
    return batcher->run(request);
  });
}

atlas_status *
atlas_batcher_submit(atlas_batcher *batcher, const atlas_tensor *inputs,
                     size_t input_count, const atlas_buffer *outputs,
                     size_t output_count, atlas_completion done, void *user) {
  return guarded([&]() -> Status {
    REQUIRE(batcher);
    REQUIRE(done);
    ATLAS_ASSIGN(Request request,
                 makeRequest(inputs, input_count, outputs, output_count));
    return batcher->submit(request, [done, user](Status outcome) {
      done(user, exportStatus(std::move(outcome)));
    });
  });
}

atlas_status *atlas_batcher_get_counters(atlas_batcher *batcher,
                                         atlas_batcher_counters *counters) {
  return guarded([&]() -> Status {
    REQUIRE(batcher);
    ATLAS_ASSIGN(atlas_batcher_counters totals, batcher->counters());
    return fill<atlas_batcher_counters>(counters, totals);
  });
}
