//===- GraphApi.cpp - Compiles a graph of the builder's -------------------===//

#include "../Builder/Call.h"
#include "Compile.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace atlas;
using builder::refuse;
using builder::require;
using llvm::StringRef;

int atlas_graph_compile(atlas_graph *graph, const char *path,
                        const char *const *flags, size_t flagCount) {
  return builder::guarded([&] {
    llvm::SmallString<128> folder;
    if (auto error = llvm::sys::fs::createUniqueDirectory("atlas", folder))
      refuse("cannot make a temporary folder: {0}", error.message());
    auto cleanUp = llvm::make_scope_exit(
        [&] { (void)llvm::sys::fs::remove_directories(folder); });
    // The artifact takes its model's name from the file's.
    std::string model =
        (folder + "/" + llvm::sys::path::stem(path) + ".mlirbc").str();
    if (atlas_graph_save(graph, model.c_str()))
      refuse("{0}", atlas_builder_error());

    llvm::SmallVector<StringRef> words(flags, flags + flagCount);
    words.append({"--quiet", "-o", path, model});
    llvm::Expected<Options> options = parseOptions(words);
    if (!options)
      refuse("{0}", llvm::toString(options.takeError()));
    std::string log;
    llvm::raw_string_ostream errors(log);
    bool compiled = succeeded(compile(*options, llvm::nulls(), errors));
    StringRef message = log;
    message.consume_front(model + ": error: ");
    require(compiled, "{0}", message.rtrim());
    llvm::errs() << log;
  });
}
