//===- GraphApi.cpp - Compiles a graph of the builder's -------------------===//

#include "lib/Builder/Builder.h"
#include "lib/Compiler/Compile.h"
#include "runtime/support/File.h"
#include "tools/atlas-compile/Options.h"
#include "llvm/Support/Path.h"

using namespace atlas;
using builder::refuse;
using llvm::StringRef;

/// The graph's bytecode, in a file that the compiler can read.
static rt::Descriptor saveInMemory(atlas_graph *graph) {
  std::string bytes;
  auto append = [](void *to, const char *data, size_t size) {
    static_cast<std::string *>(to)->append(data, size);
  };
  if (atlas_graph_write(graph, ATLAS_GRAPH_BYTECODE, append, &bytes))
    refuse("{0}", atlas_builder_error());
  rt::Result<rt::Descriptor> file =
      rt::Descriptor::inMemory(rt::asBytes(bytes));
  if (!file.ok())
    refuse("{0}", file.status().message());
  return std::move(*file);
}

int atlas_graph_compile(atlas_graph *graph, const char *path,
                        const char *const *flags, size_t flagCount) {
  return builder::guarded([&] {
    if (rt::Status status = rt::checkReplacesNone(
            path, llvm::to_vector(graph->files.filesRead()));
        !status.ok())
      refuse("{0}", status.message());
    rt::Descriptor file = saveInMemory(graph);
    std::string model = file.path();

    std::string output = std::string("-o=") + path;
    std::vector<const char *> words(flags, flags + flagCount);
    words.insert(words.end(), {output.c_str(), model.c_str()});
    absl::StatusOr<Options> options = Options::parse(words);
    if (!options.ok())
      refuse("{0}", options.status().message());
    CompileRequest &request = options->request;
    if (request.name == llvm::sys::path::stem(model))
      request.name = llvm::sys::path::stem(path);
    request.onDiagnostic = [](StringRef text) { llvm::errs() << text << '\n'; };

    absl::StatusOr<CompileResult> result = compile(request);
    if (!result.ok()) {
      // The file in memory has no name that the caller would know.
      StringRef message = result.status().message();
      message.consume_front(model + ": error: ");
      refuse("{0}", message);
    }
    // A listing takes the artifact's place, as with atlas-compile's -o.
    if (options->listing)
      if (absl::Status status = writeListing(*options->listing, *result, path);
          !status.ok())
        refuse("{0}", status.message());
  });
}
