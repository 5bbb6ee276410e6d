//===- Api.cpp - The functions of builder.h -------------------------------===//

#include "lib/Builder/Builder.h"
#include "lib/Frontend/Text.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "runtime/support/File.h"

using namespace atlas;
using namespace atlas::builder;

int atlas_size_simplify(const char *text, atlas_size *size) {
  return guarded([&] {
    static thread_local std::string exact, label;
    Expr value = parseSize(text);
    exact = value.str(/*withBounds=*/true);
    label = value.str();
    *size = {exact.c_str(), label.c_str(), value.lowerBound(),
             value.upperBound()};
  });
}

int atlas_graph_create(atlas_graph **graph) {
  return guarded([&] { *graph = new atlas_graph; });
}

void atlas_graph_free(atlas_graph *graph) { delete graph; }

void atlas_graph_set_site(atlas_graph *graph, const char *site) {
  graph->site = site;
}

int atlas_graph_apply(atlas_graph *graph, const atlas_call *call,
                      atlas_results *results) {
  return guarded([&] {
    static thread_local llvm::SmallVector<atlas_value> numbers;
    numbers =
        llvm::map_to_vector(graph->apply(Call(*call)), [&](const Value &value) {
          return graph->number(value);
        });
    *results = {numbers.data(), numbers.size(), nullptr, 0};
  });
}

int atlas_graph_add_constant(atlas_graph *graph, const char *name,
                             const char *type, const int64_t *shape,
                             size_t rank, const void *data, size_t bytes,
                             atlas_value *value) {
  return guarded([&] {
    Value constant = graph->weights.constant(
        importer::parseNumpyType(graph->graph.builder, type), {shape, rank},
        {static_cast<const char *>(data), bytes}, name);
    if (*name)
      graph->weights.add(name, constant);
    *value = graph->number(constant);
  });
}

int atlas_graph_describe(atlas_graph *graph, atlas_value value,
                         atlas_value_info *info) {
  return guarded([&] {
    static thread_local llvm::SmallVector<std::string> texts;
    static thread_local llvm::SmallVector<const char *> pointers;
    Value tensor = graph->lookUp(value);
    texts = llvm::map_to_vector(tensor.shape(), [](const Expr &extent) {
      return extent.str(/*withBounds=*/true);
    });
    pointers = llvm::map_to_vector(texts, std::mem_fn(&std::string::c_str));
    *info = {importer::numpyName(tensor.element()), pointers.size(),
             pointers.data()};
  });
}

static void print(mlir::ModuleOp module, atlas_graph_format format,
                  llvm::raw_ostream &os) {
  mlir::OpPrintingFlags flags;
  if (format == ATLAS_GRAPH_LISTING)
    module->print(os, flags.elideLargeResourceString(0));
  else if (format == ATLAS_GRAPH_TEXT)
    module->print(os, flags.enableDebugInfo());
  else
    require(succeeded(mlir::writeBytecodeToFile(module, os)),
            "cannot write the graph");
}

namespace {
class CallbackStream final : public llvm::raw_ostream {
public:
  explicit CallbackStream(std::function<void(const char *, size_t)> callback)
      : callback(std::move(callback)) {}
  ~CallbackStream() override { flush(); }

private:
  void write_impl(const char *data, size_t bytes) override {
    callback(data, bytes);
    position += bytes;
  }
  uint64_t current_pos() const override { return position; }

  std::function<void(const char *, size_t)> callback;
  uint64_t position = 0;
};
} // namespace

int atlas_graph_write(atlas_graph *graph, atlas_graph_format format,
                      void (*write)(void *, const char *, size_t), void *user) {
  return guarded([&] {
    CallbackStream os(std::bind_front(write, user));
    print(*graph->finish(), format, os);
  });
}

int atlas_graph_save(atlas_graph *graph, const char *path) {
  return guarded([&] {
    bool isText = llvm::StringRef(path).ends_with(".mlir");
    require(isText || llvm::StringRef(path).ends_with(".mlirbc"),
            "'{0}' must end in .mlir or .mlirbc", path);
    std::string bytes;
    llvm::raw_string_ostream os(bytes);
    print(*graph->finish(), isText ? ATLAS_GRAPH_TEXT : ATLAS_GRAPH_BYTECODE,
          os);
    rt::Bytes whole = std::as_bytes(std::span(bytes));
    rt::Status status =
        rt::checkReplacesNone(path, llvm::to_vector(graph->files.filesRead()));
    if (status.ok())
      status = rt::writeFileAtomically(path, {&whole, 1});
    require(status.ok(), "{0}", status.ok() ? "" : status.message());
  });
}
