//===- Kernels.cpp - Kernel operators on scattered points -----------------===//
//
// Each computes K V, where K holds a kernel of the distance between each pair
// of points.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "atlas/Analysis/Target.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <numbers>

namespace atlas::builder {

RadialKernel::RadialKernel(const Call &call)
    : bandwidth(call.positive("bandwidth", 1)) {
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

namespace {
/// Points and their values, and the hardware that the options describe.
struct Problem {
  Problem(const Request &request, Tensor points);

  double count() const { return static_cast<double>(points.extent(0).max()); }
  bool isLargeCard() const { return target->multiprocessors >= 80; }
  double memoryBytes() const;
  bool sumsDifferences() const;
  int64_t featureCount() const;
  int64_t landmarkCount() const {
    return request.count("landmarks",
                         std::clamp<int64_t>(points.extent(0).max(), 1, 100));
  }

  const Request &request;
  Tensor points;
  int64_t dimensions;
  RadialKernel kernel;
  const Target *target = nullptr;
};
} // namespace

Problem::Problem(const Request &request, Tensor given)
    : request(request), points(std::move(given)),
      dimensions(fixed(points.extent(1), "the points' dimension")),
      kernel(request) {
  // A card that the compiler doesn't know is like the last one before it.
  std::string name = request.text("target", "sm_80");
  target = Target::lookup(name);
  llvm::StringRef digits = name;
  if (int capability = 0; !target && digits.consume_front("sm_") &&
                          llvm::to_integer(digits, capability))
    for (const Target &known : Target::all())
      if (!known.isCpu() && known.capability <= capability)
        target = &known;
  require(target != nullptr, "its target '{0}' is neither cpu nor sm_NN", name);
}

double Problem::memoryBytes() const {
  constexpr double gibibyte = 1 << 30;
  return request.positive("memory", (isLargeCard() ? 16 : 4) * gibibyte);
}

/// |x|^2 + |y|^2 - 2 x.y cancels. The Laplacian's square root magnifies that.
bool Problem::sumsDifferences() const {
  return request.flag("exact", !points.type().isNarrow()) ||
         kernel.kind == RadialKernel::Laplacian;
}

int64_t Problem::featureCount() const {
  constexpr int64_t fewest = 256;
  int64_t features = isLargeCard() ? 2048 : 1024;
  if (target->isCpu())
    features = 512;
  while (features > fewest &&
         count() * static_cast<double>(features * sizeof(float)) >
             memoryBytes())
    features /= 2;
  return request.count("features", features);
}

static Tensor readValues(const Request &request, size_t position,
                         const Tensor &sources) {
  Tensor values = request.floats(position, "values", 2, 2);
  requireShape(values, {sources.extent(0), values.extent(1)}, "the values");
  require(values.type() == sources.type(),
          "the points are of {0}, but the values of {1}", sources.type().name,
          values.type().name);
  return values;
}

/// A third input of other points, if there is one.
static std::optional<Tensor> readOtherPoints(const Problem &problem,
                                             llvm::StringRef what) {
  if (!problem.request.hasInput(2))
    return std::nullopt;
  Tensor others = problem.request.floats(2, what, 2, 2);
  requireShape(others, {others.extent(0), problem.dimensions},
               ("the " + what).str());
  return others;
}

//===----------------------------------------------------------------------===//
// Direct
//===----------------------------------------------------------------------===//

static Tensor distancesByProducts(const Tensor &x, const Tensor &y) {
  auto norms = [](const Tensor &points) {
    return (widened(points) * widened(points)).sum({1});
  };
  return maximum(norms(x).unsqueeze(1) + norms(y) - wideProduct(x, y.mT()) * 2,
                 0);
}

static Tensor distancesByDifferences(const Tensor &x, const Tensor &y) {
  // The compiler knows a distance by its sum, which one coordinate wouldn't
  // need.
  if (x.extent(1) == 1)
    return distancesByDifferences(pad(x, 1, 0, 1), pad(y, 1, 0, 1));
  Tensor differences = x.unsqueeze(1) - y;
  return widened(differences * differences).sum({2});
}

/// Calls `part` on each run of `step` along a fixed axis, and joins the
/// results.
static Tensor inParts(const Tensor &x, int64_t axis, int64_t step,
                      llvm::function_ref<Tensor(const Tensor &)> part) {
  if (!x.extent(axis).isFixed() || x.extent(axis).max() <= step)
    return part(x);
  Tensors parts;
  for (int64_t first = 0; first < x.extent(axis).max(); first += step)
    parts.push_back(part(x.slice(axis, first, first + step)));
  return concat(parts, axis);
}

static Tensor direct(const Problem &problem, const Tensor &sources,
                     const Tensor &values) {
  // Up to this many dimensions and columns, the matrix is never stored. Beyond,
  // it is stored a band at a time.
  constexpr int64_t mostFused = 256, rowsInBand = 1024;
  auto weights = [&](const Tensor &targets) {
    return problem.kernel
        .at(problem.sumsDifferences() ? distancesByDifferences(targets, sources)
                                      : distancesByProducts(targets, sources))
        .convert(values.type());
  };
  if (problem.dimensions > mostFused || values.type() == float64)
    return inParts(problem.points, 0, rowsInBand, [&](const Tensor &band) {
      return matmul(weights(band), values);
    });
  Tensor matrix = weights(problem.points);
  return inParts(values, 1, mostFused, [&](const Tensor &columns) {
    return matmul(matrix, columns);
  });
}

static Tensors directOperator(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  Tensor sources = readOtherPoints(problem, "sources").value_or(problem.points);
  return {direct(problem, sources, readValues(request, 1, sources))};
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
  // The Laplacian's spectrum has a tail that float16 can't hold. A wave so
  // short is noise at any frequency.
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

/// The two features' factors of sqrt(2 / F) meet in the small middle matrix.
static Tensor byRandomFeatures(const Problem &problem, const Tensor &values) {
  Tensor waves = drawWaves(problem).front();
  Tensor middle = wideProduct(waves.mT(), values) *
                  (2 / static_cast<double>(problem.featureCount()));
  return matmul(waves, middle.convert(values.type()));
}

static Tensors randomFeatures(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  Tensors drawn = drawWaves(problem);
  double scale = std::sqrt(2 / static_cast<double>(problem.featureCount()));
  drawn[0] = (widened(drawn[0]) * scale).convert(problem.points.type());
  return drawn;
}

static Tensors randomFeatureOperator(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  return {byRandomFeatures(problem, readValues(request, 1, problem.points))};
}

//===----------------------------------------------------------------------===//
// Nystrom
//===----------------------------------------------------------------------===//

constexpr double ridge = 1e-6;

/// Distinct points at random, by Floyd's method.
static Tensor pickLandmarks(const Problem &problem) {
  int64_t points = fixed(problem.points.extent(0),
                         "without landmarks, the number of points");
  int64_t count = problem.landmarkCount();
  require(count <= points, "it cannot pick {0} landmarks from {1} points",
          count, points);
  Random random(problem.request.seed());
  llvm::SetVector<int64_t, std::vector<int64_t>> picked;
  for (int64_t last : llvm::seq(points - count, points))
    if (!picked.insert(static_cast<int64_t>(random.bits() % (last + 1))))
      picked.insert(last);
  return take(problem.points, constantOf(problem.request.graph, int64, {count},
                                         picked.takeVector()));
}

/// The eigenvalues are from `ridge` to about m. From I / m, each step squares
/// the residual, which starts at 1 - ridge / m.
static int64_t stepsToInvert(int64_t order) {
  return std::lround(std::log2(static_cast<double>(order) / ridge)) + 6;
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
/// other factors. With constant landmarks, the compiler folds the inverse.
static Tensor nystrom(const Problem &problem, const Tensor &given,
                      const Tensor &values) {
  int64_t order = fixed(given.extent(0), "the number of landmarks");
  Tensor centre = given.cast(float64).mean({0});
  Tensor landmarks = given.cast(float64) - centre;
  auto against = [&](const Tensor &points) {
    return problem.kernel.at(distancesByProducts(points, landmarks));
  };
  Tensor identity = identityMatrix(given.graph(), order, float64);
  Tensor matrix = against(landmarks) + identity * ridge;
  Tensor inverse = identity / (static_cast<double>(order) + ridge);
  for (int64_t step = stepsToInvert(order); step > 0; --step)
    inverse = refinedInverse(matrix, inverse, /*strict=*/true);

  Tensor cross = against(problem.points.cast(float64) - centre);
  return matmul(cross,
                matmul(inverse, innerProducts(cross, values.cast(float64))))
      .cast(values.type());
}

static Tensors nystromOperator(Request &request) {
  Problem problem(request, request.floats(0, "points", 2, 2));
  std::optional<Tensor> given = readOtherPoints(problem, "landmarks");
  require(!given || !request.has("landmarks"),
          "it takes the landmarks or their number, not both");
  return {nystrom(problem, given ? *given : pickLandmarks(problem),
                  readValues(request, 1, problem.points))};
}

//===----------------------------------------------------------------------===//
// The choice
//===----------------------------------------------------------------------===//

static std::string chooseMethod(const Problem &problem, const Tensor &values) {
  constexpr int64_t fewDimensions = 8;
  // In seconds, and in plain float32 operations.
  constexpr double launch = 2e-6, functionCost = 30, doubleCost = 4;
  const Target &target = *problem.target;
  double plainRate = target.isCpu()
                         ? 1e11
                         : 2e11 * static_cast<double>(target.multiprocessors);
  double productRate =
      values.type().isNarrow()
          ? std::max(target.tensorFlopsPerSecond / 2, plainRate)
          : plainRate;
  auto products =
      static_cast<double>(2 * (problem.dimensions + values.extent(1).max()));
  auto timeOfEntry = [&](double rate) {
    return products / rate + functionCost / plainRate;
  };

  double n = problem.count();
  auto features = static_cast<double>(problem.featureCount());
  int64_t landmarks = problem.landmarkCount();
  bool prefersNystrom = problem.points.extent(0).isFixed() &&
                        (problem.dimensions <= fewDimensions ||
                         n * features * sizeof(float) > problem.memoryBytes());
  double exact =
      n * n * timeOfEntry(problem.sumsDifferences() ? plainRate : productRate);
  double approximate = 2 * n * features * timeOfEntry(productRate) + launch;
  if (prefersNystrom) {
    auto m = static_cast<double>(landmarks);
    approximate = n * m * doubleCost * timeOfEntry(plainRate) +
                  static_cast<double>(2 * stepsToInvert(landmarks)) *
                      (launch + 2 * m * m * m * doubleCost / plainRate);
  }
  if (exact <= approximate)
    return "direct";
  return prefersNystrom ? "nystrom" : "random_features";
}

static Tensor onGrid(const Request &request) {
  require(!request.hasInput(1), "it takes points or a grid, not both");
  Tensor values = request.floats(0, "values", 2, 2);
  std::vector<int64_t> grid = request.integers("grid");
  Shape shape(grid.begin(), grid.end());
  shape.push_back(values.extent(1));
  return convolveOnGrid(request, values.reshape(shape)).reshape(values.shape());
}

static Tensors kernelOperator(Request &request) {
  std::string method = request.choice(
      "method", {"auto", "direct", "fft", "nystrom", "random_features"});
  auto report = [&](const std::string &chosen,
                    const Tensor &product) -> Tensors {
    bool isExact = chosen == "direct" || chosen == "fft";
    request.choices = {{"method", chosen},
                       {"approximate", isExact ? "0" : "1"}};
    return {product};
  };
  if (request.has("grid") && (method == "auto" || method == "fft"))
    return report("fft", onGrid(request));
  require(method != "fft", "the FFT needs a grid");
  for (const char *name : {"grid", "spacing", "periodic", "scales", "weights"})
    require(!request.has(name), "the option '{0}' is for the FFT alone", name);

  Problem problem(request, request.floats(1, "points", 2, 2));
  Tensor values = readValues(request, 0, problem.points);
  if (method == "auto")
    method = chooseMethod(problem, values);
  if (method == "direct")
    return report(method, direct(problem, problem.points, values));
  return report(method, method == "nystrom"
                            ? nystrom(problem, pickLandmarks(problem), values)
                            : byRandomFeatures(problem, values));
}

static Tensors fftOperator(Request &request) {
  return {convolveOnGrid(request, request.floats(0, "values", 2))};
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
      {{"kernel_operator", 1, 2,
        "method kernel bandwidth exact features landmarks seed target memory "
        "grid spacing periodic scales weights"},
       kernelOperator},
  };
}

} // namespace atlas::builder
