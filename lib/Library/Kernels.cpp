//===- Kernels.cpp - Kernel operators on scattered points -----------------===//
//
// Each computes K V, where K holds a kernel of the distance between each pair
// of points.
//
//===----------------------------------------------------------------------===//

#include "lib/Library/Kernels.h"

#include "lib/Device/Device.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <numbers>

namespace atlas::builder {

RadialKernel::RadialKernel(const Call &call)
    : bandwidth(call.positive("bandwidth", 1)) {
  // The inverse of its square must be a float32.
  require(bandwidth >= 1e-18, "its bandwidth must be 1e-18 or more");
  std::string name = call.choice("kernel", {"gaussian", "laplacian", "cauchy"});
  if (name != "gaussian")
    kind = name == "laplacian" ? Laplacian : Cauchy;
}

/// The one formula for numbers and for tensors.
template <typename Value>
static Value evaluate(const RadialKernel &kernel, const Value &squared) {
  using std::exp, std::sqrt;
  double inverse = 1 / kernel.bandwidth;
  if (kernel.kind == RadialKernel::Gaussian)
    return exp(squared * (-0.5 * inverse * inverse));
  if (kernel.kind == RadialKernel::Laplacian)
    return exp(sqrt(squared) * -inverse);
  return 1 / (squared * (inverse * inverse) + 1);
}

Tensor RadialKernel::at(const Tensor &squared) const {
  return evaluate(*this, squared);
}
double RadialKernel::at(double squared) const {
  return evaluate(*this, squared);
}

double RadialKernel::drawFrequencyScale(Random &random) const {
  if (kind == Laplacian)
    return 1 / (bandwidth * std::abs(random.normal()));
  return (kind == Cauchy ? std::sqrt(-2 * std::log(random.uniform())) : 1) /
         bandwidth;
}

Problem::Problem(const Request &request, Tensor given)
    : request(request), points(std::move(given)),
      dimensions(fixed(points.extent(1), "the points' dimension")),
      kernel(request) {
  // A card that the compiler doesn't know is like the last one before it.
  std::string name = request.text("target", "sm_80");
  target = Device::lookup(name);
  llvm::StringRef digits = name;
  if (int capability = 0; !target && digits.consume_front("sm_") &&
                          llvm::to_integer(digits, capability))
    for (const Device &known : Device::all())
      if (!known.isCpu() && known.capability <= capability)
        target = Device::lookup(known.target);
  require(target != nullptr, "its target '{0}' is neither cpu nor sm_NN", name);
}

bool Problem::isLargeCard() const { return target->multiprocessors >= 80; }

double Problem::memoryBytes() const {
  constexpr double gibibyte = 1 << 30;
  return request.positive("memory", (isLargeCard() ? 16 : 4) * gibibyte);
}

int64_t Problem::featureCount() const {
  constexpr int64_t minFeatures = 256;
  int64_t features = isLargeCard() ? 2048 : 1024;
  if (target->isCpu())
    features = 512;
  while (features > minFeatures &&
         count() * static_cast<double>(features * sizeof(float)) >
             memoryBytes())
    features /= 2;
  return request.count("features", features);
}

Tensor readValues(const Request &request, size_t position,
                  const Tensor &sources) {
  Tensor values = request.floats(position, "values", 2, 2);
  requireShape(values, {sources.extent(0), values.extent(1)}, "the values");
  require(values.type() == sources.type(),
          "the points are of {0}, but the values of {1}", sources.type().name,
          values.type().name);
  return values;
}

std::optional<Tensor> Problem::otherPoints(llvm::StringRef what) const {
  if (!request.hasInput(2))
    return std::nullopt;
  Tensor others = request.floats(2, what, 2, 2);
  requireShape(others, {others.extent(0), dimensions}, ("the " + what).str());
  return others;
}

//===----------------------------------------------------------------------===//
// Direct
//===----------------------------------------------------------------------===//

static Tensors directOperator(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  Tensor sources = problem.otherPoints("sources").value_or(problem.points);
  return {direct(problem, sources, readValues(request, 1, sources),
                 chooseDistances(problem, sources))};
}

//===----------------------------------------------------------------------===//
// Random features
//===----------------------------------------------------------------------===//

/// cos(X W + b), W and b.
static Tensors drawWaves(const Problem &problem) {
  int64_t count = problem.featureCount();
  Random random(problem.request.seed());
  std::vector<double> frequencies, phases;
  for (int64_t feature = 0; feature < count; ++feature) {
    double scale = problem.kernel.drawFrequencyScale(random);
    for (int64_t axis = 0; axis < problem.dimensions; ++axis)
      frequencies.push_back(random.normal() * scale);
    phases.push_back(2 * std::numbers::pi * random.uniform());
  }
  const Tensor &x = problem.points;
  // The Laplacian's spectrum has a tail that float16 can't hold. A feature of
  // so high a frequency is noise anyway.
  if (constexpr double largest = 65504; x.type() == float16)
    for (double &frequency : frequencies)
      frequency = std::clamp(frequency, -largest, largest);
  Tensor w =
      constantOf(x.graph(), float64, {count, problem.dimensions}, frequencies)
          .cast(x.type())
          .mT();
  Tensor b = constantOf(x.graph(), float64, {count}, phases).cast(x.type());
  return {cos(matmul(x, w) + b), w, b};
}

/// The same features, from angles that lose nothing to the points' distance
/// from the origin: the centre's share is taken in float64, less its whole
/// turns.
static Tensor centredWaves(const Problem &problem) {
  constexpr double turn = 2 * std::numbers::pi;
  Tensors drawn = drawWaves(problem);
  const Tensor &x = problem.points, &w = drawn[1];
  if (x.type() != float32)
    return drawn[0];
  Tensor centre = x.mean({0});
  Tensor phases =
      (centre.cast(float64).unsqueeze(1) * w.cast(float64)).sum({0}) +
      drawn[2].cast(float64);
  phases = phases - (phases / turn).op("Floor") * turn;
  return cos(matmul(x - centre, w) + phases.cast(float32));
}

/// The two features' factors of sqrt(2 / F) meet in the small middle matrix.
Tensor byRandomFeatures(const Problem &problem, const Tensor &values) {
  Tensor waves = centredWaves(problem);
  Tensor middle = wideProduct(waves.mT(), values) *
                  (2 / static_cast<double>(problem.featureCount()));
  return matmul(waves, middle.convert(values.type()));
}

static Tensors randomFeatures(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  Tensors drawn = drawWaves(problem);
  double scale = std::sqrt(2 / static_cast<double>(problem.featureCount()));
  drawn[0] = (upcast(drawn[0]) * scale).convert(problem.points.type());
  return drawn;
}

static Tensors randomFeatureOperator(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  return {byRandomFeatures(problem, readValues(request, 1, problem.points))};
}

//===----------------------------------------------------------------------===//
// Nystrom
//===----------------------------------------------------------------------===//

Tensor pickLandmarks(const Problem &problem) {
  int64_t points = fixed(problem.points.extent(0),
                         "without landmarks, the number of points");
  int64_t count = problem.landmarkCount();
  require(count <= points, "it cannot pick {0} landmarks from {1} points",
          count, points);
  return take(problem.points,
              constantOf(problem.request.graph, int64, {count},
                         Random(problem.request.seed()).pick(count, points)));
}

/// The eigenvalues are from the ridge to about m. From I / m, each step squares
/// the residual, which starts at 1 - ridge / m.
int64_t stepsToInvert(int64_t order) {
  return std::lround(std::log2(static_cast<double>(order) / nystromRidge)) + 6;
}

/// The transpose of `a` times `b`, summed in parts that can run side by side.
static Tensor innerProducts(const Tensor &a, const Tensor &b) {
  constexpr int64_t rowsInPart = 256;
  Size parts = (a.extent(0) + (rowsInPart - 1)) / rowsInPart;
  auto split = [&](const Tensor &x) {
    return pad(x, 0, 0, parts * rowsInPart - x.extent(0))
        .reshape({parts, rowsInPart, x.extent(1)});
  };
  return matmul(split(a).mT(), split(b)).sum({0});
}

/// All of it is in float64, since the inverse would magnify any rounding of the
/// other factors, as it would the cancellation in distances by products. With
/// constant landmarks, the compiler folds the inverse.
Tensor nystrom(const Problem &problem, const Tensor &given,
               const Tensor &values) {
  int64_t order = fixed(given.extent(0), "the number of landmarks");
  Tensor landmarks = given.cast(float64);
  auto against = [&](const Tensor &points) {
    return problem.kernel.at(distancesByDifferences(points, landmarks));
  };
  Tensor identity = identityMatrix(given.graph(), order, float64);
  Tensor matrix = against(landmarks) + identity * nystromRidge;
  Tensor inverse = identity / (static_cast<double>(order) + nystromRidge);
  for (int64_t step = stepsToInvert(order); step > 0; --step)
    inverse = refinedInverse(matrix, inverse, /*strict=*/true);

  Tensor cross = against(problem.points.cast(float64));
  return matmul(cross,
                matmul(inverse, innerProducts(cross, values.cast(float64))))
      .cast(values.type());
}

static Tensors nystromOperator(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  std::optional<Tensor> given = problem.otherPoints("landmarks");
  require(!given || !request.has("landmarks"),
          "it takes the landmarks or their number, not both");
  return {nystrom(problem, given ? *given : pickLandmarks(problem),
                  readValues(request, 1, problem.points))};
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

static Tensors fftOperator(Request &request) {
  return {convolveOnGrid(request, request.floats(0, "values", 2),
                         spacingOf(request))};
}

std::vector<LibraryGraph> kernelGraphs() {
  constexpr llvm::StringLiteral featureOptions =
      "kernel bandwidth features seed target memory";
  return {
      {{"direct_operator", 2, 3, "kernel bandwidth exact"}, directOperator},
      {{"fft_operator", 1, 1,
        "kernel bandwidth spacing periodic scales weights"},
       fftOperator},
      {{"random_features", 1, 1, featureOptions}, randomFeatures},
      {{"random_feature_operator", 2, 2, featureOptions},
       randomFeatureOperator},
      {{"nystrom_operator", 2, 3, "kernel bandwidth landmarks seed"},
       nystromOperator},
      {{"kernel_operator", 1, 3,
        "method tolerance kernel bandwidth exact features landmarks seed "
        "target memory grid spacing periodic scales weights"},
       kernelOperator},
  };
}

} // namespace atlas::builder
