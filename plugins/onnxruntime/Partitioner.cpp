//===- Partitioner.cpp - Chooses the nodes that ATLAS takes ---------------===//

#include "plugins/onnxruntime/Partitioner.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace atlas::ort {
namespace {

/// Each refusal costs an import. So once this many nodes of one operator have
/// been refused, as in the layers of a network, its others are not tried.
constexpr int maxRefusalsPerOperator = 8;
/// A refusal that names no node costs a search. If that recurs, the fault is
/// most likely the whole model's, such as its opset.
constexpr int maxBisections = 4;

using Group = std::vector<size_t>;
using Names = std::unordered_set<std::string>;

class Partitioner {
public:
  Partitioner(Graph &graph, const Compiler &compiler);
  std::vector<Partition> run();

private:
  bool isTaken(size_t node) const { return nodes[node].obstacle.empty(); }
  std::vector<Group> formGroups() const;
  bool escapes(const Value &value, const Group &group) const;
  GraphRef extract(const Group &group) const;
  bool checkBoundary(const Partition &partition);
  bool checkImport(const Partition &partition);
  std::optional<Refusal> findRefusal(const Graph &part) const;
  std::optional<size_t> findCulprit(const Group &group, const Refusal &refusal);
  void leaveRefused(size_t position, const std::string &reason);

  const Graph &graph;
  std::vector<Node> &nodes;
  const Compiler &compiler;
  /// The nodes that read each value.
  std::unordered_map<std::string, std::vector<size_t>> readers;
  /// The nodes that read any output of each node.
  std::vector<std::vector<size_t>> successors;
  Names graphOutputs;
  std::set<Group> accepted;
  std::map<std::string, int> refusalsByOperator;
  int bisectionsLeft = maxBisections;
};

} // namespace

/// Visits what a node reads from other nodes, or from the graph's inputs.
template <typename Visit>
static void forEachOperand(const Node &node, Visit visit) {
  for (const auto *operands : {&node.inputs, &node.captures})
    for (const Value &operand : *operands)
      if (!operand.name.empty() && !operand.constant)
        visit(operand);
}

Partitioner::Partitioner(Graph &graph, const Compiler &compiler)
    : graph(graph), nodes(graph.nodes), compiler(compiler),
      successors(nodes.size()) {
  for (size_t i = 0; i < nodes.size(); ++i)
    forEachOperand(nodes[i], [&](const Value &operand) {
      readers[operand.name].push_back(i);
    });
  for (size_t i = 0; i < nodes.size(); ++i)
    for (const Value &output : nodes[i].outputs)
      std::ranges::copy(readers[output.name],
                        std::back_inserter(successors[i]));
  for (const Value &output : graph.outputs)
    graphOutputs.insert(output.name);
}

/// A group is the taken nodes of one level. A node's least level is the most
/// times that a path to it leaves ATLAS, so there can be no fewer groups.
std::vector<Group> Partitioner::formGroups() const {
  std::vector<size_t> levels(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i)
    for (size_t next : successors[i])
      levels[next] =
          std::max(levels[next], levels[i] + (isTaken(i) && !isTaken(next)));

  // A node that only later groups need joins the first of them. Otherwise
  // weights, say, would be dequantised in one group and copied to another.
  for (size_t i = nodes.size(); i-- > 0;) {
    auto taken = [&](size_t next) { return isTaken(next); };
    auto levelOf = [&](size_t next) { return levels[next]; };
    if (isTaken(i) && !successors[i].empty() &&
        std::ranges::all_of(successors[i], taken))
      levels[i] = levels[std::ranges::min(successors[i], {}, levelOf)];
  }

  std::vector<Group> groups(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i)
    if (isTaken(i))
      groups[levels[i]].push_back(i);
  std::erase(groups, Group());
  return groups;
}

bool Partitioner::escapes(const Value &value, const Group &group) const {
  return graphOutputs.contains(value.name) ||
         std::ranges::any_of(readers.at(value.name), [&](size_t reader) {
           return !std::ranges::binary_search(group, reader);
         });
}

GraphRef Partitioner::extract(const Group &group) const {
  auto result = std::make_shared<Graph>(
      Graph{.irVersion = graph.irVersion, .opsets = graph.opsets});
  Names defined;
  for (size_t position : group) {
    const Node &node = result->nodes.emplace_back(nodes[position]);
    forEachOperand(node, [&](const Value &operand) {
      if (defined.insert(operand.name).second)
        result->inputs.push_back(operand);
    });
    for (const Value &output : node.outputs)
      if (defined.insert(output.name).second && escapes(output, group))
        result->outputs.push_back(output);
  }
  return result;
}

/// Leaves the nodes whose values can't pass between ATLAS and ONNX Runtime.
/// Returns whether there are none.
bool Partitioner::checkBoundary(const Partition &partition) {
  const Graph &part = *partition.graph;
  std::unordered_map<std::string, std::string> problems;
  if (!Host::passesCaptures()) {
    for (const Value &input : part.inputs)
      problems[input.name] =
          concat("before 1.27, ONNX Runtime can't pass '", input.name,
                 "' to a provider, because only a subgraph reads it");
    for (const Node &node : part.nodes)
      for (const Value &input : node.inputs)
        problems.erase(input.name);
  }
  for (const auto *values : {&part.inputs, &part.outputs})
    for (const Value &value : *values)
      if (value.isSequence || !isRuntimeType(value.type))
        problems[value.name] =
            concat("'", value.name, "' is ",
                   value.isSequence ? "a sequence" : "a tensor of 4 bits",
                   ", which can't pass between ATLAS and ONNX Runtime");

  for (size_t position : partition.positions) {
    Node &node = nodes[position];
    for (const auto *values : {&node.inputs, &node.captures, &node.outputs})
      for (const Value &value : *values)
        if (auto found = problems.find(value.name); found != problems.end())
          node.obstacle = found->second;
  }
  return problems.empty();
}

void Partitioner::leaveRefused(size_t position, const std::string &reason) {
  nodes[position].obstacle = reason;
  std::string name = nodes[position].operatorName();
  if (++refusalsByOperator[name] < maxRefusalsPerOperator)
    return;
  for (size_t i = position; i < nodes.size(); ++i)
    if (isTaken(i) && nodes[i].operatorName() == name)
      nodes[i].obstacle = concat("ATLAS refused ", maxRefusalsPerOperator,
                                 " other nodes of this operator");
}

/// What the compiler needs to know of the inputs is no refusal: runs show it.
std::optional<Refusal> Partitioner::findRefusal(const Graph &part) const {
  std::optional<Refusal> refusal =
      compiler.check(writeModel(part, part.inputs));
  return refusal && refusal->needs.empty() ? refusal : std::nullopt;
}

/// The node that the refusal names, or else the last of the group's shortest
/// prefix that is refused.
std::optional<size_t> Partitioner::findCulprit(const Group &group,
                                               const Refusal &refusal) {
  for (size_t position : group) {
    bool isNamed = false;
    nodes[position].walk([&](const Node &node) {
      isNamed |= !refusal.node.empty() && node.label() == refusal.node;
    });
    if (isNamed)
      return position;
  }
  if (bisectionsLeft-- <= 0)
    return std::nullopt;
  return *std::partition_point(
      group.begin(), group.end() - 1, [&](size_t last) {
        Group prefix(group.begin(), std::ranges::upper_bound(group, last));
        return !findRefusal(*extract(prefix));
      });
}

/// Leaves the node that the compiler refuses. Returns whether there is none.
bool Partitioner::checkImport(const Partition &partition) {
  const Group &group = partition.positions;
  if (accepted.contains(group))
    return true;
  std::optional<Refusal> refusal = findRefusal(*partition.graph);
  if (!refusal) {
    accepted.insert(group);
    return true;
  }
  if (std::optional<size_t> culprit = findCulprit(group, *refusal))
    leaveRefused(*culprit, refusal->message);
  else
    for (size_t position : group)
      nodes[position].obstacle = refusal->message;
  return false;
}

std::vector<Partition> Partitioner::run() {
  while (true) {
    std::vector<Partition> partitions;
    for (Group &group : formGroups()) {
      GraphRef part = extract(group);
      partitions.push_back({std::move(group), std::move(part)});
    }
    bool holds = true;
    for (const Partition &partition : partitions)
      holds &= checkBoundary(partition);
    if (holds && std::ranges::all_of(partitions, [&](const Partition &each) {
          return checkImport(each);
        }))
      return partitions;
  }
}

std::vector<Partition> partition(Graph &graph, const Compiler &compiler) {
  return Partitioner(graph, compiler).run();
}

} // namespace atlas::ort
