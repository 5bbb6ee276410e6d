//===- Handles.h - What the C API's files share -----------------*- C++ -*-===//
//
// Each function of the API checks its pointers, calls one C++ function, and
// turns the outcome, an exception included, into an atlas_status.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_API_HANDLES_H
#define ATLAS_RUNTIME_API_HANDLES_H

#include "runtime/serving/Recovery.h"
#include "runtime/support/Cancellation.h"

#include <deque>

/// A model, and its description in C's terms.
struct atlas_model {
  explicit atlas_model(std::shared_ptr<const atlas::rt::Model> loaded);

  std::shared_ptr<const atlas::rt::Model> model;
  atlas_model_info info{};
  std::vector<atlas_tensor_info> inputs;
  std::vector<atlas_tensor_info> outputs;
  std::vector<atlas_tensor_info> states;
  std::vector<atlas_tensor_info> parameters;
  std::vector<atlas_dimension_info> dimensions;

private:
  atlas_tensor_info describe(const atlas::fb::TensorT &tensor);

  // What the descriptions point to; a deque never moves its elements.
  std::deque<std::string> texts;
  std::deque<std::vector<const char *>> shapeTexts;
  std::deque<std::vector<int64_t>> shapes;
};

struct atlas_context : atlas::rt::Context {
  using Context::Context;

  atlas::rt::Recovery recovery{*this};
  /// Set during a call. It stays set in a child of fork, where the thread that
  /// made the call has left the context half changed.
  std::atomic<bool> isInUse = false;
};

namespace atlas::rt {

/// Null for success.
atlas_status *exportStatus(Status status) noexcept;

template <typename Body>
atlas_status *guarded(Body body) noexcept {
  CancellableCall call;
  return exportStatus(catchExceptions(body));
}

/// `pointer` may be null only if there are no elements behind it.
template <typename Pointer>
Status checkNotNull(Pointer pointer, const char *name, size_t count = 1) {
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

/// No structure has grown yet, so only one size is right.
template <typename Sized>
Status checkSize(const Sized &given) {
  if (given.size < sizeof given)
    return failure(Code::InvalidArgument, "a structure's size field is ",
                   given.size, "; set it to the structure's sizeof");
  if (given.size > sizeof given)
    return failure(Code::InvalidArgument, "a structure of ", given.size,
                   " bytes comes from a later header than this library's");
  return {};
}

/// Fills in one of the caller's structures that start with their size.
template <typename Sized>
Status fill(Sized *result, Result<Sized> value) {
  REQUIRE(result);
  ATLAS_TRY(checkSize(*result));
  ATLAS_ASSIGN(*result, std::move(value));
  return {};
}

inline Result<Request> makeRequest(const atlas_tensor *inputs,
                                   size_t inputCount,
                                   const atlas_buffer *outputs,
                                   size_t outputCount) {
  REQUIRE_ARRAY(inputs, inputCount);
  REQUIRE_ARRAY(outputs, outputCount);
  return Request{{inputs, inputCount}, {outputs, outputCount}};
}

/// Calls `body`, once the context is known to be usable.
template <typename Body>
atlas_status *withContext(atlas_context *context, Body body) {
  return guarded([&]() -> Status {
    REQUIRE(context);
    ATLAS_TRY(context->model()->checkProcess());
    if (context->isInUse.exchange(true))
      return failure(Code::InvalidArgument,
                     "another thread is using the context, or was when this "
                     "process was forked; create another");
    Status outcome = catchExceptions(body);
    context->isInUse.store(false, std::memory_order_release);
    return outcome;
  });
}

/// Calls `body` with a Request, as the caller gave it.
template <typename Body>
atlas_status *serveAsGiven(atlas_context *context, const atlas_tensor *inputs,
                           size_t inputCount, const atlas_buffer *outputs,
                           size_t outputCount, Body body) {
  return withContext(context, [&] {
    Status outcome = catchExceptions([&]() -> Status {
      RunGate::Pass pass = context->model()->holdWeights();
      ATLAS_TRY(context->checkEarlierRuns());
      ATLAS_ASSIGN(Request request,
                   makeRequest(inputs, inputCount, outputs, outputCount));
      return body(request);
    });
    if (outcome.ok())
      return outcome;
    // The caller may free its buffers as soon as it sees a failure.
    return context->abandon(std::move(outcome));
  });
}

/// As above, for a request of the model's own shapes. Its deferred outputs have
/// their room, unless their shapes come from data.
template <typename Body>
atlas_status *serve(atlas_context *context, const atlas_tensor *inputs,
                    size_t inputCount, const atlas_buffer *outputs,
                    size_t outputCount, Body body) {
  return serveAsGiven(context, inputs, inputCount, outputs, outputCount,
                      [&](const Request &given) -> Status {
                        ATLAS_ASSIGN(Request request,
                                     context->allocateOutputs(given));
                        return body(request);
                      });
}

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_API_HANDLES_H
