//===- Provider.cpp - The execution provider of one session ---------------===//

#include "plugins/onnxruntime/Provider.h"

#include "plugins/onnxruntime/Partitioner.h"

namespace atlas::ort {

Provider::Provider(const OrtSessionOptions &session,
                   const OrtLogger &sessionLogger)
    : OrtEp{}, options(Options::read(session)), logger(&sessionLogger),
      compiler(options), reader(compiler.operators()) {
  ort_version_supported = apiVersion;
  GetName = [](const OrtEp *) noexcept { return providerName; };
  GetCapability = [](OrtEp *self, const OrtGraph *graph,
                     OrtEpGraphSupportInfo *claims) noexcept {
    return guarded([&] {
      static_cast<Provider *>(self)->claim(Ort::ConstGraph(graph), *claims);
    });
  };
  Compile = [](OrtEp *self, const OrtGraph **, const OrtNode **fusedNodes,
               size_t count, OrtNodeComputeInfo **results,
               OrtNode **) noexcept {
    auto &provider = *static_cast<Provider *>(self);
    return guarded([&] {
      for (size_t i = 0; i < count; ++i)
        results[i] = &provider.makeKernel(Ort::ConstNode(fusedNodes[i]));
      if (provider.isInMainGraph)
        provider.report.flush(provider.logger);
    });
  };
  // The kernels last as long as the provider.
  ReleaseNodeComputeInfos = [](OrtEp *, OrtNodeComputeInfo **,
                               size_t) noexcept {};
  // If nothing was claimed, this is the first sign that partitioning is over.
  OnRunStart = [](OrtEp *self, const OrtRunOptions *) noexcept {
    auto &provider = *static_cast<Provider *>(self);
    return guarded([&] { provider.report.flush(provider.logger); });
  };
}

void Provider::claim(Ort::ConstGraph source, OrtEpGraphSupportInfo &claims) {
  // The model is offered again, from the start, after functions are inlined.
  if (std::exchange(isInMainGraph, isMainGraph(source)))
    report.clear();
  claimed.clear();
  if (!Host::fusesInSubgraphs() && (!isInMainGraph || !kernels.empty()))
    return;

  Graph graph = reader.read(source);
  std::vector<Partition> partitions = partition(graph, compiler);
  report.add(graph);
  if (!Host::sharesModels() && !partitions.empty() &&
      partitions.front().positions.size() < graph.nodes.size())
    return log(logger, ORT_LOGGING_LEVEL_WARNING,
               "ATLAS takes no nodes, as ONNX Runtime 1.23.0 can't share a "
               "model with a plugin; install 1.23.2 or later");

  std::vector<Ort::ConstNode> nodes = source.GetNodes();
  for (const Partition &each : partitions) {
    std::vector<const OrtNode *> group;
    for (size_t position : each.positions)
      group.push_back(nodes[position]);
    OrtNodeFusionOptions fusion{apiVersion,
                                /*drop_constant_initializers=*/true};
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(
        &claims, group.data(), group.size(), &fusion));
    for (const Value &output : each.graph->outputs)
      claimed[output.name] = each.graph;
  }
}

Kernel &Provider::makeKernel(Ort::ConstNode fusedNode) {
  GraphRef graph = claimed.at(fusedNode.GetOutputs().at(0).GetName());
  reader.noteFusion(fusedNode.GetOperatorType(), graph);
  return *kernels.emplace_back(
      std::make_unique<Kernel>(graph, fusedNode, options, compiler, logger));
}

} // namespace atlas::ort
