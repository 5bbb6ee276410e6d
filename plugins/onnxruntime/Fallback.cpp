//===- Fallback.cpp - Runs a partition in ONNX Runtime after all ----------===//

#include "plugins/onnxruntime/Fallback.h"

#include "plugins/onnxruntime/ModelWriter.h"

namespace atlas::ort {

/// `tensor` must outlive the value, which nothing may write to.
static Ort::Value borrow(const Tensor &tensor) {
  return Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
      const_cast<char *>(tensor.bytes.data()), tensor.bytes.size(),
      tensor.shape.data(), tensor.shape.size(),
      static_cast<ONNXTensorElementDataType>(tensor.type));
}

Fallback::Fallback(const Graph &partition, size_t threads) {
  std::vector<Value> inputs;
  for (const Value &input : partition.inputs) {
    inputs.push_back({input.name, input.type});
    inputNames.push_back(input.name.c_str());
  }
  for (const Value &output : partition.outputs)
    outputNames.push_back(output.name.c_str());

  OnnxModel model = writeModel(partition, inputs);
  std::vector<std::string> names;
  std::vector<Ort::Value> weights;
  for (const auto &[name, tensor] : model.weights) {
    names.push_back(name);
    weights.push_back(borrow(*tensor));
  }
  Ort::SessionOptions options;
  if (!weights.empty())
    options.AddExternalInitializers(names, weights);
  // Its errors are thrown, and reach the user's log in that way.
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  options.SetIntraOpNumThreads(static_cast<int>(threads));
  session = Ort::Session(environment, model.proto.data(), model.proto.size(),
                         options);
}

void Fallback::run(const Call &call) {
  std::vector<const OrtValue *> inputs;
  for (size_t i = 0; i < inputNames.size(); ++i)
    inputs.push_back(call.input(i));
  std::vector<OrtValue *> results(outputNames.size());
  Ort::ThrowOnError(Ort::GetApi().Run(
      session, nullptr, inputNames.data(), inputs.data(), inputs.size(),
      outputNames.data(), results.size(), results.data()));
  std::vector<Ort::Value> outputs(results.begin(), results.end());
  for (size_t i = 0; i < outputs.size(); ++i)
    call.writeOutput(i, outputs[i].GetTensorTypeAndShapeInfo().GetShape(),
                     outputs[i].GetTensorRawData());
}

} // namespace atlas::ort
