/*===- runtime.h - The ATLAS runtime's C API ----------------------*- C -*-===*\
|*
|* A model is an artifact loaded for one device. It is immutable, and any number
|* of threads may share it. A context runs a model; it owns a stream and a
|* workspace, and serves one thread at a time.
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
|* from, and later versions only add fields to their ends.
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
#define ATLAS_API_VERSION 1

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
  ATLAS_INTERNAL_ERROR = 8
} atlas_status_code;

ATLAS_API atlas_status_code atlas_status_get_code(const atlas_status *status);
ATLAS_API const char *atlas_status_get_message(const atlas_status *status);
ATLAS_API void atlas_status_free(atlas_status *status);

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
  /** Memory of the model's device, on a 16-byte boundary. It is used in place.
   */
  ATLAS_DEVICE_MEMORY = 1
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
  /** Nonzero if the kernels came from source, by NVRTC or from its cache. */
  int jit;
  size_t input_count;
  size_t output_count;
  size_t dimension_count;
} atlas_model_info;

typedef struct atlas_tensor_info {
  const char *name;
  atlas_type type;
  size_t rank;
  /** -1 where an extent depends on named dimensions. */
  const int64_t *shape;
  /** Each extent as text: "784", "batch", "past + 1". */
  const char *const *shape_text;
} atlas_tensor_info;

typedef struct atlas_dimension_info {
  const char *name;
  int64_t min;
  int64_t max;
} atlas_dimension_info;

/**
 * `device` is "auto", "cpu", "cuda" or "cuda:N"; NULL means "auto". The file is
 * mapped: while the model lives, it may be replaced but not rewritten in place.
 * An artifact holds native code, so trust it as you would a shared library.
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
 * value of each named dimension to `dimensions`.
 */
ATLAS_API atlas_status *atlas_model_bind_dimensions(const atlas_model *model,
                                                    const atlas_tensor *inputs,
                                                    size_t input_count,
                                                    int64_t *dimensions);

/** These two write a tensor's extents, given every named dimension's value. */
ATLAS_API atlas_status *atlas_model_get_input_shape(const atlas_model *model,
                                                    size_t index,
                                                    const int64_t *dimensions,
                                                    int64_t *shape);
ATLAS_API atlas_status *atlas_model_get_output_shape(const atlas_model *model,
                                                     size_t index,
                                                     const int64_t *dimensions,
                                                     int64_t *shape);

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
 * After ATLAS_INVALID_ARGUMENT nothing has run, and the context is usable.
 */
ATLAS_API atlas_status *atlas_context_run(atlas_context *context,
                                          const atlas_tensor *inputs,
                                          size_t input_count,
                                          const atlas_buffer *outputs,
                                          size_t output_count);

/**
 * As atlas_context_run, but on a GPU it may return before the work is done. The
 * buffers are in use until atlas_context_synchronize returns.
 */
ATLAS_API atlas_status *atlas_context_enqueue(atlas_context *context,
                                              const atlas_tensor *inputs,
                                              size_t input_count,
                                              const atlas_buffer *outputs,
                                              size_t output_count);

ATLAS_API atlas_status *atlas_context_synchronize(atlas_context *context);

/**
 * The CUstream that the context's work goes to; NULL on the CPU. It does not
 * wait for the default stream: order other work against it with events.
 */
ATLAS_API void *atlas_context_get_stream(const atlas_context *context);

/** Device memory, for callers that don't use CUDA themselves. */
ATLAS_API atlas_status *atlas_context_allocate(atlas_context *context,
                                               size_t bytes, void **data);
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
|* Measurement
\*===----------------------------------------------------------------------===*/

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
