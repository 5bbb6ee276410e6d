//===- Provider.h - The execution provider of one session -------*- C++ -*-===//
//
// ONNX Runtime offers each graph to GetCapability, which claims partitions of
// it. It replaces each with a fused node, and has Compile make that a kernel.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_PROVIDER_H
#define ATLAS_PLUGINS_ONNXRUNTIME_PROVIDER_H

#include "plugins/onnxruntime/GraphReader.h"
#include "plugins/onnxruntime/Kernel.h"
#include "plugins/onnxruntime/Report.h"

namespace atlas::ort {

class Provider : public OrtEp {
public:
  Provider(const OrtSessionOptions &session, const OrtLogger &logger);

private:
  void claim(Ort::ConstGraph source, OrtEpGraphSupportInfo &claims);
  Kernel &makeKernel(Ort::ConstNode fusedNode);

  Options options;
  Ort::Logger logger;
  Compiler compiler;
  GraphReader reader;
  Report report;

  /// The last graph's partitions, by the names of their outputs.
  std::map<std::string, GraphRef> claimed;
  bool isInMainGraph = false;
  std::vector<std::unique_ptr<Kernel>> kernels;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_PROVIDER_H
