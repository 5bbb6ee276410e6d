//===- Call.h - The tensors of one run of a partition -----------*- C++ -*-===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_CALL_H
#define ATLAS_PLUGINS_ONNXRUNTIME_CALL_H

#include "plugins/onnxruntime/Graph.h"
#include "plugins/onnxruntime/Host.h"

namespace atlas::ort {

/// Where a partition's inputs and outputs are among its fused node's, which
/// ONNX Runtime puts in an order of its own.
struct Ports {
  Ports(const Graph &partition, Ort::ConstNode fusedNode);

  std::vector<size_t> inputs, outputs;
};

/// Numbers the tensors as the partition does. All are in host memory.
class Call {
public:
  Call(OrtKernelContext *context, const Ports &ports);

  runtime::Inputs inputs() const { return tensors; }
  Ort::ConstValue input(size_t index) const {
    return context.GetInput(ports.inputs[index]);
  }
  /// Has ONNX Runtime allocate an output, unless the caller has bound one.
  std::span<std::byte> output(size_t index,
                              std::span<const int64_t> shape) const;
  void writeOutput(size_t index, std::span<const int64_t> shape,
                   const void *data) const;

private:
  Ort::KernelContext context;
  const Ports &ports;
  std::vector<Shape> shapes;
  std::vector<atlas_tensor> tensors;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_CALL_H
