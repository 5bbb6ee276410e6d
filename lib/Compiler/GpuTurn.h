//===- GpuTurn.h - Lets tuners time their candidates in turn --------------===//

#ifndef ATLAS_LIB_COMPILER_GPUTURN_H
#define ATLAS_LIB_COMPILER_GPUTURN_H

#include "llvm/ADT/StringRef.h"

namespace atlas {

/// While this lives, no other tuner with the same cache folder has a turn on
/// `device`. So several can compile at once and still time on a quiet card.
/// Without a writable cache folder it excludes nobody.
class GpuTurn {
public:
  explicit GpuTurn(llvm::StringRef device);
  GpuTurn(const GpuTurn &) = delete;
  GpuTurn &operator=(const GpuTurn &) = delete;
  ~GpuTurn();

private:
  int file = -1;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_GPUTURN_H
