//===- Api.cpp - The entry points of libatlas_compiler --------------------===//

#include "atlas/compiler.h"

#include "lib/Compiler/Compile.h"
#include "lib/Compiler/Opt.h"
#include "runtime/support/File.h"

#include <new>
#include <unistd.h>

using namespace atlas;

/// MLIR is not safe to unwind, so a failed allocation ends the process here.
[[noreturn]] static void exitOutOfMemory() {
  llvm::errs() << "atlas-compile: error: out of memory\n";
  _exit(1);
}

/// A stream that has failed would end the process when it is destroyed.
static bool finish(llvm::raw_fd_ostream &stream) {
  stream.flush();
  bool written = !stream.has_error();
  stream.clear_error();
  return written;
}

static int runCompiler(llvm::ArrayRef<llvm::StringRef> words) {
  llvm::Expected<Options> options = parseOptions(words);
  if (!options) {
    llvm::errs() << "atlas-compile: error: "
                 << llvm::toString(options.takeError())
                 << "\n  note: atlas-compile --help lists the flags\n";
    return 2;
  }
  std::set_new_handler(exitOutOfMemory);
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { exitOutOfMemory(); });
  if (options->help)
    printHelp(llvm::outs());
  else if (options->version)
    llvm::outs() << "atlas-compile " ATLAS_VERSION "\n";
  else if (failed(compile(*options, llvm::outs(), llvm::errs())))
    return 1;
  return 0;
}

int atlas_compile_main(int argc, char **argv) {
  rt::exitOnInterrupt("atlas-compile");
  int status =
      runCompiler(llvm::SmallVector<llvm::StringRef>(argv + 1, argv + argc));
  if (!finish(llvm::outs())) {
    llvm::errs()
        << "atlas-compile: error: cannot write to the standard output\n";
    status = 1;
  }
  finish(llvm::errs());
  return status;
}

int atlas_opt_main(int argc, char **argv) { return runOpt(argc, argv); }
