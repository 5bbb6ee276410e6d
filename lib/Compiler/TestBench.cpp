//===- TestBench.cpp - Runs versions of one model on the GPU --------------===//

#include "lib/Compiler/TestBench.h"

#include "lib/Analysis/State.h"
#include "lib/Artifact/Artifact.h"

#include <random>

using namespace mlir;

namespace atlas {

/// Floats are standard normal. Integers are 0 or 1, which suits indices and
/// masks.
static std::vector<char> randomData(Type element, int64_t count) {
  // Repeating a few draws is quick. Their count is prime, so rows differ.
  constexpr int64_t draws = 10007;
  std::mt19937 generator(count);
  std::normal_distribution<double> normal;
  int64_t width = byteWidth(element);
  std::vector<char> data(count * width);
  for (int64_t i = 0; i < std::min(count, draws); ++i) {
    uint64_t bits = generator() & 1;
    if (auto real = dyn_cast<FloatType>(element)) {
      APFloat value(normal(generator));
      bool inexact = false;
      value.convert(real.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                    &inexact);
      bits = value.bitcastToAPInt().getZExtValue();
    }
    std::memcpy(&data[i * width], &bits, width);
  }
  for (int64_t at = draws * width; at < std::ssize(data); at += draws * width)
    std::memcpy(&data[at], data.data(),
                std::min(draws * width, std::ssize(data) - at));
  return data;
}

static runtime::Shape hintedShape(Type tensor) {
  runtime::Shape shape;
  for (const Expr &extent : shapeOf(tensor))
    shape.push_back(extent
                        .substitute([](const Atom &dimension) {
                          return std::optional<Expr>(dimension.hint);
                        })
                        .constantTerm());
  return shape;
}

bool TestBench::canRun(func::FuncOp function) {
  auto fits = [](SliceOp slice) {
    return llvm::equal(hintedShape(slice.getType()),
                       hintedShape(slice.getInput().getType()),
                       std::less_equal())
               ? WalkResult::advance()
               : WalkResult::interrupt();
  };
  return !function.walk(fits).wasInterrupted();
}

runtime::Context TestBench::load(const Variant &variant,
                                 std::optional<unsigned> skipped) const {
  ArtifactContents contents("trial", variant,
                            ArtifactContents::WeightsAsInputs);
  // The runtime skips a launch whose grid is empty. Assertions are skipped
  // too: random indices and divisors may be bad, and take as long as good ones.
  for (auto [fusion, kernel, step] :
       llvm::zip(variant.launches, variant.kernelOfLaunch,
                 contents.module.variants.front()->plan->steps))
    if (kernel == skipped || holdsAssertions(fusion))
      *step->action.AsLaunch()->grid.front() = {};
  auto artifact = rt::writeArtifact(contents.module, {});
  if (!artifact.ok())
    throw runtime::Error(ATLAS_INTERNAL_ERROR, artifact.status().message());
  return runtime::Context(runtime::Model(*artifact, device));
}

void TestBench::addInput(atlas_type type, runtime::Shape shape,
                         rt::Bytes data) {
  void *memory = owner.allocate(data.size());
  owner.upload(memory, data.data(), data.size());
  const runtime::Shape &kept = shapes.emplace_back(std::move(shape));
  inputs.push_back(
      {memory, ATLAS_DEVICE_MEMORY, type, kept.size(), kept.data()});
}

TestBench::TestBench(const Variant &reference, std::string device)
    : device(std::move(device)), owner(load(reference)) {
  func::FuncOp function = reference.function.get();
  std::vector<std::vector<char>> inputData;
  for (Type type : function.getArgumentTypes()) {
    Type element = cast<ShapedType>(type).getElementType();
    runtime::Shape shape = hintedShape(type);
    const std::vector<char> &data = inputData.emplace_back(
        randomData(element, ShapedType::getNumElements(shape)));
    addInput(static_cast<atlas_type>(artifactType(element)), shape,
             std::as_bytes(std::span(data)));
  }
  ArtifactContents contents("trial", reference);
  for (const rt::ConstantData &weight : contents.constants)
    addInput(ATLAS_UINT8, {std::ssize(weight.bytes)}, weight.bytes);
  for (Type type : function.getResultTypes()) {
    outputElements.push_back(cast<ShapedType>(type).getElementType());
    size_t bytes = ShapedType::getNumElements(hintedShape(type)) *
                   byteWidth(outputElements.back());
    outputs.push_back({owner.allocate(bytes), ATLAS_DEVICE_MEMORY, bytes});
  }
  outputStarts.resize(outputs.size());
  for (const StateTensor &state : stateTensors(function))
    if (state.growingAxis)
      outputStarts[state.result] = std::move(inputData[state.argument]);
  expected = run(owner);
  constexpr double burstSeconds = 8e-4;
  runsPerBurst = std::max(1.0, burstSeconds / std::max(seconds(owner), 1e-6));
}

std::vector<std::vector<char>> TestBench::run(runtime::Context &version) {
  // What a version leaves unwritten must not pass for the last one's result.
  std::vector<std::vector<char>> results;
  for (auto [output, start] : llvm::zip_equal(outputs, outputStarts)) {
    results.emplace_back(start).resize(output.bytes, -1);
    version.upload(output.data, results.back().data(), output.bytes);
  }
  version.run(inputs, outputs);
  for (auto [output, result] : llvm::zip_equal(outputs, results))
    version.download(result.data(), output.data, output.bytes);
  return results;
}

static double distance(Type element, ArrayRef<char> actual,
                       ArrayRef<char> wanted) {
  // Large outputs are sampled, at a prime stride so as to reach every column.
  constexpr int64_t maxSamples = 1 << 16;
  if (actual == wanted)
    return 0;
  ConstantData first(element, actual), second(element, wanted);
  double difference = 0, norm = 0;
  constexpr int64_t prime = 2654435761;
  for (int64_t sample = 0; sample < std::min(first.size(), maxSamples);
       ++sample) {
    int64_t i = sample * prime % first.size();
    double x = first.asDouble(i), y = second.asDouble(i);
    if (x != y && !(std::isnan(x) && std::isnan(y)))
      difference += (x - y) * (x - y);
    if (std::isfinite(y))
      norm += y * y;
  }
  if (difference == 0 || std::isnan(difference))
    return difference == 0 ? 0 : HUGE_VAL;
  return std::sqrt(difference / norm);
}

double TestBench::error(runtime::Context &version) {
  double worst = 0;
  std::vector<std::vector<char>> results = run(version);
  for (auto [element, actual, wanted] :
       llvm::zip_equal(outputElements, results, expected))
    worst = std::max(worst, distance(element, actual, wanted));
  return worst;
}

double TestBench::seconds(runtime::Context &version) {
  std::array<double, 3> bursts{};
  for (double &burst : bursts)
    burst = version.time(inputs, outputs, runsPerBurst).microseconds * 1e-6;
  std::ranges::sort(bursts);
  return bursts[1];
}

} // namespace atlas
