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
  enum class Form : uint8_t { Graph, Launches };

  static Result<Recording> make(const CudaProgram &program,
                                const BoundPlan &plan,
                                const Addresses &addresses, Form form);

  Status replay(CUstream stream) const;

private:
  struct Kernel {
    const fb::KernelT *source = nullptr;
    CUDA_KERNEL_NODE_PARAMS launch{};
    /// `launch` points to `pointers`, and they to `words` and `maps`.
    std::vector<void *> pointers;
    std::vector<uint64_t> words;
    std::vector<CUtensorMap> maps;

    Status setGrid(const BoundLaunch &bound);
    Status setArgs(const BoundLaunch &bound, const Addresses &addresses,
                   std::span<const Address> constants);
    /// The attribute that groups its blocks, if they form clusters.
    std::optional<CUlaunchAttribute> cluster() const;
  };

  struct Copy {
    CUdeviceptr to;
    CUdeviceptr from;
    size_t bytes;
  };

  explicit Recording(const CudaProgram &program) : program(&program) {}

  Status append(const BoundLaunch &launch, const Addresses &addresses);
  Status append(const BoundCopy &copy, const Addresses &addresses);

  Status addNode(CUgraph graph, const Kernel &kernel, CUgraphNode &node) const;
  Status addNode(CUgraph graph, const Copy &copy, CUgraphNode &node) const;
  Status addEdges(CUgraph graph, const BoundPlan &plan,
                  std::span<const CUgraphNode> nodes) const;
  Status instantiate(const BoundPlan &plan);

  Status launch(const Kernel &kernel, CUstream stream) const;
  Status launch(const Copy &copy, CUstream stream) const;

  const CudaProgram *program;
  /// Empty once there is a graph.
  std::vector<std::variant<Kernel, Copy>> commands;
  GraphExec executable;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_RECORDING_H
