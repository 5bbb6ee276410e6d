//===- OnnxFuzzer.cpp - Feeds the ONNX importer ---------------------------===//
//
// Whatever the importer accepts must verify. Most changes to the bytes would
// only spoil their encoding, so most mutations change the parsed model instead.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Onnx.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "onnx/onnx_pb.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <random>
#include <unistd.h>

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's spellings
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

namespace {

/// Replaces one number in a model, or one name by another of the same role.
class Mutator {
public:
  Mutator(onnx::ModelProto &model, unsigned seed) : random(seed) {
    collect(*model.mutable_graph());
    for (onnx::OperatorSetIdProto &opset : *model.mutable_opset_import())
      changes.emplace_back(
          [&] { opset.set_version(6 + static_cast<int64_t>(below(22))); });
  }
  void mutate() {
    if (!changes.empty())
      changes[below(changes.size())]();
  }

private:
  size_t below(size_t limit) { return random() % limit; }

  int64_t integer() {
    constexpr int64_t most = std::numeric_limits<int64_t>::max();
    constexpr auto edges =
        std::to_array<int64_t>({most, ~most, 1L << 31, 1L << 32, 1L << 47,
                                1L << 24, 1L << 62, -(1L << 31), 4097});
    return below(4) == 0 ? edges[below(edges.size())]
                         : static_cast<int64_t>(below(12)) - 3;
  }

  void collect(google::protobuf::RepeatedField<int64_t> &list) {
    changes.emplace_back([&] {
      below(2) || list.empty() ? list.Add(integer()) : list.RemoveLast();
    });
    for (int64_t &entry : list)
      changes.emplace_back([&] { entry = integer(); });
  }

  void collect(onnx::TensorProto &tensor) {
    collect(*tensor.mutable_int64_data());
    if (tensor.data_type() == onnx::TensorProto::INT64 &&
        tensor.raw_data().size() >= sizeof(int64_t))
      changes.emplace_back([&] {
        int64_t value = integer();
        std::string &bytes = *tensor.mutable_raw_data();
        std::memcpy(&bytes[below(bytes.size() / sizeof value) * sizeof value],
                    &value, sizeof value);
      });
  }

  void collect(onnx::NodeProto &node) {
    names.insert(names.end(), node.input().begin(), node.input().end());
    for (std::string &input : *node.mutable_input())
      changes.emplace_back([&] { input = names[below(names.size())]; });
    for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
      if (attribute.has_i())
        changes.emplace_back([&] { attribute.set_i(integer()); });
      if (attribute.has_f())
        changes.emplace_back([&] {
          attribute.set_f(static_cast<float>(integer()) /
                          static_cast<float>(below(3)));
        });
      if (attribute.ints_size())
        collect(*attribute.mutable_ints());
      if (attribute.has_t())
        collect(*attribute.mutable_t());
      if (attribute.has_g())
        collect(*attribute.mutable_g());
    }
  }

  void collect(onnx::GraphProto &graph) {
    for (onnx::NodeProto &node : *graph.mutable_node())
      collect(node);
    for (onnx::TensorProto &weight : *graph.mutable_initializer())
      collect(weight);
    for (onnx::ValueInfoProto &input : *graph.mutable_input()) {
      auto &type = *input.mutable_type()->mutable_tensor_type();
      auto &extents = *type.mutable_shape()->mutable_dim();
      changes.emplace_back(
          [&] { type.set_elem_type(static_cast<int>(below(17))); });
      changes.emplace_back([&] {
        below(2) || extents.empty() ? extents.Add()->set_dim_value(1)
                                    : extents.RemoveLast();
      });
      for (auto &extent : extents)
        changes.emplace_back([&] {
          below(4) ? extent.set_dim_value(integer())
                   : extent.set_dim_param("n");
        });
    }
  }

  std::minstd_rand random;
  std::vector<std::function<void()>> changes;
  std::vector<std::string> names{""};
};

/// The model's own folder, which has a file for its external data.
class Folder {
public:
  Folder() {
    std::filesystem::create_directory(path);
    (void)write("weights.bin", std::string(64, 'w'));
  }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string write(const char *name, std::string_view bytes) const {
    std::filesystem::remove(path / name);
    if (!(std::ofstream(path / name) << bytes << std::flush))
      std::abort();
    return path / name;
  }

private:
  std::filesystem::path path = "model-" + std::to_string(getpid());
};

} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t capacity, unsigned seed) {
  onnx::ModelProto model;
  if (seed % 4 != 0 && model.ParseFromArray(data, static_cast<int>(size))) {
    Mutator(model, seed).mutate();
    if (model.SerializeToArray(data, static_cast<int>(capacity)))
      return model.ByteSizeLong();
  }
  return LLVMFuzzerMutate(data, size, capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const Folder folder;
  std::string path =
      folder.write("model.onnx", {reinterpret_cast<const char *>(data), size});

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  mlir::OwningOpRef<mlir::ModuleOp> module;
  {
    mlir::ScopedDiagnosticHandler quiet(&context, [](mlir::Diagnostic &) {});
    atlas::ImportOptions options;
    options.seed = 0;
    module = atlas::importOnnx(context, path, options);
  }
  if (module && failed(mlir::verify(*module)))
    std::abort();
  return 0;
}
// NOLINTEND(readability-identifier-naming)
