//===- Features.cpp - Polynomial and Fourier features ---------------------===//

#include "lib/Library/Library.h"

#include <numbers>

namespace atlas::builder {

constexpr int64_t highestDegree = 4;

/// x, x^2... x^degree, each times its coefficient if there are any.
static Tensors powersOf(const Tensor &x, int64_t degree,
                        llvm::ArrayRef<double> coefficients) {
  Tensors powers{upcast(x)};
  while (std::ssize(powers) < degree)
    powers.push_back(powers.back() * powers.front());
  for (auto [power, coefficient] : llvm::zip(powers, coefficients))
    power = power * coefficient;
  return powers;
}

Tensor powerSum(const Tensor &x, int64_t degree,
                llvm::ArrayRef<double> coefficients) {
  Tensors powers = powersOf(x, degree, coefficients);
  Tensor sum = powers.front();
  for (const Tensor &power : llvm::drop_begin(powers))
    sum = sum + power;
  return sum.convert(x.type());
}

/// With a 1 before the elements, a monomial is a product of `degree` of them,
/// whose positions never decrease. Counting through those lists gives the
/// monomials by degree, and then in lexicographic order.
static Tensor monomials(const Tensor &x, llvm::ArrayRef<double> coefficients) {
  constexpr size_t maxMonomials = 1 << 22;
  int64_t width = fixed(x.extent(-1), "the number of features");
  size_t degree = coefficients.size() - 1;
  std::vector<std::vector<int32_t>> tables(degree);
  std::vector<double> scales;
  for (std::vector<int32_t> factors(degree);;) {
    require(scales.size() < maxMonomials,
            "{0} features have over {1} monomials of degree {2}", width,
            maxMonomials, degree);
    for (auto [table, factor] : llvm::zip_equal(tables, factors))
      table.push_back(factor);
    scales.push_back(coefficients[degree - llvm::count(factors, 0)]);
    auto full = llvm::find(factors, width);
    if (full == factors.begin())
      break;
    std::fill(full - 1, factors.end(), full[-1] + 1);
  }

  Tensor wide = upcast(x);
  Tensor terms =
      wide.op("Pad", {{"pads", {1, 0}}, {"axes", {-1}}, {"constant_value", 1}});
  std::vector<int64_t> shape{std::ssize(scales)};
  Tensor product =
      constantOf(x.graph(), float64, shape, scales).cast(wide.type());
  for (const std::vector<int32_t> &table : tables)
    product =
        product * take(terms, constantOf(x.graph(), int32, shape, table), -1);
  return product.convert(x.type());
}

static Tensors polynomialFeatures(Request &request) {
  std::string form = request.choice("form", {"sum", "concat", "monomials"});
  Tensor x = request.floats(0, "features", form == "sum" ? 0 : 1);
  int64_t degree = request.integer("degree", 1, highestDegree, 3);
  std::vector<double> coefficients;
  if (request.has("coefficients")) {
    coefficients = request.reals("coefficients");
    int64_t lowest = form == "monomials" ? 0 : 1;
    require(std::ssize(coefficients) == degree + 1 - lowest,
            "it needs a coefficient for each degree from {0} to {1}", lowest,
            degree);
  }
  if (form == "sum")
    return {powerSum(x, degree, coefficients)};
  if (form == "concat")
    return {concat(powersOf(x, degree, coefficients), -1).convert(x.type())};
  for (int64_t i = std::ssize(coefficients); i <= degree; ++i)
    coefficients.push_back(
        i == 0 ? 1 : coefficients.back() / static_cast<double>(i));
  return {monomials(x, coefficients)};
}

static Tensors fourierFeatures(Request &request) {
  Tensor x = request.floats(0, "features", 1), wide = upcast(x);
  int64_t count = request.count("frequencies");
  bool averages = request.flag("average");
  Tensor frequencies = (request.graph.iota(count) + 1).cast(wide.type()) *
                       (std::numbers::pi / static_cast<double>(count));
  Tensor angles = frequencies.unsqueeze(1) * wide.unsqueeze(-2);
  Shape flat = x.shape();
  flat.back() = flat.back() * count;
  auto gathered = [&](const Tensor &waves) {
    return averages ? waves.mean({-2}) : waves.reshape(flat);
  };
  return {concat({gathered(cos(angles)), gathered(sin(angles))}, -1)
              .convert(x.type())};
}

std::vector<LibraryGraph> featureGraphs() {
  return {
      {{"polynomial_features", 1, 1, "degree form coefficients"},
       polynomialFeatures},
      {{"fourier_features", 1, 1, "frequencies average"}, fourierFeatures},
  };
}

} // namespace atlas::builder
