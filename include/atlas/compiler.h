/*===- compiler.h - The C API of libatlas_compiler ----------------*- C -*-===*\
|*
|* The library holds the one copy of MLIR that all tools share. Each function
|* takes a command line, prints as its tool does, and returns the exit status:
|* 0 for success, 1 for bad input or a failure, and 2 for wrong usage.
|*
\*===----------------------------------------------------------------------===*/

#ifndef ATLAS_COMPILER_H
#define ATLAS_COMPILER_H

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: this is C, with C's names. */
__attribute__((visibility("default"))) int atlas_compile_main(int argc,
                                                              char **argv);
__attribute__((visibility("default"))) int atlas_opt_main(int argc,
                                                          char **argv);
/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif /* ATLAS_COMPILER_H */
