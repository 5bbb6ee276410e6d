// Builds a graph in C++, compiles it and runs it: a ridge regression on
// polynomial features, fitted to any number of samples in one run.
//
//   builder-example [cpu|cuda]

#include "atlas/library.hpp"
#include "atlas/runtime.hpp"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <unistd.h>

using namespace atlas::builder;

static GraphBuilder regression() {
  GraphBuilder g;
  Size samples = g.dim("samples", 8, 4096);
  Tensor x = g.input("x", {samples, 1}), y = g.input("y", {samples, 1});
  Tensor basis = library::polynomialFeatures(
      x,
      {{"degree", 3}, {"form", "monomials"}, {"coefficients", {1, 1, 1, 1}}});
  Tensor identity = equal(g.iota(4).unsqueeze(1), g.iota(4)).cast(float32);
  Tensor gram = matmul(basis.mT(), basis) / samples + identity * 1e-6;
  Tensor inverse = library::inverse(gram, {{"condition", 1000}}).inverse;
  g.output("fit", matmul(inverse, matmul(basis.mT(), y) / samples));
  return g;
}

static void fit(const std::string &device) {
  std::string path = std::filesystem::temp_directory_path() /
                     ("regression" + std::to_string(getpid()) + ".atlas");
  regression().compile(path, {"--precision", "fp32", "--target",
                              device == "cpu" ? "cpu_native" : "cuda"});
  atlas::runtime::Model model(path, device);
  std::filesystem::remove(path);

  std::vector<float> x, y;
  for (int i = -100; i <= 100; ++i) {
    float at = x.emplace_back(static_cast<float>(i) / 100);
    y.push_back(2 - at + 3 * at * at * at);
  }
  std::array<int64_t, 2> shape{std::ssize(x), 1};
  std::array<atlas_tensor, 2> inputs{
      {{x.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 2, shape.data()},
       {y.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 2, shape.data()}}};
  std::array<float, 4> c{};
  atlas_buffer output{c.data(), ATLAS_HOST_MEMORY, sizeof c};
  atlas::runtime::Context(model).run(inputs, {&output, 1});
  std::printf("y = %.2f %+.2f x %+.2f x^2 %+.2f x^3\n", c[0], c[1], c[2], c[3]);
}

int main(int argc, char **argv) {
  try {
    fit(argc > 1 ? argv[1] : "cpu");
  } catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
