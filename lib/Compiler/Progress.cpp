//===- Progress.cpp - Says what a long compile is doing -------------------===//

#include "lib/Compiler/Progress.h"

#include <cstdio>

namespace atlas {

Progress::Progress(bool silent) {
  if (!silent)
    printer =
        std::jthread([this](const std::stop_token &stop) { printUntil(stop); });
}

void Progress::report(const llvm::Twine &step) {
  std::scoped_lock lock(mutex);
  current = step.str();
}

double Progress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

void Progress::printUntil(const std::stop_token &stop) {
  constexpr std::chrono::seconds period(3);
  std::condition_variable_any woken;
  std::unique_lock lock(mutex);
  while (!woken.wait_for(lock, stop, period,
                         [&] { return stop.stop_requested(); }))
    std::fprintf(stderr, "[%3.0f s] %s\n", seconds(), current.c_str());
}

} // namespace atlas
