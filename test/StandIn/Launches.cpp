//===- Launches.cpp - Modules, launches and graphs ------------------------===//

#include "Image.h"
#include "Streams.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

using namespace standin;

struct CUfunc_st {
  std::unique_ptr<Kernel> kernel;
  /// The card that it was loaded on.
  CUdevice card;
};

struct CUmod_st {
  CUfunc_st function;
};

namespace {

std::optional<Launch> makeLaunch(const CUDA_KERNEL_NODE_PARAMS &params) {
  const Kernel &kernel = *params.func->kernel;
  if (!params.gridDimX || !params.gridDimY || !params.gridDimZ ||
      params.blockDimY != 1 || params.blockDimZ != 1 ||
      params.sharedMemBytes > kernel.sharedLimit ||
      params.func->card != Device::currentCard().ordinal)
    return std::nullopt;
  Launch launch{&kernel,
                {params.gridDimX, params.gridDimY, params.gridDimZ},
                params.blockDimX,
                params.sharedMemBytes};
  for (unsigned i = 0; i < kernel.info().parameterCount; ++i)
    launch.parameters.emplace_back(static_cast<char *>(params.kernelParams[i]),
                                   kernel.info().parameterBytes[i]);
  return launch;
}

bool fitsCluster(const Kernel &kernel, unsigned blocks) {
  return blocks <= kernel.clusterLimit &&
         std::cmp_less_equal(blocks, Device::currentCard().maxCluster);
}

CUresult setCluster(Launch &launch, unsigned blocks) {
  if (!fitsCluster(*launch.kernel, blocks) || launch.grid.x % blocks != 0)
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  launch.cluster = blocks;
  return CUDA_SUCCESS;
}

unsigned clusterOf(const CUlaunchConfig &config) {
  for (const auto &attribute : std::span(config.attrs, config.numAttrs))
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      return attribute.value.clusterDim.x;
  return 1;
}

/// The valid order that is furthest from the plan's: the last node as early as
/// it can be, after only what it depends on, and so on down. A missing edge
/// then usually gives a wrong result.
std::vector<CUgraphNode_st> adversarialOrder(const CUgraph_st &graph) {
  std::vector<size_t> urgency(graph.nodes.size());
  std::iota(urgency.begin(), urgency.end(), 0);
  if (long seed = setting("ATLAS_STANDIN_SEED", 0))
    std::ranges::shuffle(urgency, std::mt19937(seed));

  std::vector<CUgraphNode_st> order;
  std::vector<bool> placed(graph.nodes.size());
  auto place = [&](auto &self, std::vector<size_t> wanted) -> void {
    std::ranges::sort(wanted, std::greater(),
                      [&](size_t node) { return urgency[node]; });
    for (size_t node : wanted) {
      if (placed[node])
        continue;
      placed[node] = true;
      self(self, graph.nodes[node].after);
      order.push_back(graph.nodes[node]);
    }
  };
  place(place, urgency); // As a list, it names every node once.
  return order;
}

CUresult addEdge(Device &device, const CUgraphNode_st &from, CUgraphNode_st &to,
                 CUgraphEdgeData data) {
  bool programmatic = data.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  bool joinsKernels = std::holds_alternative<Launch>(from.action) &&
                      std::holds_alternative<Launch>(to.action);
  if (std::ranges::count(to.after, from.index) != 0 ||
      programmatic != (data.from_port != CU_GRAPH_KERNEL_NODE_PORT_DEFAULT) ||
      (programmatic && !joinsKernels))
    return CUDA_ERROR_INVALID_VALUE;
  to.after.push_back(from.index);
  device.note("edge ", from.index, " -> ", to.index,
              programmatic ? " programmatic" : "");
  return CUDA_SUCCESS;
}

CUresult patch(Device &device, CUgraphExec_st &executable,
               const CUgraphNode_st &node, decltype(node.action) action) {
  if (action.index() != node.action.index())
    return CUDA_ERROR_INVALID_VALUE;
  std::ranges::find(executable.nodesInOrder, node.index, &CUgraphNode_st::index)
      ->action = std::move(action);
  device.note("patch ", node.index);
  return CUDA_SUCCESS;
}

} // namespace

//===----------------------------------------------------------------------===//
// Modules and plain launches
//===----------------------------------------------------------------------===//

CUresult cuModuleLoadData(CUmodule *module, const void *data) {
  return enter(Call::Work, [&](Device &device) {
    Card card = Device::currentCard();
    std::optional<Image> image = Image::read(data);
    if (!image)
      return CUDA_ERROR_INVALID_IMAGE;
    if (!image->runsOn(card))
      return CUDA_ERROR_NO_BINARY_FOR_GPU;
    std::unique_ptr<Kernel> kernel;
    if (!isDryRun() && !image->library.empty())
      kernel = Kernel::load(image->library);
    if (!isDryRun() && !kernel)
      return CUDA_ERROR_INVALID_IMAGE;
    return device.adopt(module,
                        new CUmod_st{{std::move(kernel), card.ordinal}});
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return enter(Call::Release,
               [&](Device &device) { return device.destroy(module); });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  return enter(Call::Work, [&](Device &) {
    if (!module->function.kernel)
      module->function.kernel = Kernel::placeholder(name);
    if (std::strcmp(name, module->function.kernel->info().name) != 0)
      return CUDA_ERROR_NOT_FOUND;
    *function = &module->function;
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute,
                            int value) {
  return enter(Call::Work, [&](Device &) {
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
      function->kernel->clusterLimit = value ? 16 : 8;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      return CUDA_SUCCESS;
    if (value > Device::currentCard().sharedBytes())
      return CUDA_ERROR_INVALID_VALUE;
    function->kernel->sharedLimit = value;
    return CUDA_SUCCESS;
  });
}

/// Only shared memory limits the blocks of a multiprocessor.
CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function,
                                      const CUlaunchConfig *config) {
  return enter(Call::Work, [&](Device &) {
    Card card = Device::currentCard();
    unsigned cluster = clusterOf(*config);
    unsigned blocks =
        card.multiprocessors *
        (card.sharedBytes() / std::max(config->sharedMemBytes, 8U << 10));
    *count = fitsCluster(*function->kernel, cluster)
                 ? static_cast<int>(std::max(blocks / cluster, 1U))
                 : 0;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **) {
  return enter(Call::Work, [&](Device &device) {
    std::optional<Launch> launch =
        makeLaunch({function, config->gridDimX, config->gridDimY,
                    config->gridDimZ, config->blockDimX, config->blockDimY,
                    config->blockDimZ, config->sharedMemBytes, parameters});
    if (!launch)
      return CUDA_ERROR_INVALID_VALUE;
    if (CUresult error = setCluster(*launch, clusterOf(*config)))
      return error;
    device.note("launch ", function->kernel->info().name);
    for (const CUlaunchAttribute &attribute :
         std::span(config->attrs, config->numAttrs))
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        device.note("programmatic");
    if (!capture(config->hStream, *launch))
      device.run(*launch);
    return CUDA_SUCCESS;
  });
}

//===----------------------------------------------------------------------===//
// Graphs
//===----------------------------------------------------------------------===//

CUresult cuGraphCreate(CUgraph *graph, unsigned) {
  return enter(Call::Work, [&](Device &device) {
    return device.adopt(graph, new CUgraph_st);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(Call::Release,
               [&](Device &device) { return device.destroy(graph); });
}

// Edges come only through cuGraphAddDependencies.

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *, size_t dependencies,
                              const CUDA_KERNEL_NODE_PARAMS *params) {
  return enter(Call::Work, [&](Device &) {
    std::optional<Launch> launch = makeLaunch(*params);
    if (!launch || dependencies != 0)
      return CUDA_ERROR_INVALID_VALUE;
    *node = &graph->nodes.emplace_back(graph->nodes.size(), *launch);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *, size_t dependencies,
                              const CUDA_MEMCPY3D *copy, CUcontext) {
  return enter(Call::Work, [&](Device &) {
    if (copy->Height != 1 || copy->Depth != 1 || dependencies != 0)
      return CUDA_ERROR_INVALID_VALUE;
    *node = &graph->nodes.emplace_back(graph->nodes.size(), *copy);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue *value) {
  return enter(Call::Work, [&](Device &device) {
    if (id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      return CUDA_SUCCESS;
    unsigned blocks = value->clusterDim.x;
    device.note("cluster ", node->index, " of ", blocks);
    return setCluster(std::get<Launch>(node->action), blocks);
  });
}

CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode *from,
                                const CUgraphNode *to,
                                const CUgraphEdgeData *data, size_t count) {
  return enter(Call::Work, [&](Device &device) {
    // As the real driver does, this gives every edge the first one's kind.
    for (size_t i = 0; i < count; ++i)
      if (CUresult error = addEdge(device, *from[i], *to[i], data[0]))
        return error;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph,
                            unsigned long long) {
  return enter(Call::Work, [&](Device &device) {
    device.note("instantiate");
    return device.adopt(executable, new CUgraphExec_st{adversarialOrder(*graph),
                                                       graph->userObjects});
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable,
                                        CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *params) {
  return enter(Call::Work, [&](Device &device) {
    std::optional<Launch> launch = makeLaunch(*params);
    const auto *original = std::get_if<Launch>(&node->action);
    if (!launch || !original)
      return CUDA_ERROR_INVALID_VALUE;
    if (CUresult error = setCluster(*launch, original->cluster))
      return error;
    return patch(device, *executable, *node, *launch);
  });
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable,
                                        CUgraphNode node,
                                        const CUDA_MEMCPY3D *copy, CUcontext) {
  return enter(Call::Work, [&](Device &device) {
    return patch(device, *executable, *node, *copy);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(Call::Release,
               [&](Device &device) { return device.destroy(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return enterStream(stream, [&](Device &device) {
    device.note("replay");
    for (const CUgraphNode_st &node : executable->nodesInOrder) {
      const auto *copy = std::get_if<CUDA_MEMCPY3D>(&node.action);
      if (!copy)
        device.run(std::get<Launch>(node.action));
      else if (CUresult error = device.copy(copy->dstDevice, copy->srcDevice,
                                            copy->WidthInBytes))
        return error;
    }
    return CUDA_SUCCESS;
  });
}
