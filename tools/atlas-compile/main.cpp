#include "atlas/compiler.h"

#include <csignal>

int main(int argc, char **argv) {
  // A closed pipe or a file over its size limit is an error, not a signal.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return atlas_compile_main(argc, argv);
}
