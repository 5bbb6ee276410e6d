//===- Call.cpp - The tensors of one run of a partition -------------------===//

#include "plugins/onnxruntime/Call.h"

#include <algorithm>

namespace atlas::ort {

static std::vector<size_t>
locate(const std::vector<Value> &values,
       const std::vector<Ort::ConstValueInfo> &ports) {
  std::map<std::string, size_t> byName;
  for (size_t i = 0; i < ports.size(); ++i)
    byName[ports[i].GetName()] = i;
  std::vector<size_t> positions;
  for (const Value &value : values) {
    if (!byName.contains(value.name))
      fail(ORT_FAIL, "the fused node lacks the value '", value.name, "'");
    positions.push_back(byName[value.name]);
  }
  return positions;
}

Ports::Ports(const Graph &partition, Ort::ConstNode fusedNode)
    : inputs(locate(partition.inputs, fusedNode.GetInputs())),
      outputs(locate(partition.outputs, fusedNode.GetOutputs())) {}

Call::Call(OrtKernelContext *context, const Ports &ports)
    : context(context), ports(ports), shapes(ports.inputs.size()),
      tensors(ports.inputs.size()) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    Ort::ConstValue value = input(i);
    Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    shapes[i] = info.GetShape();
    tensors[i] = {value.GetTensorRawData(), ATLAS_HOST_MEMORY,
                  static_cast<atlas_type>(info.GetElementType()),
                  shapes[i].size(), shapes[i].data()};
  }
}

std::span<std::byte> Call::output(size_t index,
                                  std::span<const int64_t> shape) const {
  Ort::UnownedValue value =
      context.GetOutput(ports.outputs[index], shape.data(), shape.size());
  return {static_cast<std::byte *>(value.GetTensorMutableRawData()),
          value.GetTensorSizeInBytes()};
}

void Call::writeOutput(size_t index, std::span<const int64_t> shape,
                       const void *data) const {
  std::span<std::byte> target = output(index, shape);
  std::copy_n(static_cast<const std::byte *>(data), target.size(),
              target.data());
}

} // namespace atlas::ort
