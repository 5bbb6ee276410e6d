//===- Forks.cpp - Importing a body whose values have several cases -------===//

#include "lib/Import/Forks.h"

#include <onnx/onnx_pb.h>

using llvm::ArrayRef;
using llvm::StringRef;

namespace atlas::importer {

void defineValue(Values &values, StringRef name, std::optional<Tensor> value) {
  require(values.try_emplace(name, value).second,
          "the value '{0}' is defined twice", name);
}

/// The subgraphs' own names are among them, which does no harm.
static void addReads(const onnx::NodeProto &node, Forks::Names &names) {
  llvm::append_range(names, node.input());
  for (const onnx::AttributeProto &attribute : node.attribute()) {
    for (const onnx::NodeProto &inner : attribute.g().node())
      addReads(inner, names);
    for (const onnx::ValueInfoProto &output : attribute.g().output())
      names.push_back(output.name());
  }
}

static Forks::Names outputsOf(const onnx::NodeProto &node) {
  Forks::Names names(node.output().begin(), node.output().end());
  llvm::erase(names, "");
  return names;
}

Forks::Forks(Values &values, ArrayRef<NodeRef> nodes,
             ArrayRef<StringRef> outputs, Importer importer)
    : values(values), nodes(nodes), outputs(outputs), importer(importer),
      reads(nodes.size()) {
  for (auto [node, names] : llvm::zip_equal(nodes, reads)) {
    addReads(*node, names);
    for (StringRef name : names)
      ++pendingReads[name];
  }
  for (StringRef name : outputs)
    ++pendingReads[name];
}

void Forks::assign(const Names &names, const Tensors &tensors) {
  for (auto [name, tensor] : llvm::zip_equal(names, tensors))
    values[name] = tensor;
}

void Forks::advance(Fork &fork, size_t position) {
  for (StringRef name : reads[position])
    --pendingReads[name];
  Names made = outputsOf(*nodes[position]), live = fork.names;
  live.append(made);
  llvm::erase_if(live, [&](StringRef name) { return pendingReads[name] == 0; });

  auto keepLive = [&](const Tensors &results) {
    assign(made, llvm::map_to_vector(results, std::mem_fn(&Tensor::folded)));
    return Cases(llvm::map_to_vector(
        live, [&](StringRef name) { return *values[name]; }));
  };
  // Each case defines the outputs anew.
  Names fresh = llvm::filter_to_vector(
      made, [&](StringRef name) { return !values.contains(name); });
  fork.cases = std::move(fork.cases)
                   .then([&](const Tensors &held) {
                     assign(fork.names, held);
                     for (StringRef name : fresh)
                       values.erase(name);
                     Cases results = importer(position);
                     for (StringRef name : made)
                       defineValue(values, name, std::nullopt);
                     return std::move(results).then(keepLive);
                   })
                   .merged();
  fork.names = live;
  fork.nodes.push_back(position);

  if (Tensors conditions = fork.cases.conditions();
      conditions.size() >= Cases::limit) {
    Refusal refusal{
        llvm::formatv("the ranks here depend on the run in more than {0} ways",
                      Cases::limit)};
    for (const Tensor &condition : conditions)
      refusal.needs.add(needsKnown(condition.value()));
    throw refusal;
  }
}

/// One fork that has all the `wanted` values of the open ones.
auto Forks::take(ArrayRef<StringRef> wanted) -> Fork {
  std::list<Fork> taken;
  for (auto fork = open.begin(); fork != open.end();)
    if (auto one = fork++; llvm::any_of(one->names, [&](StringRef name) {
          return llvm::is_contained(wanted, name);
        }))
      taken.splice(taken.end(), open, one);
  if (taken.empty())
    return {};

  std::vector<size_t> again;
  for (const Fork &other : llvm::drop_begin(taken))
    llvm::append_range(again, other.nodes);
  for (size_t position : again) {
    for (StringRef name : reads[position])
      ++pendingReads[name];
    for (StringRef name : outputsOf(*nodes[position]))
      values.erase(name);
  }
  for (size_t position : again)
    advance(taken.front(), position);
  return std::move(taken.front());
}

void Forks::import(size_t position) {
  Fork fork = take(reads[position]);
  advance(fork, position);
  if (fork.cases.isSingle())
    assign(fork.names, std::move(fork.cases).finish());
  else
    open.push_back(std::move(fork));
}

Cases Forks::finish(llvm::function_ref<Tensors()> read) {
  Fork fork = take(outputs);
  return std::move(fork.cases).then([&](const Tensors &held) {
    assign(fork.names, held);
    return Cases(read());
  });
}

void Forks::settle(llvm::function_ref<Tensors(const Names &, Cases)> unify) {
  for (Fork &fork : std::exchange(open, {}))
    assign(fork.names, unify(fork.names, std::move(fork.cases)));
}

} // namespace atlas::importer
