//===- runtime.hpp - C++ owners for the C API's handles ---------*- C++ -*-===//
//
//   atlas::runtime::Model model("mlp.atlas");
//   atlas::runtime::Context context(model);
//   context.run(inputs, outputs);
//
// runtime.h documents the behaviour. Failures throw atlas::runtime::Error.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_HPP
#define ATLAS_RUNTIME_HPP

#include "atlas/parallel.h"
#include "atlas/runtime.h"

#include <functional>
#include <future>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace atlas::runtime {

using Inputs = std::span<const atlas_tensor>;
using Outputs = std::span<const atlas_buffer>;
using Shape = std::vector<int64_t>;
/// A value for each named dimension.
using Dimensions = std::vector<int64_t>;

class Error : public std::runtime_error {
public:
  Error(atlas_status_code code, const std::string &message)
      : std::runtime_error(message), kind(code) {}

  atlas_status_code code() const { return kind; }

private:
  atlas_status_code kind;
};

namespace detail {

template <auto Free>
struct Deleter {
  void operator()(auto *handle) const { Free(handle); }
};

template <typename Handle, auto Free>
using Owner = std::unique_ptr<Handle, Deleter<Free>>;

inline void check(atlas_status *status) {
  if (Owner<atlas_status, atlas_status_free> owner{status})
    throw Error(atlas_status_get_code(status),
                atlas_status_get_message(status));
}

/// The structure that `get` fills in.
template <typename Sized, typename Key>
Sized query(atlas_status *(*get)(Key, Sized *), Key key) {
  Sized result{};
  result.size = sizeof result;
  check(get(key, &result));
  return result;
}

template <typename Info>
const Info &found(const Info *info) {
  if (!info)
    throw Error(ATLAS_INVALID_ARGUMENT, "the index is out of range");
  return *info;
}

} // namespace detail

/// As atlas_output_allocator. It fails by throwing.
using OutputAllocator =
    std::function<void(size_t index, const int64_t *shape, atlas_buffer &)>;
/// An output that the context's OutputAllocator makes room for.
inline constexpr atlas_buffer deferred{nullptr, ATLAS_DEFERRED_MEMORY, 0};

inline constexpr atlas_tiling defaultTiling = ATLAS_DEFAULT_TILING;
inline constexpr atlas_batcher_options defaultBatcherOptions =
    ATLAS_DEFAULT_BATCHER_OPTIONS;

/// Throws if there is no usable driver.
inline size_t countGpus() {
  size_t count = 0;
  detail::check(atlas_count_gpus(&count));
  return count;
}

class Device {
public:
  /// "cpu", "cuda" or "cuda:N".
  explicit Device(std::string name) : text(std::move(name)) {}

  const std::string &name() const { return text; }

  atlas_device_properties properties() const {
    return detail::query(atlas_device_get_properties, text.c_str());
  }
  atlas_device_profile profile() const {
    return detail::query(atlas_device_get_profile, text.c_str());
  }
  atlas_memory_usage memory() const {
    return detail::query(atlas_device_get_memory, text.c_str());
  }

  void setMemoryLimit(size_t bytes) const {
    detail::check(atlas_device_set_memory_limit(text.c_str(), bytes));
  }
  void releaseMemory() const {
    detail::check(atlas_device_release_memory(text.c_str()));
  }

private:
  std::string text;
};

class Model {
public:
  explicit Model(const std::string &path, const std::string &device = "auto") {
    atlas_model *model = nullptr;
    detail::check(atlas_model_load_file(path.c_str(), device.c_str(), &model));
    handle.reset(model);
  }

  explicit Model(std::span<const std::byte> artifact,
                 const std::string &device = "auto") {
    atlas_model *model = nullptr;
    detail::check(atlas_model_load_memory(artifact.data(), artifact.size(),
                                          device.c_str(), &model));
    handle.reset(model);
  }

  atlas_model *get() const { return handle.get(); }

  const atlas_model_info &info() const { return *atlas_model_get_info(get()); }
  const atlas_tensor_info &input(size_t index) const {
    return detail::found(atlas_model_get_input(get(), index));
  }
  const atlas_tensor_info &output(size_t index) const {
    return detail::found(atlas_model_get_output(get(), index));
  }
  const atlas_dimension_info &dimension(size_t index) const {
    return detail::found(atlas_model_get_dimension(get(), index));
  }

  const atlas_tensor_info &parameter(size_t index) const {
    return detail::found(atlas_model_get_parameter(get(), index));
  }
  void setWeights(std::span<const atlas_weight> weights,
                  void *stream = nullptr) {
    detail::check(
        atlas_model_set_weights(get(), weights.data(), weights.size(), stream));
  }
  void loadWeights(const std::string &path) {
    detail::check(atlas_model_load_weights(get(), path.c_str()));
  }
  atlas_tensor viewWeight(size_t index) const {
    atlas_tensor value{};
    detail::check(atlas_model_view_weight(get(), index, &value));
    return value;
  }

  Dimensions bindDimensions(Inputs inputs) const {
    Dimensions dimensions(info().dimension_count);
    detail::check(atlas_model_bind_dimensions(
        get(), inputs.data(), inputs.size(), dimensions.data()));
    return dimensions;
  }

  Shape inputShape(size_t index, const Dimensions &dimensions) const {
    Shape shape(input(index).rank);
    detail::check(atlas_model_get_input_shape(get(), index, checked(dimensions),
                                              shape.data()));
    return shape;
  }

  Shape outputShape(size_t index, const Dimensions &dimensions) const {
    Shape shape(output(index).rank);
    detail::check(atlas_model_get_output_shape(
        get(), index, checked(dimensions), shape.data()));
    return shape;
  }

  Shape tiledOutputShape(size_t index, Inputs inputs,
                         const atlas_tiling &tiling = defaultTiling) const {
    Shape shape(output(index).rank);
    detail::check(atlas_model_get_tiled_output_shape(
        get(), &tiling, inputs.data(), inputs.size(), index, shape.data()));
    return shape;
  }

  size_t workspaceBytes(const Dimensions &dimensions) const {
    size_t bytes = 0;
    detail::check(
        atlas_model_get_workspace_bytes(get(), checked(dimensions), &bytes));
    return bytes;
  }

private:
  const int64_t *checked(const Dimensions &dimensions) const {
    if (dimensions.size() != info().dimension_count)
      throw Error(ATLAS_INVALID_ARGUMENT, "wrong number of dimensions");
    return dimensions.data();
  }

  detail::Owner<atlas_model, atlas_model_free> handle;
};

class Profile {
public:
  /// Takes ownership of `profile`.
  explicit Profile(atlas_profile *profile) : handle(profile) {
    while (const auto *kernel = atlas_profile_get_kernel(profile, list.size()))
      list.push_back(*kernel);
  }

  std::span<const atlas_kernel_info> kernels() const { return list; }

private:
  detail::Owner<atlas_profile, atlas_profile_free> handle;
  std::vector<atlas_kernel_info> list;
};

class Context {
public:
  explicit Context(const Model &model) {
    atlas_context *context = nullptr;
    detail::check(atlas_context_create(model.get(), &context));
    handle.reset(context);
  }

  atlas_context *get() const { return handle.get(); }
  void *stream() const { return atlas_context_get_stream(get()); }

  void run(Inputs inputs, Outputs outputs) {
    detail::check(atlas_context_run(get(), inputs.data(), inputs.size(),
                                    outputs.data(), outputs.size()));
  }

  void enqueue(Inputs inputs, Outputs outputs) {
    detail::check(atlas_context_enqueue(get(), inputs.data(), inputs.size(),
                                        outputs.data(), outputs.size()));
  }

  void synchronize() { detail::check(atlas_context_synchronize(get())); }
  void check() { detail::check(atlas_context_check(get())); }

  /// Those of the last run of `model`, which is this context's.
  Dimensions dimensions(const Model &model) {
    Dimensions values(model.info().dimension_count);
    detail::check(atlas_context_get_dimensions(get(), values.data()));
    return values;
  }

  void setOutputAllocator(OutputAllocator function) {
    auto kept = std::make_unique<OutputAllocator>(std::move(function));
    detail::check(atlas_context_set_output_allocator(
        get(), *kept ? allocateOutput : nullptr, kept.get()));
    allocator = std::move(kept);
  }

  void runTiled(Inputs inputs, Outputs outputs,
                const atlas_tiling &tiling = defaultTiling) {
    detail::check(atlas_context_run_tiled(get(), &tiling, inputs.data(),
                                          inputs.size(), outputs.data(),
                                          outputs.size()));
  }

  void allowTiling(const atlas_tiling &tiling = defaultTiling) {
    detail::check(atlas_context_allow_tiling(get(), &tiling));
  }

  void forbidTiling() {
    detail::check(atlas_context_allow_tiling(get(), nullptr));
  }

  void setStream(void *stream) {
    detail::check(atlas_context_set_stream(get(), stream));
  }

  void setThreads(size_t count) {
    detail::check(atlas_context_set_threads(get(), count));
  }

  void setWorkspace(void *data, size_t bytes) {
    detail::check(atlas_context_set_workspace(get(), data, bytes));
  }

  void setCachedPlans(size_t count) {
    detail::check(atlas_context_set_cached_plans(get(), count));
  }

  void releaseMemory() { detail::check(atlas_context_release_memory(get())); }

  /// The memory lasts until deallocate(), or the context's end.
  void *allocate(size_t bytes) {
    void *data = nullptr;
    detail::check(atlas_context_allocate(get(), bytes, &data));
    return data;
  }

  void *allocatePinned(size_t bytes) {
    void *data = nullptr;
    detail::check(atlas_context_allocate_pinned(get(), bytes, &data));
    return data;
  }

  void deallocate(void *data) {
    detail::check(atlas_context_deallocate(get(), data));
  }

  void upload(void *device, const void *host, size_t bytes) {
    detail::check(atlas_context_upload(get(), device, host, bytes));
  }

  void download(void *host, const void *device, size_t bytes) {
    detail::check(atlas_context_download(get(), host, device, bytes));
  }

  atlas_counters counters() {
    return detail::query(atlas_context_get_counters, get());
  }
  /// One for each device or rank; none if there is a single device.
  std::vector<atlas_member_counters> memberCounters() const {
    std::vector<atlas_member_counters> members(
        atlas_context_count_members(get()));
    for (size_t i = 0; i < members.size(); ++i) {
      members[i].size = sizeof members[i];
      detail::check(atlas_context_get_member_counters(get(), i, &members[i]));
    }
    return members;
  }

  void setTiming(bool enabled) {
    detail::check(atlas_context_set_timing(get(), enabled));
  }

  atlas_timing time(Inputs inputs, Outputs outputs, size_t runs) {
    atlas_timing timing{};
    detail::check(atlas_context_time(get(), inputs.data(), inputs.size(),
                                     outputs.data(), outputs.size(), runs,
                                     &timing));
    return timing;
  }

  Profile profile(Inputs inputs, Outputs outputs) {
    atlas_profile *profile = nullptr;
    detail::check(atlas_context_profile(get(), inputs.data(), inputs.size(),
                                        outputs.data(), outputs.size(),
                                        &profile));
    return Profile(profile);
  }

private:
  static int allocateOutput(void *user, size_t index, const int64_t *shape,
                            atlas_buffer *buffer) {
    try {
      (*static_cast<OutputAllocator *>(user))(index, shape, *buffer);
      return 0;
    } catch (...) {
      return 1;
    }
  }

  detail::Owner<atlas_context, atlas_context_free> handle;
  std::unique_ptr<OutputAllocator> allocator;
};

class Batcher {
public:
  explicit Batcher(const Model &model, const atlas_batcher_options &options =
                                           defaultBatcherOptions) {
    atlas_batcher *batcher = nullptr;
    detail::check(atlas_batcher_create(model.get(), &options, &batcher));
    handle.reset(batcher);
  }

  atlas_batcher *get() const { return handle.get(); }

  void run(Inputs inputs, Outputs outputs) const {
    detail::check(atlas_batcher_run(get(), inputs.data(), inputs.size(),
                                    outputs.data(), outputs.size()));
  }

  /// Throws at once if the request is wrong, or the queue is full. The buffers
  /// are in use until the future is ready.
  [[nodiscard]] std::future<void> submit(Inputs inputs, Outputs outputs) const {
    auto promise = std::make_unique<std::promise<void>>();
    std::future<void> future = promise->get_future();
    detail::check(atlas_batcher_submit(get(), inputs.data(), inputs.size(),
                                       outputs.data(), outputs.size(), complete,
                                       promise.get()));
    (void)promise.release();
    return future;
  }

  atlas_batcher_counters counters() const {
    return detail::query(atlas_batcher_get_counters, get());
  }

private:
  static void complete(void *user, atlas_status *status) {
    std::unique_ptr<std::promise<void>> promise(
        static_cast<std::promise<void> *>(user));
    try {
      detail::check(status);
      promise->set_value();
    } catch (...) {
      promise->set_exception(std::current_exception());
    }
  }

  detail::Owner<atlas_batcher, atlas_batcher_free> handle;
};

/// Records the process's runs from its construction until write(), or its end.
class Trace {
public:
  Trace() { detail::check(atlas_trace_start()); }
  Trace(const Trace &) = delete;
  Trace &operator=(const Trace &) = delete;
  ~Trace() {
    if (recording)
      atlas_status_free(atlas_trace_stop(nullptr));
  }

  void write(const std::string &path) {
    detail::check(atlas_trace_stop(path.c_str()));
    recording = false;
  }

private:
  bool recording = true;
};

} // namespace atlas::runtime

#endif // ATLAS_RUNTIME_HPP
