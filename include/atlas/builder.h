/*===- builder.h - The graph builder's C API ----------------------*- C -*-===*\
|*
|* builder.hpp and Python's GraphBuilder are thin layers over these functions of
|* libatlas_compiler. Nearly everything is one call of an op by its name:
|*
|*   atlas_option options[] = {{"axis", "-1"}};
|*   atlas_call call = {"Softmax", &x, 1, options, 1};
|*   if (atlas_graph_apply(graph, &call, &results))
|*     puts(atlas_builder_error());
|*
|* docs/builder.md lists the ops. A function that can fail returns 0 on success;
|* after a failure the graph is as it was. A graph serves one thread at a time.
|* Memory that a function hands out lasts until the thread calls it again.
|*
\*===----------------------------------------------------------------------===*/

#ifndef ATLAS_BUILDER_H
#define ATLAS_BUILDER_H

/* NOLINTBEGIN: this is C, with C's names. */

#include <stddef.h>
#include <stdint.h>

#define ATLAS_BUILDER_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/** Why this thread's last failed call failed. */
ATLAS_BUILDER_API const char *atlas_builder_error(void);

/** A size: a number, or arithmetic on dimensions with their bounds, such as
 *  "floordiv(seq[1:512], 2) + 1". Equal sizes have equal texts. */
typedef struct atlas_size {
  const char *text;
  /** For people: the text without the bounds. */
  const char *label;
  int64_t min, max;
} atlas_size;

ATLAS_BUILDER_API int atlas_size_simplify(const char *text, atlas_size *size);

typedef struct atlas_graph atlas_graph;

/** A tensor of one graph. */
typedef int64_t atlas_value;
/** In the place of an optional input that is left out. */
#define ATLAS_NO_VALUE ((atlas_value)(-1))

ATLAS_BUILDER_API int atlas_graph_create(atlas_graph **graph);
ATLAS_BUILDER_API void atlas_graph_free(atlas_graph *graph);

/** Names the ops that follow, in the compiler's errors and in profiles. */
ATLAS_BUILDER_API void atlas_graph_set_site(atlas_graph *graph,
                                            const char *site);

/** A value is text: "linear", "float16", "1e-5", a size, or "[2, 3]". */
typedef struct atlas_option {
  const char *name, *value;
} atlas_option;

typedef struct atlas_call {
  const char *op;
  const atlas_value *inputs;
  size_t input_count;
  const atlas_option *options;
  size_t option_count;
} atlas_call;

typedef struct atlas_results {
  const atlas_value *values;
  size_t count;
  /** What a graph of the library chose for itself. */
  const atlas_option *choices;
  size_t choice_count;
} atlas_results;

/** Applies one of the builder's own ops, a custom op or an ONNX operator. */
ATLAS_BUILDER_API int atlas_graph_apply(atlas_graph *graph,
                                        const atlas_call *call,
                                        atlas_results *results);

/** Adds a graph of the library; see docs/library.md. A failure may leave the
 *  state that it had declared. */
ATLAS_BUILDER_API int atlas_graph_apply_library(atlas_graph *graph,
                                                const atlas_call *call,
                                                atlas_results *results);

/** Copies a dense, row-major array into a constant. `type` is NumPy's name for
 *  the elements. With a `name` that isn't empty, the constant is a weight. */
ATLAS_BUILDER_API int
atlas_graph_add_constant(atlas_graph *graph, const char *name, const char *type,
                         const int64_t *shape, size_t rank, const void *data,
                         size_t bytes, atlas_value *value);

typedef struct atlas_value_info {
  /** NumPy's name for the elements. This string lasts for ever. */
  const char *type;
  size_t rank;
  /** The text of each extent. */
  const char *const *shape;
} atlas_value_info;

ATLAS_BUILDER_API int atlas_graph_describe(atlas_graph *graph,
                                           atlas_value value,
                                           atlas_value_info *info);

typedef enum atlas_graph_format {
  /** MLIR's bytecode, as in an .mlirbc file. */
  ATLAS_GRAPH_BYTECODE = 0,
  /** MLIR's text, as in an .mlir file. */
  ATLAS_GRAPH_TEXT = 1,
  /** The text without the weights. */
  ATLAS_GRAPH_LISTING = 2
} atlas_graph_format;

/** Calls `write` on each piece of the graph so far. It needs an output. */
ATLAS_BUILDER_API int
atlas_graph_write(atlas_graph *graph, atlas_graph_format format,
                  void (*write)(void *user, const char *data, size_t bytes),
                  void *user);

/** Writes an .mlir or an .mlirbc file, which atlas-compile reads. */
ATLAS_BUILDER_API int atlas_graph_save(atlas_graph *graph, const char *path);

/** Writes an artifact, as atlas-compile does with these flags. */
ATLAS_BUILDER_API int atlas_graph_compile(atlas_graph *graph, const char *path,
                                          const char *const *flags,
                                          size_t flag_count);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif /* ATLAS_BUILDER_H */
