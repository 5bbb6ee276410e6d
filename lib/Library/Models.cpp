//===- Models.cpp - The classifier, the transformer and the pyramid -------===//
//
// Weights have the names and the layouts of a PyTorch module's state_dict.
//
//===----------------------------------------------------------------------===//

#include "lib/Library/Library.h"

#include <cmath>

namespace atlas::builder {

constexpr Parameters::Spread nearOne{1, 0.1}, nearZero{0, 0.1};

static std::string numbered(const std::string &name, int64_t number) {
  return name + "." + std::to_string(number);
}

static Tensor linear(const Parameters &parameters, const std::string &name,
                     const Tensor &x, int64_t outputs) {
  int64_t inputs = fixed(x.extent(-1), "the number of features");
  Tensor weight = parameters.get(name + ".weight", {outputs, inputs}, inputs);
  return matmul(x, weight.mT()) +
         parameters.get(name + ".bias", {outputs}, inputs);
}

static Tensor finish(const Request &request, const Tensor &logits) {
  return request.flag("logits") ? logits : softmax(logits);
}

static Tensors classifier(Request &request) {
  Tensor x = request.floats(0, "features", 1);
  Parameters parameters(request, x.type());
  std::vector<int64_t> widths{256, 128, 10};
  if (request.has("widths"))
    widths = request.integers("widths");
  require(!widths.empty() && *llvm::min_element(widths) > 0,
          "its widths must be positive, and there must be one");
  // A torch.nn.Sequential counts the activations too.
  for (auto [layer, width] : llvm::enumerate(widths))
    x = linear(parameters, std::to_string(2 * layer), layer ? relu(x) : x,
               width);
  return {finish(request, x)};
}

//===----------------------------------------------------------------------===//
// The transformer
//===----------------------------------------------------------------------===//

/// Sines in the even columns, and cosines in the odd ones.
static Tensor positionCodes(const GraphBuilder &graph, const Size &length,
                            int64_t width) {
  constexpr double maxPeriod = 10000;
  constexpr int64_t maxCodes = 1 << 28;
  require(length.max() <= maxCodes / width,
          "{0} positions of width {1} are too many", length.max(), width);
  std::vector<double> codes;
  for (int64_t position : llvm::seq(length.max()))
    for (int64_t column : llvm::seq(width)) {
      double angle =
          static_cast<double>(position) /
          std::pow(maxPeriod, static_cast<double>(column - column % 2) /
                                  static_cast<double>(width));
      codes.push_back(column % 2 ? std::cos(angle) : std::sin(angle));
    }
  return constantOf(graph, float64, {length.max(), width}, codes);
}

static Tensor selfAttention(const Parameters &parameters,
                            const std::string &block, const Tensor &x,
                            int64_t heads, bool isCausal) {
  int64_t width = x.extent(2).max(), depth = width / heads;
  auto project = [&](const char *name) {
    return linear(parameters, block + name, x, width)
        .reshape({x.extent(0), x.extent(1), heads, depth})
        .transpose({0, 2, 1, 3});
  };
  Tensor queries = project(".q"), keys = project(".k"), values = project(".v");
  Tensor scores = wideProduct(queries, keys.mT()) *
                  (1 / std::sqrt(static_cast<double>(depth)));
  if (isCausal) {
    Tensor positions = x.graph().iota(x.extent(1));
    scores = where(positions <= positions.unsqueeze(1), scores, -HUGE_VAL);
  }
  Tensor attended = matmul(softmax(scores).convert(x.type()), values);
  return linear(parameters, block + ".o",
                attended.transpose({0, 2, 1, 3}).reshape(x.shape()), width);
}

static Tensors transformer(Request &request) {
  Tensor ids = request.anyInput(0);
  require(ids.rank() == 2 && (ids.type() == int64 || ids.type() == int32),
          "the tokens must be [batch, length] of int32 or int64, not {0}{1}",
          ids.type().name, describe(ids.shape()));
  int64_t vocabulary = request.count("vocabulary", 1000);
  int64_t width = request.count("width", 128),
          heads = request.count("heads", 4);
  int64_t hidden = request.count("hidden", 4 * width);
  require(width % heads == 0, "{0} heads do not divide a width of {1}", heads,
          width);
  Type type = request.floatType("type", float32);
  Parameters parameters(request, type);
  auto normalize = [&](const std::string &name, const Tensor &x) {
    return layerNorm(x, parameters.get(name + ".weight", {width}, nearOne),
                     parameters.get(name + ".bias", {width}, nearZero));
  };

  const Size &length = ids.extent(1);
  Tensor x = take(parameters.get("embed.weight", {vocabulary, width}, 1), ids) +
             positionCodes(request.graph, length, width)
                 .cast(type)
                 .slice(0, 0, length);
  for (int64_t layer : llvm::seq(request.count("layers", 2))) {
    std::string block = numbered("blocks", layer);
    x = normalize(
        block + ".norm1",
        x + selfAttention(parameters, block, x, heads, request.flag("causal")));
    Tensor inner = relu(linear(parameters, block + ".ffn.0", x, hidden));
    x = normalize(block + ".norm2",
                  x + linear(parameters, block + ".ffn.2", inner, width));
  }
  return {finish(request, linear(parameters, "head", x, vocabulary))};
}

//===----------------------------------------------------------------------===//
// The feature pyramid
//===----------------------------------------------------------------------===//

static Tensor convolve(const Parameters &parameters, const std::string &name,
                       const Tensor &x, int64_t outputs, int64_t side) {
  int64_t inputs = fixed(x.extent(1), "the number of channels");
  int64_t taps = inputs * side * side;
  return x.graph().op(
      "Conv",
      {x, parameters.get(name + ".weight", {outputs, inputs, side, side}, taps),
       parameters.get(name + ".bias", {outputs}, taps)},
      {{"pads", Shape(4, side / 2)}});
}

static Tensor batchNorm(const Parameters &parameters, const std::string &name,
                        const Tensor &x) {
  auto get = [&](const char *part, Parameters::Spread spread) {
    return parameters.get(name + part, {x.extent(1).max()}, spread);
  };
  return x.graph().op("BatchNormalization",
                      {x, get(".weight", nearOne), get(".bias", nearZero),
                       get(".running_mean", nearZero),
                       get(".running_var", nearOne)});
}

static Tensor activate(const Request &request, const Tensor &x) {
  std::string name =
      request.choice("activation", {"relu", "leaky_relu", "swish", "none"});
  if (name == "leaky_relu")
    return x.op("LeakyRelu", {{"alpha", request.real("slope", 0.01)}});
  if (name == "none")
    return x;
  return name == "relu" ? relu(x) : silu(x);
}

/// As torch.nn.functional.interpolate does.
static Tensor upsample(const Tensor &x, const Shape &shape, bool isNearest) {
  if (!isNearest)
    return x.op("Resize", {{"sizes", shape}, {"mode", "linear"}});
  return x.op("Resize", {{"sizes", shape},
                         {"coordinate_transformation_mode", "asymmetric"},
                         {"nearest_mode", "floor"}});
}

static Tensors featurePyramid(Request &request) {
  int64_t channels = request.count("channels", 256);
  bool isNearest =
      request.choice("upsample", {"bilinear", "nearest"}) == "nearest";
  Tensor finest = request.floats(0, "levels", 4, 4);
  Parameters parameters(request, finest.type());
  Tensors levels;
  for (int64_t level : llvm::seq(std::ssize(request.inputs))) {
    Tensor x = request.floats(level, "levels", 4, 4);
    require(x.extent(0) == finest.extent(0),
            "the levels differ in their batch");
    std::string name = numbered("lateral", level);
    x = convolve(parameters, name + ".0", x, channels, 1);
    levels.push_back(activate(request, batchNorm(parameters, name + ".1", x)));
  }
  for (size_t coarse = levels.size() - 1; coarse > 0; --coarse) {
    Tensor &fine = levels[coarse - 1];
    fine = fine + upsample(levels[coarse], fine.shape(), isNearest);
  }
  for (int64_t level = 0; Tensor &x : levels)
    x = convolve(parameters, numbered("output", level++), x, channels, 3);
  return levels;
}

std::vector<LibraryGraph> modelGraphs() {
  constexpr size_t maxLevels = 32;
  return {
      {{"classifier", 1, 1, "widths logits prefix seed"}, classifier},
      {{"transformer", 1, 1,
        "vocabulary width heads hidden layers causal logits type prefix seed"},
       transformer},
      {{"feature_pyramid", 1, maxLevels,
        "channels activation slope upsample prefix seed"},
       featurePyramid},
  };
}

} // namespace atlas::builder
