//===- ProgressPrinter.cpp - Says what a long compile is doing ------------===//

#include "tools/atlas-compile/ProgressPrinter.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

namespace atlas {

void ProgressPrinter::report(std::string step) {
  std::scoped_lock lock(mutex);
  current = std::move(step);
}

void ProgressPrinter::printUntilFinished() {
  constexpr absl::Duration period = absl::Seconds(3);
  absl::Time start = absl::Now();
  while (!finished.WaitForNotificationWithTimeout(period)) {
    std::scoped_lock lock(mutex);
    absl::FPrintF(stderr, "[%3.0f s] %s\n",
                  absl::ToDoubleSeconds(absl::Now() - start), current);
  }
}

} // namespace atlas
