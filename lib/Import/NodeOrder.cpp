//===- NodeOrder.cpp - Sorting a model's nodes topologically --------------===//

#include "lib/Import/NodeOrder.h"

#include "lib/Frontend/Refusal.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

#include <onnx/onnx_pb.h>

using llvm::ArrayRef;
using llvm::StringRef;
using onnx::NodeProto;

namespace atlas::importer {
namespace {
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;
using Names = llvm::SetVector<StringRef>;

/// A value that a node reads, and the position of the node that computes it.
struct Dependency {
  StringRef value;
  int producer;
};
using Dependencies = llvm::SmallVector<Dependency, 2>;

/// A node on the path of the depth-first search.
struct Visit {
  /// What the node before it on the path needs from it.
  Dependency reason;
  ArrayRef<Dependency> pending;
};
} // namespace

/// The last node of `path` needs `closing`, whose `producer` is on the path
/// too.
[[noreturn]] static void refuseCycle(ArrayRef<Visit> path,
                                     const Dependency &closing,
                                     const NodeProto &producer) {
  constexpr size_t maxListed = 8;
  path = path.drop_until([&](const Visit &visit) {
               return visit.reason.producer == closing.producer;
             })
             .drop_front();
  Refusal refusal{llvm::formatv(
      "node '{0}' is on a cycle: the value '{1}' is computed from itself",
      producer.name().empty() ? producer.output(0) : producer.name(),
      closing.value)};
  StringRef reader = closing.value;
  for (const Visit &visit : path.take_front(maxListed))
    refusal.notes.push_back(llvm::formatv(
        "'{0}' is computed from '{1}'",
        std::exchange(reader, visit.reason.value), visit.reason.value));
  if (!path.empty())
    refusal.notes.push_back(llvm::formatv(
        "'{0}' is computed from '{1}'{2}", reader, closing.value,
        path.size() > maxListed
            ? llvm::formatv(", through {0} more", path.size() - maxListed).str()
            : ""));
  throw refusal;
}

/// The nodes' positions, each after those that it depends on. The search keeps
/// its path on the heap, since a chain may be as long as the model.
static std::vector<int> postOrder(const Nodes &nodes,
                                  ArrayRef<Dependencies> dependencies) {
  enum class Mark : uint8_t { Unseen, OnPath, Placed };
  std::vector<Mark> marks(dependencies.size(), Mark::Unseen);
  std::vector<Visit> path;
  auto visit = [&](const Dependency &reason) {
    Mark &mark = marks[reason.producer];
    if (mark == Mark::OnPath)
      refuseCycle(path, reason, nodes[reason.producer]);
    if (mark == Mark::Unseen) {
      mark = Mark::OnPath;
      path.push_back({reason, dependencies[reason.producer]});
    }
  };

  std::vector<int> order;
  for (int root = 0; root < std::ssize(dependencies); ++root) {
    visit({"", root});
    while (!path.empty()) {
      if (!path.back().pending.empty()) {
        visit(path.back().pending.consume_front());
        continue;
      }
      order.push_back(path.back().reason.producer);
      marks[order.back()] = Mark::Placed;
      path.pop_back();
    }
  }
  return order;
}

static Names sortGraph(onnx::GraphProto &graph);

/// Sorts a body whose inputs and weights are `given`. Returns the names that it
/// takes from outside, which are what its own node depends on.
static Names sortBody(Nodes &nodes, const llvm::DenseSet<StringRef> &given,
                      ArrayRef<StringRef> outputs) {
  llvm::DenseMap<StringRef, int> producers;
  for (int position = 0; position < nodes.size(); ++position)
    for (const std::string &name : nodes[position].output())
      producers.try_emplace(name, position);

  Names captured;
  auto read = [&](StringRef name, Dependencies &reader) {
    if (name.empty() || given.contains(name))
      return;
    if (auto found = producers.find(name); found != producers.end())
      reader.push_back({name, found->second});
    else
      captured.insert(name);
  };
  std::vector<Dependencies> dependencies(nodes.size());
  for (auto [node, needs] : llvm::zip_equal(nodes, dependencies)) {
    for (const std::string &name : node.input())
      read(name, needs);
    // Protobuf limits the depth of this recursion.
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        for (StringRef name : sortGraph(*attribute.mutable_g()))
          read(name, needs);
  }
  for (Dependencies ofOutputs; StringRef name : outputs)
    read(name, ofOutputs);

  // Only pointers move, so the names stay valid.
  std::vector<NodeProto *> unsorted(nodes.pointer_begin(), nodes.pointer_end());
  llvm::transform(postOrder(nodes, dependencies), nodes.pointer_begin(),
                  [&](int position) { return unsorted[position]; });
  return captured;
}

static Names sortGraph(onnx::GraphProto &graph) {
  llvm::DenseSet<StringRef> given;
  for (const onnx::ValueInfoProto &input : graph.input())
    given.insert(input.name());
  for (const onnx::TensorProto &weight : graph.initializer())
    given.insert(weight.name());
  llvm::SmallVector<StringRef> outputs;
  for (const onnx::ValueInfoProto &output : graph.output())
    outputs.push_back(output.name());
  return sortBody(*graph.mutable_node(), given, outputs);
}

void sortNodes(onnx::ModelProto &model) {
  sortGraph(*model.mutable_graph());
  for (onnx::FunctionProto &function : *model.mutable_functions())
    about("function", function.name(), [&] {
      llvm::DenseSet<StringRef> given;
      for (const std::string &input : function.input())
        given.insert(input);
      sortBody(*function.mutable_node(), given, {});
    });
}

} // namespace atlas::importer
