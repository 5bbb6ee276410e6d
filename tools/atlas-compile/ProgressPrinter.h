//===- ProgressPrinter.h - Says what a long compile is doing --------------===//

#ifndef ATLAS_TOOLS_COMPILE_PROGRESSPRINTER_H
#define ATLAS_TOOLS_COMPILE_PROGRESSPRINTER_H

#include <absl/synchronization/notification.h>
#include <mutex>
#include <string>
#include <thread>

namespace atlas {

/// Prints the current step to stderr every few seconds for as long as it lives,
/// so a quick compile prints nothing. Any thread may report.
class ProgressPrinter {
public:
  ProgressPrinter() = default;
  ~ProgressPrinter() { finished.Notify(); }

  void report(std::string step);

private:
  void printUntilFinished();

  std::mutex mutex;
  std::string current;
  absl::Notification finished;
  std::jthread printer{[this] { printUntilFinished(); }};
};

} // namespace atlas

#endif // ATLAS_TOOLS_COMPILE_PROGRESSPRINTER_H
