/*===- parallel.h - One model on several devices ------------------*- C -*-===*\
|*
|* Loading a model for a list of devices, such as "cuda:0,cuda:1", or for
|* "ranks", needs only runtime.h. This header has the rest: joining the ranks
|* with options of your own, and counters for each device.
|*
\*===----------------------------------------------------------------------===*/

#ifndef ATLAS_PARALLEL_H
#define ATLAS_PARALLEL_H

/* NOLINTBEGIN: this is C, with C's names. */

#include "atlas/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ATLAS_NCCL_ID_BYTES 128

typedef struct atlas_rank_options {
  size_t size;
  /** "cpu", "cuda:N", or "cuda" (also NULL) for the card of the local rank. */
  const char *device;
  /** If `ranks` is 0, both come from mpirun, torchrun or Slurm. */
  int rank;
  int ranks;
  /**
   * Ranks on GPUs share an id. It is the first of: `nccl_id`; the one that rank
   * 0 writes to `id_file`, or to the file that ATLAS_RANK_ID_FILE names; one
   * that MPI broadcasts; and under torchrun on one machine, a temporary file.
   */
  const void *nccl_id;
  const char *id_file;
  /** For joining, and for each run. 0 means ATLAS_RANK_TIMEOUT, or else 60. */
  double timeout_seconds;
} atlas_rank_options;

#define ATLAS_DEFAULT_RANK_OPTIONS                                             \
  {sizeof(atlas_rank_options), NULL, 0, 0, NULL, NULL, 0}

/** Writes ATLAS_NCCL_ID_BYTES in rank 0, for the caller to pass to all. */
ATLAS_API atlas_status *atlas_ranks_create_id(void *id);

/**
 * Waits for the other processes. Models loaded for "ranks" then span them all;
 * loading one joins with the default options if this has not been called. Every
 * rank must make the same runs, with the same inputs, in the same order.
 */
ATLAS_API atlas_status *atlas_ranks_join(const atlas_rank_options *options);

/** Writes 0 and 1 if the process has not joined. */
ATLAS_API void atlas_ranks_get_place(int *rank, int *ranks);

/**
 * Ends the connection, once the models that use it have been freed. On a GPU it
 * waits, up to the time-out, for the other ranks to do the same.
 */
ATLAS_API void atlas_ranks_leave(void);

/** One device's totals. atlas_context_get_counters gives their sums. */
typedef struct atlas_member_counters {
  size_t size;
  char device[16];
  /** Of its last run. With data parallelism, these show the shares. */
  int64_t last_rows;
  double last_seconds;
  int64_t rows;
  /** From the start of its work to its end, with waits for other devices. */
  double seconds;
  /** Sends and collectives, and the bytes that it gave to them. */
  uint64_t messages;
  uint64_t sent_bytes;
  size_t weight_bytes;
  atlas_counters context;
} atlas_member_counters;

/** The devices or ranks that a context spans; 0 if it has a single device. */
ATLAS_API size_t atlas_context_count_members(const atlas_context *context);

/** As of the last run that succeeded. Each rank has every member's. */
ATLAS_API atlas_status *
atlas_context_get_member_counters(const atlas_context *context, size_t index,
                                  atlas_member_counters *counters);

#ifdef __cplusplus
} /* extern "C" */
#endif

/* NOLINTEND */

#endif /* ATLAS_PARALLEL_H */
