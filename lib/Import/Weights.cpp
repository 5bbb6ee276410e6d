//===- Weights.cpp - Bringing a model's weights into one form -------------===//

#include "lib/Import/Weights.h"

#include "lib/Import/TensorReader.h"
#include "llvm/ADT/StringSet.h"

#include <onnx/onnx_pb.h>

#include <cstring>

using llvm::StringRef;
using onnx::TensorProto;

namespace atlas::importer {

/// The sparse weights of a small file could fill any memory.
constexpr int64_t maxDenseBytes = int64_t{1} << 31;

/// The row-major offset of each value. The indices are either those, or a row
/// of coordinates for each value.
static std::vector<int64_t> offsetsOf(const onnx::SparseTensorProto &sparse,
                                      size_t count, int64_t elements) {
  int type = sparse.indices().data_type();
  require(llvm::is_contained({TensorProto::INT8, TensorProto::INT16,
                              TensorProto::INT32, TensorProto::INT64},
                             type),
          "its indices must be signed integers");
  size_t width = storedWidth(type);
  std::vector<char> bytes = inlineBytes(sparse.indices());
  std::vector<int64_t> extents(sparse.dims().begin(), sparse.dims().end());
  if (sparse.indices().dims_size() == 1)
    extents = {elements};
  require(bytes.size() == count * extents.size() * width,
          "it needs an index for each of its {0} values", count);

  std::vector<int64_t> offsets(count);
  const char *next = bytes.data();
  for (int64_t &offset : offsets)
    for (int64_t extent : extents) {
      uint64_t bits = 0;
      std::memcpy(&bits, std::exchange(next, next + width), width);
      int64_t index = llvm::SignExtend64(bits, 8 * width);
      require(index >= 0 && index < extent,
              "it has the index {0}, for an extent of {1}", index, extent);
      offset = offset * extent + index;
    }
  return offsets;
}

/// Takes the result's bytes from `budget`.
static TensorProto densify(const onnx::SparseTensorProto &sparse,
                           int64_t &budget) {
  const TensorProto &values = sparse.values();
  Shape shape = llvm::to_vector_of<Expr, 4>(sparse.dims());
  checkShape(shape);
  int64_t elements = product(shape).constantTerm();
  size_t width = storedWidth(values.data_type());
  budget -= elements * static_cast<int64_t>(width);
  require(budget >= 0, "made dense, the sparse weights take over 2 GB");

  std::vector<char> bytes = inlineBytes(values);
  size_t count = bytes.size() / width;
  require(values.dims_size() == 1 && std::cmp_equal(values.dims(0), count),
          "its values must be a vector that lies in the model's own file");
  TensorProto dense;
  dense.set_name(values.name());
  dense.set_data_type(values.data_type());
  *dense.mutable_dims() = sparse.dims();
  std::string &data = *dense.mutable_raw_data();
  data.resize(elements * width);
  if (count > 0)
    for (auto [i, offset] : llvm::enumerate(offsetsOf(sparse, count, elements)))
      std::memcpy(&data[offset * width], &bytes[i * width], width);
  return dense;
}

static bool isConstant(const onnx::NodeProto &node) {
  return node.op_type() == "Constant" && node.domain().empty() &&
         node.output_size() == 1;
}

/// Visits the entries from the last to the first.
template <typename Entry, typename Predicate>
static void keepIf(google::protobuf::RepeatedPtrField<Entry> &entries,
                   Predicate keeps) {
  int first = entries.size();
  for (int index = entries.size(); index-- > 0;)
    if (keeps(entries[index]))
      entries.SwapElements(index, --first);
  entries.DeleteSubrange(0, first);
}

/// Adds the names that `graph` reads to `read`.
static void normalize(onnx::GraphProto &graph, llvm::StringSet<> &read,
                      int64_t &budget) {
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    read.insert_range(node.input());
    for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
      if (attribute.has_g())
        normalize(*attribute.mutable_g(), read, budget);
      if (!isConstant(node) || attribute.name() != "sparse_value")
        continue;
      *attribute.mutable_t() = about("weight", node.output(0), [&] {
        return densify(attribute.sparse_tensor(), budget);
      });
      attribute.set_name("value");
      attribute.set_type(onnx::AttributeProto::TENSOR);
    }
  }
  for (const auto *values : {&graph.input(), &graph.output()})
    for (const onnx::ValueInfoProto &value : *values)
      read.insert(value.name());

  for (const onnx::SparseTensorProto &sparse : graph.sparse_initializer())
    if (StringRef name = sparse.values().name(); read.contains(name))
      *graph.add_initializer() =
          about("weight", name, [&] { return densify(sparse, budget); });
  graph.clear_sparse_initializer();

  llvm::StringSet<> defined;
  keepIf(*graph.mutable_node(), [&](const onnx::NodeProto &node) {
    return !isConstant(node) || defined.insert(node.output(0)).second;
  });
  keepIf(*graph.mutable_input(), [&](const onnx::ValueInfoProto &input) {
    return !defined.contains(input.name());
  });
  keepIf(*graph.mutable_initializer(), [&](const TensorProto &weight) {
    return read.contains(weight.name()) && defined.insert(weight.name()).second;
  });
}

void normalizeWeights(onnx::ModelProto &model) {
  llvm::StringSet<> read;
  int64_t budget = maxDenseBytes;
  normalize(*model.mutable_graph(), read, budget);
}

} // namespace atlas::importer
