//===- Measure.cpp - Timing a model ---------------------------------------===//

#include "Measure.h"
#include "runtime/arrays/OutputArrays.h"

#include <algorithm>
#include <array>

namespace atlas::run {
namespace {

/// The benchmark's method, by which ATLAS's peers are timed too.
atlas_timing measureLatency(runtime::Context &context, runtime::Inputs inputs,
                            runtime::Outputs outputs) {
  constexpr double roundMicroseconds = 20'000;
  constexpr double clockResolution = 0.01;
  auto round = [&](size_t runs) { return context.time(inputs, outputs, runs); };
  round(3);
  double estimate = std::max(round(5).microseconds, clockResolution);
  auto runs = static_cast<size_t>(std::max(3.0, roundMicroseconds / estimate));
  std::array<atlas_timing, 9> rounds{};
  std::ranges::generate(rounds, [&] { return round(runs); });
  std::ranges::sort(rounds, {}, &atlas_timing::microseconds);
  return rounds[rounds.size() / 2];
}

} // namespace

void traced(const std::string &path, const std::function<void()> &body) {
  if (path.empty())
    return body();
  runtime::Trace trace;
  body();
  trace.write(path);
}

Measurements Measurements::take(const runtime::Model &model,
                                runtime::Context &context,
                                const InputSet &inputs,
                                const Options &options) {
  std::vector<atlas_tensor> tensors = inputs.tensors();
  for (size_t i = 0; i < tensors.size(); ++i) {
    rt::Bytes bytes = inputs.arrays[i].bytes();
    void *data = context.allocate(bytes.size());
    context.upload(data, bytes.data(), bytes.size());
    tensors[i].data = data;
    tensors[i].memory = ATLAS_DEVICE_MEMORY;
  }
  OutputArrays shapedByData(model, context);
  std::vector outputs(model.info().output_count, runtime::deferred);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (model.output(i).shape_from_data)
      continue;
    size_t bytes = countBytes(model.output(i).type,
                              model.outputShape(i, inputs.dimensions));
    outputs[i] = {context.allocate(bytes), ATLAS_DEVICE_MEMORY, bytes};
  }

  Measurements result;
  result.latency = measureLatency(context, tensors, outputs);
  result.members = context.memberCounters();
  if (options.profile)
    result.profile = context.profile(tensors, outputs);
  if (!options.trace.empty())
    traced(options.trace, [&] { context.run(tensors, outputs); });
  return result;
}

} // namespace atlas::run
