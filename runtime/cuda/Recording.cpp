//===- Recording.cpp - A run, ready to replay -----------------------------===//

#include "runtime/cuda/Recording.h"

#include "runtime/core/Nvtx.h"
#include "runtime/cuda/TensorMap.h"

#include <algorithm>
#include <cstring>

namespace atlas::rt {

//===----------------------------------------------------------------------===//
// Commands
//===----------------------------------------------------------------------===//

Status Recording::Kernel::setGrid(const BoundLaunch &bound, int64_t maxBlocks) {
  const fb::CudaKernelT &cuda = *source->code.AsCudaKernel();
  auto [x, y, z] = bound.grid;
  x = std::min(x, maxBlocks);
  if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX)
    return failure(Code::InvalidArgument, "a grid of ", x, " x ", y, " x ", z,
                   " blocks is more than CUDA allows");
  if (x % cuda.cluster != 0)
    return failure(Code::InvalidArtifact, x,
                   " blocks don't divide into clusters of ", cuda.cluster);
  launch.gridDimX = x;
  launch.gridDimY = y;
  launch.gridDimZ = z;
  launch.blockDimX = cuda.threads;
  launch.blockDimY = launch.blockDimZ = 1;
  launch.sharedMemBytes = cuda.shared_bytes;
  return {};
}

Status Recording::Kernel::setArgs(const BoundLaunch &bound,
                                  const Addresses &addresses,
                                  std::span<const Address> constants) {
  words.reserve(bound.args.size());
  maps.reserve(std::ranges::count_if(bound.args, [](const BoundArg &arg) {
    return std::holds_alternative<BoundTensorMap>(arg);
  }));
  for (const BoundArg &arg : bound.args) {
    if (const auto *map = std::get_if<BoundTensorMap>(&arg)) {
      pointers.push_back(&maps.emplace_back());
      ATLAS_TRY(encodeTensorMap(*map, addresses.resolve(map->base, constants),
                                maps.back()));
    } else if (const auto *buffer = std::get_if<BoundBuffer>(&arg)) {
      pointers.push_back(
          &words.emplace_back(addresses.resolve(*buffer, constants)));
      waits &= buffer->kind != fb::BufferKind::ErrorWord;
    } else {
      // The driver reads a 32-bit parameter from the word's low half.
      pointers.push_back(&words.emplace_back(std::get<int64_t>(arg)));
    }
  }
  launch.kernelParams = pointers.data();
  return {};
}

std::optional<CUlaunchAttribute> Recording::Kernel::cluster() const {
  uint32_t blocks = source->code.AsCudaKernel()->cluster;
  if (blocks == 1)
    return std::nullopt;
  return clusterAttribute(blocks);
}

bool Recording::Kernel::operator==(const Kernel &other) const {
  auto grid = [](const CUDA_KERNEL_NODE_PARAMS &node) {
    return std::tuple(node.gridDimX, node.gridDimY, node.gridDimZ);
  };
  auto sameMap = [](const CUtensorMap &a, const CUtensorMap &b) {
    return std::memcmp(&a, &b, sizeof a) == 0;
  };
  return source == other.source && grid(launch) == grid(other.launch) &&
         words == other.words && std::ranges::equal(maps, other.maps, sameMap);
}

CUDA_MEMCPY3D Recording::Copy::box() const {
  CUDA_MEMCPY3D box{};
  box.srcMemoryType = box.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  box.srcDevice = from;
  box.dstDevice = to;
  box.WidthInBytes = bytes;
  box.Height = box.Depth = 1;
  return box;
}

Status Recording::append(const BoundLaunch &launch,
                         const Addresses &addresses) {
  Kernel kernel;
  size_t index = launch.source->kernel;
  kernel.source = program->describe().variant->kernels[index].get();
  kernel.launch.func = program->kernel(index).function();
  Status status = kernel.setGrid(launch, program->kernel(index).maxBlocks());
  if (status.ok())
    status = kernel.setArgs(launch, addresses, program->constants());
  ATLAS_TRY(status.within("kernel '", kernel.source->name, "'"));
  commands.push_back({std::move(kernel), launch.source});
  return {};
}

Status Recording::append(const BoundCopy &copy, const Addresses &addresses) {
  commands.push_back(
      {Copy{addresses.resolve(copy.destination, program->constants()),
            addresses.resolve(copy.source, program->constants()),
            static_cast<size_t>(copy.bytes)}});
  return {};
}

Result<Recording> Recording::make(const CudaProgram &program,
                                  const BoundPlan &plan,
                                  const Addresses &addresses) {
  Recording recording(program);
  recording.commands.reserve(plan.steps.size());
  for (const BoundStep &step : plan.steps) {
    ATLAS_TRY(std::visit(
        [&](const auto &action) { return recording.append(action, addresses); },
        step.action));
    recording.commands.back().after = step.after;
  }
  return recording;
}

bool Recording::admitsDependents(size_t index) const {
  const fb::LaunchT *source = commands[index].source;
  return program->usesDependentLaunch() && source && !source->prelude;
}

//===----------------------------------------------------------------------===//
// As a graph
//===----------------------------------------------------------------------===//

Status Recording::addNode(const Kernel &kernel, CUgraphNode &node) const {
  Status status = ATLAS_CUDA(cuGraphAddKernelNode, &node, graph.get(), nullptr,
                             0, &kernel.launch);
  if (auto cluster = kernel.cluster(); cluster && status.ok())
    status = ATLAS_CUDA(cuGraphKernelNodeSetAttribute, node, cluster->id,
                        &cluster->value);
  return status.within("kernel '", kernel.source->name, "'");
}

Status Recording::addNode(const Copy &copy, CUgraphNode &node) const {
  CUDA_MEMCPY3D box = copy.box();
  return ATLAS_CUDA(cuGraphAddMemcpyNode, &node, graph.get(), nullptr, 0, &box,
                    program->gpu().context());
}

/// Edges go in one at a time. Given several, driver 580 makes them all of the
/// first one's kind, and a copy then starts before its source has been written.
Status Recording::addEdge(size_t from, size_t to, bool isEarly) const {
  CUgraphEdgeData kind{};
  if (isEarly) {
    kind.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    kind.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  return ATLAS_CUDA(cuGraphAddDependencies, graph.get(), &nodes[from],
                    &nodes[to], &kind, 1);
}

Status Recording::addEdges() const {
  for (size_t i = 0; i < commands.size(); ++i) {
    const auto *kernel = std::get_if<Kernel>(&commands[i].action);
    auto canOverlap = [&](size_t earlier) {
      return kernel && admitsDependents(earlier);
    };
    for (uint32_t earlier : commands[i].after)
      ATLAS_TRY(addEdge(earlier, i, canOverlap(earlier) && kernel->waits));
    // A kernel with no dependency, such as a check of the inputs, gets a
    // programmatic edge from the one before it, and so still overlaps it. As a
    // second root, it would make the graph slower to launch.
    if (i > 0 && commands[i].after.empty() && canOverlap(i - 1) &&
        !kernel->waits)
      ATLAS_TRY(addEdge(i - 1, i, /*isEarly=*/true));
  }
  return {};
}

Status Recording::buildGraph() {
  ATLAS_TRY(ATLAS_CUDA(cuGraphCreate, graph.receive(), 0));
  for (const Command &command : commands) {
    // A profiler gives a graph's node the range in which it was made.
    NvtxRange range(command.source, *program->describe().variant);
    ATLAS_TRY(std::visit(
        [&](const auto &action) {
          return addNode(action, nodes.emplace_back());
        },
        command.action));
  }
  ATLAS_TRY(addEdges());
  return ATLAS_CUDA(cuGraphInstantiate, executable.receive(), graph.get(), 0);
}

Status Recording::instantiate() {
  Status built = buildGraph();
  if (!built.ok()) {
    executable.reset();
    graph.reset();
    nodes.clear();
  }
  return built;
}

bool Recording::hasCopies() const {
  return std::ranges::any_of(
      commands, [](const Command &command) { return !command.source; });
}

//===----------------------------------------------------------------------===//
// As another recording's graph
//===----------------------------------------------------------------------===//

bool Recording::hasStructureOf(const Recording &other) const {
  return std::ranges::equal(commands, other.commands,
                            [](const Command &a, const Command &b) {
                              return a.source == b.source && a.after == b.after;
                            });
}

Status Recording::patch(const Kernel &kernel, CUgraphNode node) const {
  return ATLAS_CUDA(cuGraphExecKernelNodeSetParams, executable.get(), node,
                    &kernel.launch);
}

Status Recording::patch(const Copy &copy, CUgraphNode node) const {
  CUDA_MEMCPY3D box = copy.box();
  return ATLAS_CUDA(cuGraphExecMemcpyNodeSetParams, executable.get(), node,
                    &box, program->gpu().context());
}

Status Recording::takeGraphOf(Recording old) {
  for (size_t i = 0; i < commands.size(); ++i)
    if (commands[i].action != old.commands[i].action)
      ATLAS_TRY(std::visit(
          [&](const auto &action) { return old.patch(action, old.nodes[i]); },
          commands[i].action));
  graph = std::move(old.graph);
  nodes = std::move(old.nodes);
  executable = std::move(old.executable);
  return {};
}

//===----------------------------------------------------------------------===//
// As plain launches
//===----------------------------------------------------------------------===//

Status Recording::launch(const Kernel &kernel, bool isEarly,
                         CUstream stream) const {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (std::optional<CUlaunchAttribute> cluster = kernel.cluster())
    attributes[count++] = *cluster;
  if (isEarly && kernel.waits) {
    CUlaunchAttribute &dependent = attributes[count++];
    dependent.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    dependent.value.programmaticStreamSerializationAllowed = 1;
  }
  const CUDA_KERNEL_NODE_PARAMS &node = kernel.launch;
  CUlaunchConfig config{
      node.gridDimX,     node.gridDimY,  node.gridDimZ,       node.blockDimX,
      node.blockDimY,    node.blockDimZ, node.sharedMemBytes, stream,
      attributes.data(), count};
  return ATLAS_CUDA(cuLaunchKernelEx, &config, node.func, node.kernelParams,
                    nullptr)
      .within("kernel '", kernel.source->name, "'");
}

Status Recording::launch(const Copy &copy, CUstream stream) const {
  return ATLAS_CUDA(cuMemcpyDtoDAsync, copy.to, copy.from, copy.bytes, stream);
}

Status Recording::launchStep(size_t index, CUstream stream) const {
  NvtxRange range(commands[index].source, *program->describe().variant);
  const auto *kernel = std::get_if<Kernel>(&commands[index].action);
  if (!kernel)
    return launch(std::get<Copy>(commands[index].action), stream);
  const fb::CudaCodeT &code = *program->describe().variant->code.AsCudaCode();
  bool isEarly =
      index > 0 ? admitsDependents(index - 1)
                : program->usesDependentLaunch() && !code.loads_inputs_early;
  return launch(*kernel, isEarly, stream);
}

Status Recording::replay(CUstream stream) const {
  if (hasGraph())
    return ATLAS_CUDA(cuGraphLaunch, executable.get(), stream);
  for (size_t i = 0; i < commands.size(); ++i)
    ATLAS_TRY(launchStep(i, stream));
  return {};
}

} // namespace atlas::rt
