//===- Progress.h - Says what a long compile is doing ---------------------===//

#ifndef ATLAS_LIB_COMPILER_PROGRESS_H
#define ATLAS_LIB_COMPILER_PROGRESS_H

#include "llvm/ADT/Twine.h"

#include <functional>

namespace atlas {

/// Told of each step as it starts, from any thread.
using Progress = std::function<void(const llvm::Twine &step)>;

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_PROGRESS_H
