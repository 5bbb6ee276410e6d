//===- SharedWeights.cpp - Stores each weight in one layout ---------------===//
//
// The constants and their origins form a graph, in which equal contents are one
// node. A node is stored unless it comes from one that more constants share:
//
//   the model's [K, N] --> [N, K], for the GPU --> panels, for the CPU
//   2 users: left out      2 users: stored         1 user: made on loading
//
//===----------------------------------------------------------------------===//

#include "lib/Artifact/SharedWeights.h"

#include "lib/Analysis/Origins.h"
#include "runtime/format/Rearrangement.h"
#include "llvm/ADT/SetVector.h"

#include <unordered_map>

using namespace mlir;

namespace atlas {
namespace {

struct Node {
  ArrayRef<char> bytes;
  const Rearrangement *origin = nullptr;
  /// The node that each of the origin's copies reads.
  SmallVector<size_t> sources;
  /// How many of the artifact's distinct constants are this, or come from it.
  int64_t users = 0;
  /// Its index among the artifact's constants, once it is one.
  std::optional<uint32_t> constant;
};

class OriginGraph {
public:
  explicit OriginGraph(const Origins &origins) : origins(origins) {}

  /// Adds the sources first, so they have lower numbers.
  size_t add(ArrayRef<char> bytes);
  /// A node, and all that it comes from.
  SetVector<size_t> lineage(size_t number) const;

  std::vector<Node> nodes;

private:
  const Origins &origins;
  DenseMap<std::pair<const char *, size_t>, size_t> byAddress;
  std::unordered_map<std::string_view, size_t> byContents;
};

} // namespace

size_t OriginGraph::add(ArrayRef<char> bytes) {
  std::pair address(bytes.data(), bytes.size());
  if (auto found = byAddress.find(address); found != byAddress.end())
    return found->second;
  Node node{bytes, origins.find(bytes)};
  if (node.origin)
    for (const Rearrangement::Copy &copy : node.origin->copies)
      node.sources.push_back(add(copy.source));
  auto [entry, isNew] = byContents.try_emplace(
      std::string_view(bytes.data(), bytes.size()), nodes.size());
  if (isNew)
    nodes.push_back(std::move(node));
  return byAddress[address] = entry->second;
}

SetVector<size_t> OriginGraph::lineage(size_t number) const {
  SetVector<size_t> found;
  found.insert(number);
  for (size_t next = 0; next < found.size(); ++next)
    found.insert_range(nodes[found[next]].sources);
  return found;
}

static rt::Bytes asBytes(ArrayRef<char> bytes) {
  return std::as_bytes(std::span(bytes.data(), bytes.size()));
}

/// Leaves out the numbers of the constants.
static fb::RearrangementT convert(const Rearrangement &from) {
  fb::RearrangementT to;
  to.element_bytes = from.elementBytes;
  to.conversion = static_cast<fb::Conversion>(from.conversion);
  to.exponent_shift = from.exponentShift;
  for (const Rearrangement::Copy &copy : from.copies) {
    auto &entry = *to.copies.emplace_back(std::make_unique<fb::StridedCopyT>());
    entry.source_offset = copy.sourceOffset;
    entry.destination_offset = copy.destinationOffset;
    entry.extents = copy.extents;
    entry.source_strides = copy.sourceStrides;
    entry.destination_strides = copy.destinationStrides;
  }
  return to;
}

/// Copying does not always give what folding did, which may quieten a NaN.
static bool reproduces(const fb::RearrangementT &made, const Node &node) {
  std::vector<std::byte> bytes(node.bytes.size());
  for (auto [copy, origin] : llvm::zip_equal(made.copies, node.origin->copies))
    rt::performCopy(made, *copy, asBytes(origin.source).data(), bytes.data());
  return rt::asText(bytes) == rt::asText(asBytes(node.bytes));
}

void shareWeights(MLIRContext &context, fb::ModuleT &module,
                  std::vector<rt::ConstantData> &constants) {
  OriginGraph graph(*context.getLoadedDialect<AtlasDialect>()
                         ->getRegisteredInterface<Origins>());
  for (auto [index, constant] : llvm::enumerate(constants)) {
    std::string_view text = rt::asText(constant.bytes);
    size_t number = graph.add({text.data(), text.size()});
    if (!std::exchange(graph.nodes[number].constant, index))
      for (size_t ancestor : graph.lineage(number))
        ++graph.nodes[ancestor].users;
  }

  for (size_t number : llvm::reverse(llvm::seq(graph.nodes.size()))) {
    const Node &node = graph.nodes[number];
    auto isMoreShared = [&](size_t ancestor) {
      return graph.nodes[ancestor].users > node.users;
    };
    if (!node.constant || llvm::none_of(graph.lineage(number), isMoreShared))
      continue;
    auto made = std::make_unique<fb::RearrangementT>(convert(*node.origin));
    if (!reproduces(*made, node))
      continue;
    made->constant = *node.constant;
    for (auto [copy, from] : llvm::zip_equal(made->copies, node.sources)) {
      Node &source = graph.nodes[from];
      if (!source.constant) {
        source.constant = constants.size();
        constants.push_back({constants[made->constant].name + ".source",
                             asBytes(source.bytes)});
      }
      copy->source = *source.constant;
    }
    module.rearrangements.push_back(std::move(made));
  }
  std::ranges::reverse(module.rearrangements);
}

} // namespace atlas
