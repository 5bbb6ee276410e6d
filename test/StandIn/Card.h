//===- Card.h - The cards that the stand-in plays ---------------*- C++ -*-===//
//
// Each variable is a list, with an entry for each card:
//
//   ATLAS_STANDIN_CAPABILITY       such as 90,75; by default 70, for which only
//                                  portable code fits
//   ATLAS_STANDIN_MULTIPROCESSORS  by default 1
//   ATLAS_STANDIN_MAX_CLUSTER      the blocks of a cluster; by default 16
//   ATLAS_STANDIN_NAME             by default "Stand-in GPU"
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_STANDIN_CARD_H
#define ATLAS_TEST_STANDIN_CARD_H

namespace standin {

/// A positive number from a list in the environment, or `otherwise`.
long setting(const char *variable, long otherwise, int position = 0);

inline bool isDryRun() { return setting("ATLAS_STANDIN_DRY_RUN", 0) != 0; }

struct Card {
  static int count();
  explicit Card(int ordinal);

  /// The most that a block can opt in to.
  int sharedBytes() const;

  int ordinal;
  int capability;
  int multiprocessors;
  int maxCluster;
};

} // namespace standin

#endif // ATLAS_TEST_STANDIN_CARD_H
