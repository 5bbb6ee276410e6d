/*===- runtime.h - The ATLAS runtime's C API ----------------------*- C -*-===*\
|*
|* A model is an artifact loaded for one device. Only its parameters can change,
|* and any number of threads may share it. A context runs a model; it owns a
|* stream and a workspace, and serves one thread at a time.
|*
|*   atlas_model_load_file("mlp.atlas", "auto", &model);
|*   atlas_context_create(model, &context);
|*   int64_t shape[] = {1, 784};
|*   atlas_tensor input = {pixels, ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 2, shape};
|*   atlas_buffer output = {scores, ATLAS_HOST_MEMORY, sizeof scores};
|*   atlas_context_run(context, &input, 1, &output, 1);
|*
|* A function that can fail returns NULL on success, and otherwise a status that
|* the caller frees. The *_info structures belong to the handle that they came
|* from. A structure that starts with `size` is the caller's, who sets it to
|* its sizeof. Later versions only add fields to the ends of both kinds.
|*
\*===----------------------------------------------------------------------===*/

#ifndef ATLAS_RUNTIME_H
#define ATLAS_RUNTIME_H

/* NOLINTBEGIN: this is C, with C's names. */

#include <stddef.h>
#include <stdint.h>

#define ATLAS_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/** Rises when the API grows. A library serves every earlier header. */
#define ATLAS_API_VERSION 3

/** The ATLAS_API_VERSION that the library was built with. */
ATLAS_API uint32_t atlas_api_version(void);

/** The release, such as "0.1.0". */
ATLAS_API const char *atlas_runtime_version(void);

/*===----------------------------------------------------------------------===*\
|* Errors
\*===----------------------------------------------------------------------===*/

typedef struct atlas_status atlas_status;

typedef enum atlas_status_code {
  ATLAS_OK = 0,
  ATLAS_INVALID_ARGUMENT = 1,
  /** Not an artifact, or a damaged one, or one of a newer format. */
  ATLAS_INVALID_ARTIFACT = 2,
  /** No such device, driver or compiler, or no code that the device can run. */
  ATLAS_UNAVAILABLE = 3,
  ATLAS_OUT_OF_MEMORY = 4,
  ATLAS_IO_ERROR = 5,
  ATLAS_DEVICE_ERROR = 6,
  /** A kernel compiled with --checked found an index out of bounds. */
  ATLAS_ASSERTION_FAILED = 7,
  ATLAS_INTERNAL_ERROR = 8,
  /** A batcher's queue is full. Try again later, or shed the request. */
  ATLAS_BUSY = 9,
  /** The thread's atlas_cancel_check asked for it. */
  ATLAS_CANCELLED = 10
} atlas_status_code;

ATLAS_API atlas_status_code atlas_status_get_code(const atlas_status *status);
ATLAS_API const char *atlas_status_get_message(const atlas_status *status);
ATLAS_API void atlas_status_free(atlas_status *status);

/**
 * Notes say what the runtime did to avoid a failure, such as splitting a batch.
 * They go to stderr, unless `handler` is not NULL. It is called on any thread,
 * one call at a time, and must not call the runtime.
 */
typedef void (*atlas_note_handler)(void *user, const char *note);
ATLAS_API void atlas_set_note_handler(atlas_note_handler handler, void *user);

/**
 * Lets the calling thread's long calls be cancelled: loops, tiled runs, runs on
 * the CPU, and waits for a batcher or for a late rank. While one lasts, `check`
 * is called on this thread about every 50 ms, between kernels. If it returns
 * nonzero, the call gives ATLAS_CANCELLED, and the context is usable, with its
 * state as before. NULL removes the check.
 */
typedef int (*atlas_cancel_check)(void *user);
ATLAS_API void atlas_set_cancel_check(atlas_cancel_check check, void *user);

/*===----------------------------------------------------------------------===*\
|* Devices
\*===----------------------------------------------------------------------===*/

/** Defaults that suit a device. */
typedef struct atlas_device_profile {
  size_t size;
  /** "cpu", "small", "6gb", "12gb", "24gb" or "40gb". */
  const char *name;
  /** What `atlas-compile --precision auto` means on the device. */
  const char *precision;
  /** The most rows that a batcher merges. */
  int64_t batch_rows;
  /** The side of a tile, in pixels. */
  int64_t tile_size;
  /** The plans, and the CUDA graphs, that a context keeps. */
  size_t cached_plans;
  /** The most unused memory that the device's pool keeps. */
  size_t idle_pool_bytes;
  /** The most pinned memory that one run's host buffers pass through. */
  size_t staging_bytes;
} atlas_device_profile;

typedef struct atlas_device_properties {
  size_t size;
  char name[256];
  /** The compute capability, 90 for 9.0; 0 for the CPU. */
  int capability;
  /** Multiprocessors, or the threads that the CPU offers this process. */
  int processors;
  size_t total_bytes;
  size_t free_bytes;
  /** Nonzero if it has tensor cores for the type. */
  int fp16;
  int bf16;
  int tf32;
} atlas_device_properties;

/** What the runtime holds on a device, for all models and contexts together. */
typedef struct atlas_memory_usage {
  size_t size;
  size_t used_bytes;
  size_t peak_used_bytes;
  /** Unused, and kept for reuse. */
  size_t idle_bytes;
  size_t limit_bytes;
} atlas_memory_usage;

/** Where there is no usable driver, it writes 0, and the status says why. */
ATLAS_API atlas_status *atlas_count_gpus(size_t *count);

/* In these five, `device` is "cpu", "cuda" or "cuda:N". */

ATLAS_API atlas_status *
atlas_device_get_properties(const char *device,
                            atlas_device_properties *properties);
ATLAS_API atlas_status *atlas_device_get_profile(const char *device,
                                                 atlas_device_profile *profile);
ATLAS_API atlas_status *atlas_device_get_memory(const char *device,
                                                atlas_memory_usage *usage);

/**
 * Caps used and idle memory together; SIZE_MAX lifts the cap. Memory already in
 * use stays. A GPU's weights count; the CPU's are the artifact's own pages.
 */
ATLAS_API atlas_status *atlas_device_set_memory_limit(const char *device,
                                                      size_t bytes);

/** Hands idle memory, pinned memory included, back to the system. */
ATLAS_API atlas_status *atlas_device_release_memory(const char *device);

/*===----------------------------------------------------------------------===*\
|* Tensors
\*===----------------------------------------------------------------------===*/

/** The numbers are ONNX's. */
typedef enum atlas_type {
  ATLAS_UNDEFINED = 0,
  ATLAS_FLOAT32 = 1,
  ATLAS_UINT8 = 2,
  ATLAS_INT8 = 3,
  ATLAS_UINT16 = 4,
  ATLAS_INT16 = 5,
  ATLAS_INT32 = 6,
  ATLAS_INT64 = 7,
  ATLAS_BOOL = 9,
  ATLAS_FLOAT16 = 10,
  ATLAS_FLOAT64 = 11,
  ATLAS_UINT32 = 12,
  ATLAS_UINT64 = 13,
  ATLAS_BFLOAT16 = 16
} atlas_type;

/** Bytes an element; 0 for a value that is no type. */
ATLAS_API size_t atlas_type_size(atlas_type type);

/** NumPy's name, such as "float32". */
ATLAS_API const char *atlas_type_name(atlas_type type);

typedef enum atlas_memory {
  /** Any address of this process. It is copied where the device needs that. */
  ATLAS_HOST_MEMORY = 0,
  /** The model's device. It is used in place if on a 16-byte boundary. */
  ATLAS_DEVICE_MEMORY = 1,
  /** An output that has no room yet; see atlas_output_allocator. */
  ATLAS_DEFERRED_MEMORY = 2
} atlas_memory;

/** An input: dense and row-major. */
typedef struct atlas_tensor {
  const void *data;
  atlas_memory memory;
  atlas_type type;
  size_t rank;
  const int64_t *shape;
} atlas_tensor;

/** Room for an output. It may not overlap an input or another output. */
typedef struct atlas_buffer {
  void *data;
  atlas_memory memory;
  size_t bytes;
} atlas_buffer;

/*===----------------------------------------------------------------------===*\
|* Models
\*===----------------------------------------------------------------------===*/

typedef struct atlas_model atlas_model;

typedef struct atlas_model_info {
  const char *name;
  const char *compiler_version;
  /** "cpu" or "cuda:N". */
  const char *device;
  /** The product's name, such as "NVIDIA H100 80GB HBM3". */
  const char *device_name;
  /** The target of the code in use: "cpu", "sm_90", "portable"... */
  const char *variant;
  /** Why "auto" fell back to the CPU; NULL if it did not. */
  const char *fallback_reason;
  /** Nonzero if the kernels were compiled on load, from source or PTX. */
  int jit;
  size_t input_count;
  size_t output_count;
  size_t dimension_count;
  /**
   * The named dimension that leads every output, if the compiler has proved
   * that each of its rows depends only on the inputs' same row. Otherwise it is
   * NULL, and `batch_refusal` says why.
   */
  const char *batch_dimension;
  const char *batch_refusal;
  size_t state_count;
  size_t parameter_count;
} atlas_model_info;

typedef struct atlas_tensor_info {
  const char *name;
  atlas_type type;
  size_t rank;
  /** -1 where an extent depends on named dimensions. */
  const int64_t *shape;
  /** Each extent as text: "784", "batch", "past + 1". */
  const char *const *shape_text;
  /** Nonzero if only a run can tell an extent, as that of NonZero's result. */
  int shape_from_data;
} atlas_tensor_info;

/** The `max` of an open dimension: it takes any size that fits in memory. */
#define ATLAS_UNBOUNDED INT64_MAX

typedef struct atlas_dimension_info {
  const char *name;
  int64_t min;
  int64_t max;
  /** The value that the kernels' schedules were chosen for. */
  int64_t hint;
} atlas_dimension_info;

/**
 * `device` is "auto", "cpu", "cuda" or "cuda:N"; NULL means "auto". For
 * several, it is a list, as in "cuda:0,cuda:1", or "ranks"; see parallel.h. The
 * file is not needed once this returns. An artifact holds native code, so trust
 * it as you would a shared library.
 */
ATLAS_API atlas_status *atlas_model_load_file(const char *path,
                                              const char *device,
                                              atlas_model **model);

/** As above, from a copy of `data`. */
ATLAS_API atlas_status *atlas_model_load_memory(const void *data, size_t bytes,
                                                const char *device,
                                                atlas_model **model);

/** The model's contexts stay usable. */
ATLAS_API void atlas_model_free(atlas_model *model);

ATLAS_API const atlas_model_info *
atlas_model_get_info(const atlas_model *model);

/** These three return NULL if `index` is out of range. */
ATLAS_API const atlas_tensor_info *
atlas_model_get_input(const atlas_model *model, size_t index);
ATLAS_API const atlas_tensor_info *
atlas_model_get_output(const atlas_model *model, size_t index);
ATLAS_API const atlas_dimension_info *
atlas_model_get_dimension(const atlas_model *model, size_t index);

/**
 * Checks the types and shapes of `inputs`, ignoring their data, and writes the
 * value of each named dimension to `dimensions`. One that the run works out
 * from the data, as NonZero's count, gets -1.
 */
ATLAS_API atlas_status *atlas_model_bind_dimensions(const atlas_model *model,
                                                    const atlas_tensor *inputs,
                                                    size_t input_count,
                                                    int64_t *dimensions);

/**
 * These two write a tensor's extents, given every named dimension's value. An
 * extent that depends on a -1 is the greatest that it can be, which is room
 * enough for the output; see atlas_context_get_dimensions. If it has no
 * greatest, it is its value at the hints, and a run that needs more than its
 * buffer has is refused. An atlas_output_allocator serves any size.
 */
ATLAS_API atlas_status *atlas_model_get_input_shape(const atlas_model *model,
                                                    size_t index,
                                                    const int64_t *dimensions,
                                                    int64_t *shape);
ATLAS_API atlas_status *atlas_model_get_output_shape(const atlas_model *model,
                                                     size_t index,
                                                     const int64_t *dimensions,
                                                     int64_t *shape);

/**
 * The workspace that a run needs, given every named dimension's value. Tensors
 * whose sizes depend on a -1 are left out: the context allocates those itself.
 */
ATLAS_API atlas_status *
atlas_model_get_workspace_bytes(const atlas_model *model,
                                const int64_t *dimensions, size_t *bytes);

/** The device memory that a model would take, less its inputs and outputs. */
typedef struct atlas_memory_forecast {
  size_t size;
  /** Its constants, its parameters, and all that is prepared from those. */
  size_t weight_bytes;
  /** What a swap of the weights needs for a moment, besides the new values. */
  size_t swap_bytes;
  /** As atlas_model_get_workspace_bytes. */
  size_t workspace_bytes;
  /** What a context keeps between runs, even with the caller's workspace. */
  size_t persistent_bytes;
} atlas_memory_forecast;

/**
 * Says what an artifact in memory would take on "cpu", "cuda" or "cuda:N", for
 * inputs of these types and shapes. Nothing is loaded, so the model need not
 * fit. It refuses one with state or control flow, or for several devices.
 */
ATLAS_API atlas_status *atlas_forecast_memory(const void *data, size_t bytes,
                                              const char *device,
                                              const atlas_tensor *inputs,
                                              size_t input_count,
                                              atlas_memory_forecast *forecast);

/*===----------------------------------------------------------------------===*\
|* Parameters
\*===----------------------------------------------------------------------===*/

/** A weight that can be replaced. NULL if `index` is out of range. */
ATLAS_API const atlas_tensor_info *
atlas_model_get_parameter(const atlas_model *model, size_t index);

typedef struct atlas_weight {
  const char *name;
  atlas_tensor value;
} atlas_weight;

/**
 * Copies new values to some or all parameters, for every context and batcher of
 * the model. It waits for the runs in flight, and holds others back, so each
 * run sees the old weights or the new. A name, a type, a shape or a value that
 * is refused changes nothing. Device memory is read after the work so far on
 * `stream`, a CUstream; NULL waits for none. Replays of the caller's own CUDA
 * graphs see the new weights too, but the caller must keep those from
 * overlapping this call. It must not be called from a callback of a run.
 */
ATLAS_API atlas_status *atlas_model_set_weights(atlas_model *model,
                                                const atlas_weight *weights,
                                                size_t count, void *stream);

/** The same, with all the tensors of a .safetensors file. */
ATLAS_API atlas_status *atlas_model_load_weights(atlas_model *model,
                                                 const char *path);

/** Where a parameter lies on the device. It must not be written. */
ATLAS_API atlas_status *atlas_model_view_weight(const atlas_model *model,
                                                size_t index,
                                                atlas_tensor *value);

/*===----------------------------------------------------------------------===*\
|* Contexts
\*===----------------------------------------------------------------------===*/

typedef struct atlas_context atlas_context;

ATLAS_API atlas_status *atlas_context_create(const atlas_model *model,
                                             atlas_context **context);

/** Waits for the context's work, and frees the memory allocated through it. */
ATLAS_API void atlas_context_free(atlas_context *context);

/**
 * Runs the model and waits for it. Inputs and outputs go in the model's order.
 *
 * A wrong type, shape or buffer gives ATLAS_INVALID_ARGUMENT before anything
 * runs. So does bad data that a kernel meets, such as an index out of range or
 * a zero divisor: the message names the node, and the outputs are undefined.
 * Either way the context is usable, and its state is as before.
 *
 * Short of memory, it drops its cached graphs, then splits the batch if the
 * model has a batch_dimension, then tiles if that is allowed. Each step makes a
 * note. If none helps, it gives ATLAS_OUT_OF_MEMORY, and stays usable.
 */
ATLAS_API atlas_status *atlas_context_run(atlas_context *context,
                                          const atlas_tensor *inputs,
                                          size_t input_count,
                                          const atlas_buffer *outputs,
                                          size_t output_count);

/**
 * As atlas_context_run, but on a GPU it may return before the work is done.
 * Device buffers are used in the stream's order. Host buffers are in use until
 * atlas_context_synchronize returns, and their copies overlap the kernels of
 * the runs enqueued before and after.
 *
 * Bad data is reported by the next call that waits, or in place of a later run
 * once the device has got that far. If the model has state and can meet bad
 * data, the next run waits for this one, so that the state can be restored.
 */
ATLAS_API atlas_status *atlas_context_enqueue(atlas_context *context,
                                              const atlas_tensor *inputs,
                                              size_t input_count,
                                              const atlas_buffer *outputs,
                                              size_t output_count);

ATLAS_API atlas_status *atlas_context_synchronize(atlas_context *context);

/**
 * Reports bad data that enqueued runs, or finished replays of captured ones,
 * have met. It waits only if an enqueued run can still fail in that way.
 */
ATLAS_API atlas_status *atlas_context_check(atlas_context *context);

/**
 * Writes the value that each named dimension had in the last run, with those
 * that came from data. They give the outputs' real shapes. Each output is
 * dense, at the start of its buffer.
 */
ATLAS_API atlas_status *atlas_context_get_dimensions(atlas_context *context,
                                                     int64_t *dimensions);

/**
 * Makes room for the output `index`, which was given as ATLAS_DEFERRED_MEMORY,
 * once the run knows its `shape`. `buffer->bytes` is the size that it needs,
 * which may be 0. Set `buffer->data` and `buffer->memory`, and return 0; any
 * other value gives ATLAS_OUT_OF_MEMORY. The run writes the output there.
 *
 * It is called on the run's thread, and must not use the context. It is called
 * again if the run starts again after a shortage, and the last answer counts.
 * The memory is the caller's to free, also after a run that fails.
 */
typedef int (*atlas_output_allocator)(void *user, size_t index,
                                      const int64_t *shape,
                                      atlas_buffer *buffer);

/** For runs, timings and profiles, but not tiled runs. NULL removes it. */
ATLAS_API atlas_status *atlas_context_set_output_allocator(
    atlas_context *context, atlas_output_allocator allocator, void *user);

/**
 * The CUstream that the context's work goes to; NULL on the CPU. At first it is
 * the context's own, which does not wait for the default stream.
 */
ATLAS_API void *atlas_context_get_stream(const atlas_context *context);

/**
 * Sends later work to `stream`, a CUstream or cudaStream_t of the card's
 * primary context, after the context's earlier work. NULL is the default
 * stream. The stream is used only by calls that give it work, and may be
 * destroyed before that work ends. On the CPU this does nothing.
 *
 * If the stream is being captured, atlas_context_enqueue adds its run to the
 * graph, which keeps the model, and a workspace of its own, while it lives.
 */
ATLAS_API atlas_status *atlas_context_set_stream(atlas_context *context,
                                                 void *stream);

/**
 * Makes later runs use the caller's device memory, on a 256-byte boundary, as
 * their workspace. Its contents don't matter between runs. NULL goes back to
 * the context's own.
 */
ATLAS_API atlas_status *atlas_context_set_workspace(atlas_context *context,
                                                    void *data, size_t bytes);

/**
 * Sets how many threads a run on the CPU uses, the caller's included: at most
 * 1024. With 0, as at first, that follows the affinity mask and the CPU quota.
 * Results have the same bits for any number. On a GPU this does nothing.
 */
ATLAS_API atlas_status *atlas_context_set_threads(atlas_context *context,
                                                  size_t count);

/** How many plans, and CUDA graphs, to keep; at first, as the profile says. */
ATLAS_API atlas_status *atlas_context_set_cached_plans(atlas_context *context,
                                                       size_t count);

/**
 * Waits, drops the cached graphs, and returns the workspace and the staging
 * buffers to the device's pool. The state, and the caller's allocations, stay.
 */
ATLAS_API atlas_status *atlas_context_release_memory(atlas_context *context);

/** Device memory, for callers that don't use CUDA themselves. */
ATLAS_API atlas_status *atlas_context_allocate(atlas_context *context,
                                               size_t bytes, void **data);
/** Host memory that the device reads and writes with no staging copy. */
ATLAS_API atlas_status *atlas_context_allocate_pinned(atlas_context *context,
                                                      size_t bytes,
                                                      void **data);
ATLAS_API atlas_status *atlas_context_deallocate(atlas_context *context,
                                                 void *data);

/** These two follow the context's earlier work, and wait for the copy. */
ATLAS_API atlas_status *atlas_context_upload(atlas_context *context,
                                             void *device, const void *host,
                                             size_t bytes);
ATLAS_API atlas_status *atlas_context_download(atlas_context *context,
                                               void *host, const void *device,
                                               size_t bytes);

/*===----------------------------------------------------------------------===*\
|* State
|*
|* An input that was tied to an output, with `atlas-compile --state`, is state.
|* Neither is among the model's inputs and outputs: each context keeps it on
|* the device, and each run that succeeds advances it. Timing and profiling
|* don't.
\*===----------------------------------------------------------------------===*/

/** Named after its input, and of the type that it is stored in. */
ATLAS_API const atlas_tensor_info *
atlas_model_get_state(const atlas_model *model, size_t index);

/**
 * As atlas_model_bind_dimensions, which is right only for a context's first
 * run. This also takes dimensions, such as a cache's length, from the state.
 */
ATLAS_API atlas_status *
atlas_context_bind_dimensions(atlas_context *context,
                              const atlas_tensor *inputs, size_t input_count,
                              int64_t *dimensions);

/** The next run is as a new context's first. The memory is kept. */
ATLAS_API void atlas_context_reset_state(atlas_context *context);

ATLAS_API atlas_status *atlas_context_get_state_shape(atlas_context *context,
                                                      size_t index,
                                                      int64_t *shape);

/** Follows the context's earlier work, and waits for the copy. */
ATLAS_API atlas_status *atlas_context_read_state(atlas_context *context,
                                                 size_t index, void *host,
                                                 size_t bytes);

/**
 * Replaces the whole state, and waits. `tensors` are in host memory, one for
 * each of atlas_model_get_state, in that order and of those types. Their shapes
 * give the state's dimensions, as a run's would. A failure changes nothing.
 */
ATLAS_API atlas_status *atlas_context_write_state(atlas_context *context,
                                                  const atlas_tensor *tensors,
                                                  size_t count);

/*===----------------------------------------------------------------------===*\
|* Tiled inference
\*===----------------------------------------------------------------------===*/

typedef enum atlas_window {
  ATLAS_HANN_WINDOW = 0,
  ATLAS_LINEAR_WINDOW = 1,
  /** Overlapping tiles count equally. */
  ATLAS_NO_WINDOW = 2
} atlas_window;

/**
 * How to cut an image into overlapping tiles, and blend their results. The
 * image is the first input of rank 3 or more. Inputs of its height and width
 * are cut with it, and the rest are passed whole. Every output must be a
 * floating-point image, at any scale. Only a pointwise model gives the untiled
 * result.
 */
typedef struct atlas_tiling {
  size_t size;
  /** 0 means the size the model was compiled for, or else the profile's. */
  int64_t tile_size;
  /** The share of a tile that its neighbour covers: at least 0, and below 1. */
  double overlap;
  atlas_window window;
  /** Nonzero if images end in [height, width, channels]. */
  int channels_last;
} atlas_tiling;

#define ATLAS_DEFAULT_TILING                                                   \
  {sizeof(atlas_tiling), 0, 0.125, ATLAS_HANN_WINDOW, 0}

/** The extents of an output of atlas_context_run_tiled. Data are ignored. */
ATLAS_API atlas_status *atlas_model_get_tiled_output_shape(
    const atlas_model *model, const atlas_tiling *tiling,
    const atlas_tensor *inputs, size_t input_count, size_t index,
    int64_t *shape);

/** As atlas_context_run, for an image that may exceed the model's shapes. */
ATLAS_API atlas_status *
atlas_context_run_tiled(atlas_context *context, const atlas_tiling *tiling,
                        const atlas_tensor *inputs, size_t input_count,
                        const atlas_buffer *outputs, size_t output_count);

/** Lets ordinary runs tile when they are short of memory. NULL forbids it. */
ATLAS_API atlas_status *atlas_context_allow_tiling(atlas_context *context,
                                                   const atlas_tiling *tiling);

/*===----------------------------------------------------------------------===*\
|* Batching
\*===----------------------------------------------------------------------===*/

/**
 * Merges concurrent requests along the model's batch_dimension. They merge when
 * their other dimensions, their inputs without rows and their kinds of memory
 * are the same. Any number of threads may share a batcher. A child of fork
 * must create its own.
 */
typedef struct atlas_batcher atlas_batcher;

typedef struct atlas_batcher_options {
  size_t size;
  /** A batch starts once it has this many rows; 0 means the profile's... */
  int64_t max_rows;
  /** ...or once its oldest request has waited this long for others. */
  int64_t max_delay_microseconds;
  /** The most requests that may wait; 0 means 16 times max_rows. */
  size_t queue_capacity;
  /** Threads, each with a context; 0 means 2 on a GPU and 1 on the CPU. */
  size_t workers;
  /** Each worker's, as for atlas_context_set_threads. */
  size_t threads;
} atlas_batcher_options;

#define ATLAS_DEFAULT_BATCHER_OPTIONS                                          \
  {sizeof(atlas_batcher_options), 0, 1000, 0, 0, 0}

/** `options` may be NULL. The model must have a batch_dimension. */
ATLAS_API atlas_status *
atlas_batcher_create(const atlas_model *model,
                     const atlas_batcher_options *options,
                     atlas_batcher **batcher);

/** Serves the requests that are waiting, first. */
ATLAS_API void atlas_batcher_free(atlas_batcher *batcher);

/**
 * As atlas_context_run, but it gives ATLAS_BUSY at once if the queue is full.
 * Whatever writes a device input must have finished.
 */
ATLAS_API atlas_status *atlas_batcher_run(atlas_batcher *batcher,
                                          const atlas_tensor *inputs,
                                          size_t input_count,
                                          const atlas_buffer *outputs,
                                          size_t output_count);

/**
 * Takes the outcome of a request, NULL or a status to free, on a worker's
 * thread. It may submit more, but must not wait for the batcher or free it.
 */
typedef void (*atlas_completion)(void *user, atlas_status *status);

/**
 * As atlas_batcher_run, without waiting. If it succeeds, `done` is called once,
 * and the buffers are in use until then. Shapes are copied.
 */
ATLAS_API atlas_status *
atlas_batcher_submit(atlas_batcher *batcher, const atlas_tensor *inputs,
                     size_t input_count, const atlas_buffer *outputs,
                     size_t output_count, atlas_completion done, void *user);

typedef struct atlas_batcher_counters {
  size_t size;
  /** Those that workers have taken, and the rows and batches that they made. */
  uint64_t requests;
  uint64_t rows;
  uint64_t batches;
  /** Requests that got ATLAS_BUSY. */
  uint64_t refused;
  /** Requests that are waiting now. */
  size_t queued;
} atlas_batcher_counters;

ATLAS_API atlas_status *
atlas_batcher_get_counters(atlas_batcher *batcher,
                           atlas_batcher_counters *counters);

/*===----------------------------------------------------------------------===*\
|* Measurement
\*===----------------------------------------------------------------------===*/

/** Totals since a context was made. Each part of a split run is a run. */
typedef struct atlas_counters {
  size_t size;
  uint64_t runs;
  uint64_t launches;
  /** The least arithmetic and memory traffic that the runs' kernels needed. */
  double flops;
  double bytes;
  /** The share of `flops` in kernels that use tensor cores, from 0 to 1. */
  double tensor_core_share;
  /** These three cover the runs that atlas_context_set_timing had timed. */
  double device_seconds;
  double flops_per_second;
  double bytes_per_second;
  /** Copies of runs' host buffers. */
  uint64_t uploaded_bytes;
  uint64_t downloaded_bytes;
  /** The device memory that the context holds. Weights are the model's. */
  size_t memory_bytes;
  size_t peak_memory_bytes;
  uint64_t allocations;
  /** CUDA graphs made, and those patched for other addresses or sizes. */
  uint64_t graphs_built;
  uint64_t graphs_updated;
  /** Runs that found too little memory at first. */
  uint64_t shortages;
} atlas_counters;

/** Waits for the runs that are being timed. */
ATLAS_API atlas_status *atlas_context_get_counters(atlas_context *context,
                                                   atlas_counters *counters);

/** Times later runs by the device's clock, at two CUDA events a run. */
ATLAS_API atlas_status *atlas_context_set_timing(atlas_context *context,
                                                 int enabled);

/**
 * Starts to record every run of the process, and each of its steps. Meanwhile a
 * run launches its steps one by one, and waits for them.
 */
ATLAS_API atlas_status *atlas_trace_start(void);

/**
 * Ends the trace, and writes it as JSON for Perfetto; a NULL path discards it.
 * If the file cannot be written, the trace goes on, so that none of it is lost.
 */
ATLAS_API atlas_status *atlas_trace_stop(const char *path);

typedef struct atlas_timing {
  /** The mean of the runs, by the device's clock. */
  double microseconds;
  /** Kernel launches in one run. */
  size_t launches;
} atlas_timing;

/** Times `runs` runs, back to back. Copies of host buffers are left out. */
ATLAS_API atlas_status *
atlas_context_time(atlas_context *context, const atlas_tensor *inputs,
                   size_t input_count, const atlas_buffer *outputs,
                   size_t output_count, size_t runs, atlas_timing *timing);

typedef struct atlas_profile atlas_profile;

typedef struct atlas_kernel_info {
  /** The kernel's name, or "copy". */
  const char *name;
  /** The names of the model's nodes that it computes. */
  const char *const *nodes;
  size_t node_count;
  double microseconds;
  /** The least arithmetic and memory traffic that its work needs. */
  int64_t flops;
  int64_t bytes;
  /** The tensor cores' operand type, if it uses them; float32 means TF32. */
  atlas_type tensor_core_type;
  /** The device's nominal limits for this kernel; 0 where they are unknown. */
  double peak_flops_per_second;
  double peak_bytes_per_second;
} atlas_kernel_info;

/** Times each step of a run alone, repeated, with warm caches. */
ATLAS_API atlas_status *
atlas_context_profile(atlas_context *context, const atlas_tensor *inputs,
                      size_t input_count, const atlas_buffer *outputs,
                      size_t output_count, atlas_profile **profile);

/** The steps, in the plan's order; NULL past the last. */
ATLAS_API const atlas_kernel_info *
atlas_profile_get_kernel(const atlas_profile *profile, size_t index);

ATLAS_API void atlas_profile_free(atlas_profile *profile);

#ifdef __cplusplus
} /* extern "C" */
#endif

/* NOLINTEND */

#endif /* ATLAS_RUNTIME_H */
