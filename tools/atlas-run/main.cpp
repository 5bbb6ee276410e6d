//===- main.cpp - atlas-run -----------------------------------------------===//

#include "Run.h"
#include "runtime/arrays/Failure.h"

#include "runtime/support/File.h"
#include "tools/common/Flags.h"

#include <csignal>
#include <cstdio>
#include <unistd.h>

using namespace atlas::run;

static void reportFault(int) {
  std::string_view message =
      "atlas-run: error: crashed, which is a bug in ATLAS; a model compiled "
      "with --checked may say more\n";
  [[maybe_unused]] auto written =
      write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

/// Turns signals into exit statuses.
static void handleSignals() {
  atlas::rt::exitOnInterrupt("atlas-run");
  // The write that would have raised these fails instead.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT}) {
    // A sanitizer's handler says more than this one.
    struct sigaction current{};
    if (sigaction(signal, nullptr, &current) == 0 &&
        current.sa_handler == SIG_DFL)
      std::signal(signal, reportFault);
  }
}

int main(int argc, char **argv) {
  handleSignals();
  try {
    std::string text = execute(Options::parse({argv + 1, argv + argc}));
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
      fail("cannot write to standard output: ", atlas::rt::lastSystemError());
    return 0;
  } catch (const atlas::flags::UsageError &error) {
    std::fprintf(stderr, "atlas-run: error: %s\n  note: see atlas-run --help\n",
                 error.what());
    return 2;
  } catch (const std::bad_alloc &) {
    std::fputs("atlas-run: error: out of memory\n", stderr);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "atlas-run: error: %s\n", error.what());
  }
  return 1;
}
