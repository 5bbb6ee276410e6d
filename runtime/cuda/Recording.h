//===- Recording.h - A run, ready to replay ---------------------*- C++ -*-===//
//
// A recording is a bound plan with its addresses filled in and its tensor maps
// encoded. Normally it becomes one CUDA graph, whose edges are the plan's, so
// independent steps overlap. Where the kernels wait for their producers
// themselves, the edges between them are programmatic: a consumer starts once
// every block of its producers has released it or ended.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CUDA_RECORDING_H
#define ATLAS_RUNTIME_CUDA_RECORDING_H

#include "runtime/cuda/CudaProgram.h"

namespace atlas::rt {

class Recording {
public:
  /// It refers to the artifact, but not to `plan`.
  static Result<Recording> make(const CudaProgram &program,
                                const BoundPlan &plan,
                                const Addresses &addresses);

  /// After a failure, the recording still replays, as plain launches.
  Status instantiate();
  bool hasGraph() const { return executable.get(); }
  bool hasCopies() const;

  /// Whether the two have the same kernels and copies, joined alike.
  bool hasStructureOf(const Recording &other) const;

  /// Instantiates by patching the graph of a recording of the same structure.
  /// Launches of that graph that are already enqueued are not affected.
  Status takeGraphOf(Recording old);

  /// Launches the graph or, if there is none, each step in turn.
  Status replay(CUstream stream) const;
  Status launchStep(size_t index, CUstream stream) const;

private:
  struct Kernel {
    const fb::KernelT *source = nullptr;
    CUDA_KERNEL_NODE_PARAMS launch{};
    /// `launch` points to `pointers`, and they to `words` and `maps`.
    std::vector<void *> pointers;
    std::vector<uint64_t> words;
    std::vector<CUtensorMap> maps;
    /// Whether it runs `griddepcontrol.wait`, and so allows programmatic
    /// dependent launch.
    bool waits = true;

    Status setGrid(const BoundLaunch &bound, int64_t maxBlocks);
    Status setArgs(const BoundLaunch &bound, const Addresses &addresses,
                   std::span<const Address> constants);
    /// The attribute that groups its blocks, if they form clusters.
    std::optional<CUlaunchAttribute> cluster() const;
    bool operator==(const Kernel &other) const;
  };

  struct Copy {
    CUdeviceptr to;
    CUdeviceptr from;
    size_t bytes;

    CUDA_MEMCPY3D box() const;
    bool operator==(const Copy &) const = default;
  };

  struct Command {
    std::variant<Kernel, Copy> action;
    /// Null for a copy.
    const fb::LaunchT *source = nullptr;
    std::vector<uint32_t> after;
  };

  explicit Recording(const CudaProgram &program) : program(&program) {}

  Status append(const BoundLaunch &launch, const Addresses &addresses);
  Status append(const BoundCopy &copy, const Addresses &addresses);

  /// Whether a kernel may start before this command has ended.
  bool admitsDependents(size_t index) const;

  Status addNode(const Kernel &kernel, CUgraphNode &node) const;
  Status addNode(const Copy &copy, CUgraphNode &node) const;
  Status addEdge(size_t from, size_t to, bool isEarly) const;
  Status addEdges() const;
  Status buildGraph();

  Status patch(const Kernel &kernel, CUgraphNode node) const;
  Status patch(const Copy &copy, CUgraphNode node) const;

  Status launch(const Kernel &kernel, bool isEarly, CUstream stream) const;
  Status launch(const Copy &copy, CUstream stream) const;

  const CudaProgram *program;
  std::vector<Command> commands;
  /// Kept because its nodes name the executable's.
  Graph graph;
  std::vector<CUgraphNode> nodes;
  GraphExec executable;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_RECORDING_H
