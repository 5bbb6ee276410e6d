/*===- compiler.h - The C API of libatlas_compiler ----------------*- C -*-===*\
|*
|* The library holds the one copy of MLIR that all tools share. Each function
|* takes a command line, and returns the tool's exit status: 0 for success, 1
|* for bad input or a failure, and 2 for wrong usage.
|*
\*===----------------------------------------------------------------------===*/

#ifndef ATLAS_COMPILER_H
#define ATLAS_COMPILER_H

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: this is C, with C's names. */

/* These two print as their tools do. */
__attribute__((visibility("default"))) int atlas_compile_main(int argc,
                                                              char **argv);
__attribute__((visibility("default"))) int atlas_opt_main(int argc,
                                                          char **argv);

/* Writes an artifact, for a host that keeps its own streams and signals.
 * `flags` are atlas-compile's words, less the program's name. `*report` gets
 * what --json prints, for a failure too, with a list of "warnings" besides; the
 * caller frees it with free(). It is null if memory ran out. */
__attribute__((visibility("default"))) int
atlas_compile(int count, const char *const *flags, char **report);
/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif /* ATLAS_COMPILER_H */
