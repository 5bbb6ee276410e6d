//===- GraphApi.cpp - Compiles a graph of the builder's -------------------===//

#include "lib/Builder/Builder.h"
#include "lib/Compiler/Compile.h"
#include "runtime/support/File.h"
#include "llvm/Support/Path.h"

using namespace atlas;
using builder::refuse;
using builder::require;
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

    llvm::SmallVector<StringRef> words(flags, flags + flagCount);
    words.append({"--quiet", "-o", path, model});
    llvm::Expected<Options> options = parseOptions(words);
    if (!options)
      refuse("{0}", llvm::toString(options.takeError()));
    if (options->name == llvm::sys::path::stem(model))
      options->name = llvm::sys::path::stem(path);
    std::string log;
    llvm::raw_string_ostream errors(log);
    bool compiled = succeeded(compile(*options, llvm::nulls(), errors));
    StringRef message = log;
    message.consume_front(model + ": error: ");
    require(compiled, "{0}", message.rtrim());
    llvm::errs() << log;
  });
}
