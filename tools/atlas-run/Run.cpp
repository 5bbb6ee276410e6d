//===- Run.cpp - What atlas-run does --------------------------------------===//

#include "Run.h"
#include "Devices.h"
#include "Report.h"
#include "Text.h"
#include "runtime/arrays/Failure.h"
#include "runtime/arrays/Npy.h"
#include "runtime/arrays/OutputArrays.h"
#include "runtime/arrays/RandomIntegers.h"

#include "runtime/support/File.h"
#include "tools/common/Flags.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

namespace atlas::run {
namespace {

std::vector<Array> computeTiled(const runtime::Model &model,
                                runtime::Context &context,
                                runtime::Inputs inputs,
                                const atlas_tiling &tiling) {
  std::vector<Array> outputs;
  std::vector<atlas_buffer> buffers;
  for (size_t i = 0; i < model.info().output_count; ++i) {
    outputs.emplace_back(model.output(i).type,
                         model.tiledOutputShape(i, inputs, tiling));
    buffers.push_back(outputs.back().asOutput());
  }
  context.runTiled(inputs, buffers, tiling);
  return outputs;
}

std::vector<Array> computeOutputs(const runtime::Model &model,
                                  runtime::Context &context,
                                  const InputSet &inputs,
                                  const Options &options) {
  std::vector<atlas_tensor> tensors = inputs.tensors();
  std::vector<Array> outputs;
  if (options.allowTiling)
    context.allowTiling(*options.tiling);
  traced(options.measures() ? "" : options.trace, [&] {
    outputs = options.tiled
                  ? computeTiled(model, context, tensors, *options.tiling)
                  : OutputArrays::compute(model, context, tensors);
  });
  return outputs;
}

/// Leaves `inputs` with random integers that the model takes.
void settleRandomIntegers(const runtime::Model &model,
                          runtime::Context &context, InputSet &inputs,
                          const Options &options) {
  if (inputs.randomIntegers.empty())
    return;
  retryWithPlainIntegers(
      inputs.arrays, inputs.randomIntegers,
      [&] { computeOutputs(model, context, inputs, options); }, printNote);
  atlas_context_reset_state(context.get());
}

rt::PendingFile writeNpy(const std::string &path, const Array &array) {
  // NumPy has no bfloat16, and float32 holds every value of it.
  if (array.type() == ATLAS_BFLOAT16)
    return writeNpy(path, array.convertTo(ATLAS_FLOAT32));
  std::string header = npyHeader(array);
  return take(rt::PendingFile::write(
      path, std::array<rt::Bytes, 2>{rt::asBytes(header), array.bytes()}));
}

std::string outputPath(const std::string &folder, size_t index) {
  return concat(folder, "/output_", index, ".npy");
}

/// Refuses a file to write that is also read, or written twice.
void checkOutputPaths(const runtime::Model &model, const InputSet &inputs,
                      const Options &options) {
  std::vector<std::string> needed = inputs.paths;
  needed.push_back(options.artifact);
  needed.insert(needed.end(), options.weights.begin(), options.weights.end());
  check(rt::checkReplacesNone(options.trace, needed));
  if (options.outputDir.empty())
    return;
  needed.push_back(options.trace);
  for (size_t i = 0; i < model.info().output_count; ++i)
    check(rt::checkReplacesNone(outputPath(options.outputDir, i), needed));
}

/// No file appears until all are written.
void writeOutputs(const std::string &folder, const std::vector<Array> &arrays) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    fail(folder, ": cannot create the folder: ", error.message());
  std::vector<rt::PendingFile> files;
  for (size_t i = 0; i < arrays.size(); ++i)
    files.push_back(writeNpy(outputPath(folder, i), arrays[i]));
  for (rt::PendingFile &file : files)
    check(file.publish());
}

/// An output whose rank data decides has leading axes of 1 added, and another
/// output that gives its real rank.
void restoreRanks(const runtime::Model &model, std::vector<Array> &outputs) {
  std::map<std::string_view, size_t> positions;
  for (size_t i = 0; i < outputs.size(); ++i)
    positions.emplace(model.output(i).name, i);
  for (size_t i = 0; i < outputs.size(); ++i) {
    auto found = positions.find(concat(model.output(i).name, "#rank"));
    if (found == positions.end() ||
        outputs[found->second].type() != ATLAS_INT64)
      continue;
    for (int64_t rank : outputs[found->second].as<int64_t>())
      outputs[i].squeezeTo(rank);
  }
}

std::string summarize(const runtime::Model &model,
                      const std::vector<Array> &outputs) {
  std::string text;
  for (size_t i = 0; i < outputs.size(); ++i)
    text += concat(model.output(i).name, ": ", outputs[i].summary(), "\n");
  return text;
}

} // namespace

std::string execute(const Options &options) {
  if (options.help)
    return Options::helpText();
  if (options.version)
    return concat("atlas-run ", atlas_runtime_version(), "\n");
  if (options.devices)
    return describeDevices(options.json);

  atlas_set_note_handler([](void *, const char *note) { printNote(note); },
                         nullptr);
  if (options.profile && options.spansDevices())
    flags::misuse(
        "--profile takes one device; --bench and --trace show several");
  if (options.memoryLimit)
    for (const std::string &device : options.deviceNames())
      limitMemory(device, *options.memoryLimit);
  runtime::Model model(options.artifact, options.device);
  if (const char *reason = model.info().fallback_reason)
    printNote(concat("falling back to the CPU: ", reason));
  for (const std::string &path : options.weights)
    model.loadWeights(path);
  InputSet inputs = InputSet::gather(model, options);
  checkOutputPaths(model, inputs, options);

  std::vector<Array> outputs;
  std::string text = within(options.artifact, [&] {
    runtime::Context context(model);
    context.setThreads(options.threads);
    settleRandomIntegers(model, context, inputs, options);
    if (!options.measures() || !options.outputDir.empty())
      outputs = computeOutputs(model, context, inputs, options);
    restoreRanks(model, outputs);
    if (!options.measures())
      return summarize(model, outputs);
    auto measured = Measurements::take(model, context, inputs, options);
    return (options.json ? reportAsJson : reportAsText)(model.info(), measured);
  });
  int rank = 0;
  atlas_ranks_get_place(&rank, nullptr);
  atlas_ranks_leave();
  if (rank != 0)
    return "";
  if (!options.outputDir.empty())
    writeOutputs(options.outputDir, outputs);
  return text;
}

} // namespace atlas::run
