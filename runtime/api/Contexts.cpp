//===- Contexts.cpp - The C API: contexts ---------------------------------===//

#include "runtime/api/Handles.h"

using namespace atlas::rt;

static atlas_status *allocate(atlas_context *context, size_t bytes,
                              Allocator::Kind kind, void **data) {
  return withContext(context, [&]() -> Status {
    REQUIRE(data);
    ATLAS_ASSIGN(Address address, context->allocator().allocate(bytes, kind));
    *data = pointerTo(address);
    return {};
  });
}

atlas_status *atlas_context_create(const atlas_model *model,
                                   atlas_context **context) {
  return guarded([&]() -> Status {
    REQUIRE(context);
    *context = nullptr;
    REQUIRE(model);
    ATLAS_TRY(model->model->checkProcess());
    ATLAS_ASSIGN(auto executor, model->model->program().createExecutor());
    *context = new atlas_context(model->model, std::move(executor));
    return {};
  });
}

void atlas_context_free(atlas_context *context) {
  if (context && !context->isInUse && !context->model()->isOrphaned())
    delete context;
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

atlas_status *atlas_context_run(atlas_context *context,
                                const atlas_tensor *inputs, size_t input_count,
                                const atlas_buffer *outputs,
                                size_t output_count) {
  return serve(context, inputs, input_count, outputs, output_count,
               [&](const Request &request) {
                 ATLAS_TRY(
                     context->recovery.enqueue(request, /*pipelined=*/false));
                 return context->synchronize();
               });
}

atlas_status *atlas_context_enqueue(atlas_context *context,
                                    const atlas_tensor *inputs,
                                    size_t input_count,
                                    const atlas_buffer *outputs,
                                    size_t output_count) {
  return serve(context, inputs, input_count, outputs, output_count,
               [&](const Request &request) {
                 return context->recovery.enqueue(request, /*pipelined=*/true);
               });
}

atlas_status *atlas_context_synchronize(atlas_context *context) {
  return withContext(context, [&] { return context->synchronize(); });
}

atlas_status *atlas_context_check(atlas_context *context) {
  return withContext(context, [&] { return context->check(); });
}

atlas_status *atlas_context_get_dimensions(atlas_context *context,
                                           int64_t *dimensions) {
  return withContext(context, [&]() -> Status {
    Dimensions values = context->lastDimensions();
    REQUIRE_ARRAY(dimensions, values.size());
    std::ranges::copy(values, dimensions);
    return {};
  });
}

atlas_status *atlas_context_set_output_allocator(
    atlas_context *context, atlas_output_allocator allocator, void *user) {
  return withContext(context, [&] {
    context->setOutputAllocator({allocator, user});
    return Status();
  });
}

void *atlas_context_get_stream(const atlas_context *context) {
  return context ? context->executor().nativeStream() : nullptr;
}

atlas_status *atlas_context_set_threads(atlas_context *context, size_t count) {
  return withContext(context,
                     [&] { return context->executor().setThreads(count); });
}

atlas_status *atlas_context_set_stream(atlas_context *context, void *stream) {
  return withContext(
      context, [&] { return context->executor().setNativeStream(stream); });
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

atlas_status *atlas_context_set_workspace(atlas_context *context, void *data,
                                          size_t bytes) {
  return withContext(context, [&] {
    context->recovery.forget();
    return context->setWorkspace({addressOf(data), bytes});
  });
}

atlas_status *atlas_context_set_cached_plans(atlas_context *context,
                                             size_t count) {
  return withContext(context, [&] { return context->setCachedPlans(count); });
}

atlas_status *atlas_context_release_memory(atlas_context *context) {
  return withContext(context, [&] {
    context->recovery.forget();
    ATLAS_TRY(context->releaseMemory());
    return context->check();
  });
}

atlas_status *atlas_context_allocate(atlas_context *context, size_t bytes,
                                     void **data) {
  return allocate(context, bytes, Allocator::Kind::Device, data);
}

atlas_status *atlas_context_allocate_pinned(atlas_context *context,
                                            size_t bytes, void **data) {
  return allocate(context, bytes, Allocator::Kind::Pinned, data);
}

atlas_status *atlas_context_deallocate(atlas_context *context, void *data) {
  return withContext(context, [&] {
    return data ? context->allocator().deallocate(addressOf(data)) : Status();
  });
}

atlas_status *atlas_context_upload(atlas_context *context, void *device,
                                   const void *host, size_t bytes) {
  return withContext(context, [&] {
    REQUIRE_ARRAY(device, bytes);
    REQUIRE_ARRAY(host, bytes);
    if (bytes != 0)
      ATLAS_TRY(context->executor().upload(addressOf(device), host, bytes));
    return context->synchronize();
  });
}

atlas_status *atlas_context_download(atlas_context *context, void *host,
                                     const void *device, size_t bytes) {
  return withContext(context, [&] {
    REQUIRE_ARRAY(device, bytes);
    REQUIRE_ARRAY(host, bytes);
    if (bytes != 0)
      ATLAS_TRY(context->executor().download(host, addressOf(device), bytes));
    return context->synchronize();
  });
}
