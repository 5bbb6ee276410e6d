//===- KernelChoice.cpp - The kernel operator that suits a problem --------===//
//
// An approximation is chosen only if a tolerance is given, and it is estimated
// to be both within that and quicker than Direct. How far off it would be
// depends on where the points lie beside the bandwidth, so with no points to
// look at, none is.
//
//===----------------------------------------------------------------------===//

#include "lib/Library/PointSet.h"

#include "lib/Device/Device.h"

#include <cfloat>
#include <numeric>

namespace atlas::builder {
namespace {

struct Choice {
  std::string method;
  /// None if it is unknown.
  std::optional<double> error;
};

/// Estimates each method's time, in seconds.
class Clock {
public:
  Clock(const Problem &problem, const Tensor &values);

  double direct(Distances distances) const {
    return n * n *
           entry(distances == Distances::Differences ? plainRate : productRate);
  }
  double randomFeatures() const {
    auto features = static_cast<double>(problem.featureCount());
    return 2 * n * features * entry(productRate) + launch;
  }
  double nystrom() const {
    auto m = static_cast<double>(problem.landmarkCount());
    auto steps = static_cast<double>(stepsToInvert(problem.landmarkCount()));
    return n * m * doubleCost * entry(plainRate) +
           2 * steps * (launch + 2 * m * m * m * doubleCost / plainRate);
  }

private:
  static constexpr double launch = 2e-6;
  /// In plain float32 operations.
  static constexpr double functionCost = 30, doubleCost = 4;

  double entry(double rate) const {
    return products / rate + functionCost / plainRate;
  }

  const Problem &problem;
  double n, products, plainRate, productRate;
};

} // namespace

Clock::Clock(const Problem &problem, const Tensor &values)
    : problem(problem), n(problem.count()),
      products(2 * static_cast<double>(problem.dimensions +
                                       values.extent(1).max())) {
  const Device &target = *problem.target;
  plainRate = target.isCpu()
                  ? 1e11
                  : 2e11 * static_cast<double>(target.multiprocessors);
  productRate = values.type().is16BitFloat()
                    ? std::max(target.tensorFlopsPerSecond / 2, plainRate)
                    : plainRate;
}

static double toleranceOf(const Request &request) {
  double tolerance = request.real("tolerance", 0);
  require(tolerance >= 0, "its tolerance cannot be negative");
  return tolerance;
}

static Choice assess(const std::string &method, const Problem &problem,
                     const std::optional<PointSet> &sample) {
  if (method == "direct")
    return {method, 0};
  if (!sample)
    return {method, std::nullopt};
  return {method, method == "nystrom" ? sample->nystromError(problem)
                                      : sample->randomFeatureError(problem)};
}

static Choice choose(const Problem &problem, const Tensor &values,
                     const std::optional<PointSet> &sample,
                     Distances distances) {
  constexpr int64_t fewDimensions = 8;
  if (toleranceOf(problem.request) == 0)
    return {"direct", 0};
  Clock clock(problem, values);
  double featureBytes = problem.count() * sizeof(float) *
                        static_cast<double>(problem.featureCount());
  bool featuresFit = featureBytes <= problem.memoryBytes();
  std::vector<std::string> methods;
  if (featuresFit && clock.randomFeatures() < clock.direct(distances))
    methods.emplace_back("random_features");
  if (problem.points.extent(0).isFixed() &&
      clock.nystrom() < clock.direct(distances))
    methods.emplace(problem.dimensions <= fewDimensions ? methods.begin()
                                                        : methods.end(),
                    "nystrom");
  for (const std::string &method : methods)
    if (Choice choice = assess(method, problem, sample);
        choice.error && *choice.error <= toleranceOf(problem.request))
      return choice;
  return {"direct", 0};
}

/// Refuses a method that was asked for, if it misses a tolerance that was too.
static void report(Request &request, const Choice &choice) {
  if (request.has("tolerance") && choice.method != "direct") {
    require(choice.error.has_value(),
            "to be held to a tolerance, {0} needs constant points or a sample",
            choice.method);
    require(choice.error <= toleranceOf(request),
            "{0} would be off by about {1:e1}, which is over its tolerance",
            choice.method, choice.error.value_or(0));
  }
  request.choices["method"] = choice.method;
  request.choices["approximate"] = choice.error == 0 ? "0" : "1";
  if (choice.error)
    request.choices["error"] = OptionValue(*choice.error).text();
}

/// The FFT is in float32, and so only exact for values that are no wider, and
/// for points that lie on the grid as nearly as float32 can tell.
static Choice fftChoice(const Request &request, const Grid &grid,
                        const Tensor &values) {
  constexpr double negligible = 1e-5;
  if (double error = grid.miss / RadialKernel(request).bandwidth;
      error > negligible)
    return {"fft", error};
  return {"fft", values.type() == float64 ? Grid::error : 0};
}

static Tensor byFft(Request &request, const Grid &grid, const Tensor &values) {
  require(llvm::all_of(grid.extents, [](int64_t extent) { return extent > 0; }),
          "each extent of the grid must be positive");
  Shape shape(grid.extents.begin(), grid.extents.end());
  Size points =
      std::accumulate(shape.begin(), shape.end(), Size(1), std::multiplies());
  requireShape(values, {points, values.extent(1)}, "the values");
  shape.push_back(values.extent(1));
  report(request, fftChoice(request, grid, values));
  request.choices["grid"] = OptionValue(grid.extents).text();
  request.choices["spacing"] = OptionValue(grid.spacing).text();
  auto convolve = [&](const Tensor &x) {
    return convolveOnGrid(request, x.reshape(shape), grid.spacing)
        .reshape(values.shape());
  };
  if (values.type() != float64)
    return convolve(values);
  // Each column is brought into float32's range.
  Tensor scale = maximum(abs(values).max({0}), DBL_MIN);
  return convolve((values / scale).cast(float32)).cast(float64) * scale;
}

static std::optional<PointSet> readSample(const Problem &problem) {
  std::optional<Tensor> given = problem.otherPoints("sample");
  std::optional<PointSet> sample =
      PointSet::read(given.value_or(problem.points));
  require(sample || !given, "the sample must be a constant");
  return sample;
}

Tensors kernelOperator(Request &request) {
  std::string method = request.choice(
      "method", {"auto", "direct", "fft", "nystrom", "random_features"});
  bool allowsFft = method == "auto" || method == "fft";
  Tensor values = request.floats(0, "values", 2, 2);
  if (request.has("grid")) {
    require(!request.hasInput(1), "it takes points or a grid, not both");
    require(allowsFft, "a grid is for the FFT; {0} takes points", method);
    return {
        byFft(request, {request.integers("grid"), spacingOf(request)}, values)};
  }

  Problem problem(request, request.floats(1, "points", 2, 2));
  require(!request.has("spacing"),
          "points have their own spacing; the option goes with a grid");
  std::optional<PointSet> known = PointSet::read(problem.points);
  std::optional<Grid> grid =
      known && allowsFft ? known->findGrid() : std::nullopt;
  if (grid && (method == "fft" ||
               fftChoice(request, *grid, values).error <= toleranceOf(request)))
    return {byFft(request, *grid, values)};
  require(method != "fft", "the FFT needs a grid, or constant points of one");
  for (const char *name : {"periodic", "scales", "weights"})
    require(!request.has(name), "the option '{0}' is for the FFT alone", name);

  values = readValues(request, 0, problem.points);
  std::optional<PointSet> sample = readSample(problem);
  Distances distances = chooseDistances(problem, problem.points);
  Choice choice = method == "auto" ? choose(problem, values, sample, distances)
                                   : assess(method, problem, sample);
  if (choice.method == "direct" && distances == Distances::Products)
    choice.error = std::nullopt;
  report(request, choice);
  if (choice.method == "direct") {
    if (distances == Distances::SafeProducts)
      request.choices["safe_products"] = "1";
    return {direct(problem, problem.points, values, distances)};
  }
  return {choice.method == "nystrom"
              ? nystrom(problem, pickLandmarks(problem), values)
              : byRandomFeatures(problem, values)};
}

} // namespace atlas::builder
