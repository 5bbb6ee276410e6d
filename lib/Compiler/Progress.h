//===- Progress.h - Says what a long compile is doing ---------------------===//

#ifndef ATLAS_LIB_COMPILER_PROGRESS_H
#define ATLAS_LIB_COMPILER_PROGRESS_H

#include "llvm/ADT/Twine.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace atlas {

/// Prints the current step to stderr every few seconds, so a quick compile
/// prints nothing. Any thread may report.
class Progress {
public:
  explicit Progress(bool silent);

  void report(const llvm::Twine &step);
  double seconds() const;

private:
  void printUntil(const std::stop_token &stop);

  std::chrono::steady_clock::time_point start =
      std::chrono::steady_clock::now();
  std::mutex mutex;
  std::string current;
  std::jthread printer;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_PROGRESS_H
