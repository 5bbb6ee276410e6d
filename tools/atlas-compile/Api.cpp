//===- Api.cpp - atlas-compile, as a function of the library --------------===//

#include "atlas/compiler.h"

#include "lib/Compiler/Compile.h"
#include "lib/Support/Utf8.h"
#include "runtime/support/File.h"
#include "tools/atlas-compile/ComparisonReport.h"
#include "tools/atlas-compile/Options.h"
#include "tools/atlas-compile/ProgressPrinter.h"
#include "tools/atlas-compile/Summary.h"

#include <absl/time/clock.h>
#include <cstring>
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

/// Prints warnings, remarks and progress as they come.
static absl::StatusOr<CompileResult> compileAloud(const Options &options) {
  CompileRequest request = options.request;
  request.onDiagnostic = [](llvm::StringRef text) {
    llvm::errs() << text << '\n';
  };
  if (options.quiet)
    return compile(request);
  ProgressPrinter printer;
  request.onProgress = [&](const llvm::Twine &step) {
    printer.report(step.str());
  };
  return compile(request);
}

static std::string indented(llvm::json::Object object) {
  return llvm::formatv("{0:2}\n", llvm::json::Value(std::move(object)));
}

/// Returns whether all went well.
static bool compileAndReport(const Options &options) {
  const CompileRequest &request = options.request;
  absl::Time start = absl::Now();
  absl::StatusOr<CompileResult> result = compileAloud(options);
  if (!result.ok()) {
    llvm::errs() << result.status().message() << '\n';
    if (options.json)
      llvm::outs() << indented(describeFailure(result.status()));
    return false;
  }
  if (const std::optional<Comparison> &comparison = result->comparison) {
    (options.json ? printComparisonAsJson : printComparison)(llvm::outs(),
                                                             *comparison);
    return comparison->agrees();
  }
  if (options.listing) {
    absl::Status status =
        writeListing(*options.listing, *result, request.output);
    if (!status.ok())
      llvm::errs() << request.model << ": error: " << status.message() << '\n';
    return status.ok();
  }
  Summary summary{request, *result, absl::Now() - start};
  if (options.json)
    llvm::outs() << indented(summary.toJson());
  else if (!options.quiet)
    summary.print(llvm::outs());
  return true;
}

static int runCommandLine(std::span<const char *const> words) {
  absl::StatusOr<Options> options = Options::parse(words);
  if (!options.ok()) {
    llvm::errs() << "atlas-compile: error: " << options.status().message()
                 << "\n  note: atlas-compile --help lists the flags\n";
    return 2;
  }
  std::set_new_handler(exitOutOfMemory);
  // LLVM takes one handler, and a process may call the tool again.
  llvm::remove_bad_alloc_error_handler();
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { exitOutOfMemory(); });
  if (options->help)
    llvm::outs() << Options::helpText();
  else if (options->version)
    llvm::outs() << "atlas-compile " ATLAS_VERSION "\n";
  else if (options->operators)
    llvm::outs() << llvm::join(supportedOperators(), "\n") << '\n';
  else if (!compileAndReport(*options))
    return 1;
  return 0;
}

int atlas_compile_main(int argc, char **argv) {
  rt::exitOnInterrupt("atlas-compile");
  int status = runCommandLine({argv + 1, argv + argc});
  if (!finish(llvm::outs())) {
    llvm::errs()
        << "atlas-compile: error: cannot write to the standard output\n";
    status = 1;
  }
  finish(llvm::errs());
  return status;
}

int atlas_compile(int count, const char *const *flags, char **report) {
  auto answer = [&](int status, llvm::json::Object object) {
    *report = strdup(indented(std::move(object)).c_str());
    return status;
  };
  absl::StatusOr<Options> options = Options::parse({flags, flags + count});
  if (options.ok() &&
      (options->help || options->version || options->operators ||
       options->listing || options->request.goal == Goal::Comparison))
    options = absl::InvalidArgumentError(
        "atlas_compile only checks models and writes artifacts; for the rest, "
        "call atlas_compile_main");
  if (!options.ok())
    return answer(2, describeFailure(options.status()));

  llvm::json::Array warnings;
  options->request.onDiagnostic = [&](llvm::StringRef text) {
    warnings.push_back(asUtf8(text));
  };
  absl::Time start = absl::Now();
  absl::StatusOr<CompileResult> result = compile(options->request);
  llvm::json::Object object =
      result.ok()
          ? Summary{options->request, *result, absl::Now() - start}.toJson()
          : describeFailure(result.status());
  object["warnings"] = std::move(warnings);
  return answer(result.ok() ? 0 : 1, std::move(object));
}
