//===- BuilderTest.cpp - GraphBuilder, from C++ ---------------------------===//
//
// The ops and the library are tested from Python. This tests the C++ headers.
//
//===----------------------------------------------------------------------===//

#include "atlas/library.hpp"
#include "atlas/runtime.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

using namespace atlas::builder;

namespace {

/// Runs a graph of one input and one output, on the CPU.
class Runner {
public:
  explicit Runner(const GraphBuilder &graph) : context(load(graph)) {}

  std::vector<float> operator()(const std::vector<float> &x, size_t results) {
    int64_t length = std::ssize(x);
    std::vector<float> y(results);
    atlas_tensor input{x.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &length};
    atlas_buffer output{y.data(), ATLAS_HOST_MEMORY, results * sizeof(float)};
    context.run({&input, 1}, {&output, 1});
    return y;
  }

private:
  static atlas::runtime::Model load(const GraphBuilder &graph) {
    std::string path = testing::TempDir() + std::to_string(getpid()) + ".atlas";
    graph.compile(path, {"--target", "cpu_native"});
    atlas::runtime::Model model(path, "cpu");
    std::filesystem::remove(path);
    return model;
  }

  atlas::runtime::Context context;
};

std::string messageOf(const auto &action) {
  try {
    action();
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_MISTAKE(statement, message)                                     \
  EXPECT_EQ(messageOf([&] { statement; }),                                     \
            __FILE__ ":" + std::to_string(__LINE__) + ": " message)

TEST(Builder, OperatorsBroadcast) {
  GraphBuilder g;
  Size n = g.dim("n", 1, 8);
  Tensor x = g.input("x", {n});
  Tensor table = x.unsqueeze(1) * g.constant({2}, {1, -1}) + n;
  g.output("y", where(table > 4, 1 / table, -table).mT().reshape({n * 2}));
  EXPECT_EQ(Runner(g)({1, 5, -1}, 6),
            (std::vector<float>{-4, 0.125, -2, -2, 2, -4}));
}

TEST(Builder, Sizes) {
  Size n = GraphBuilder().dim("n", 2, 8);
  EXPECT_EQ((n * 4 + 2) / 2, n + n + 1);
  EXPECT_EQ((n * 4 + 2) % 4, 2);
  EXPECT_EQ((n - 1).label(), "n - 1");
  EXPECT_EQ((n * n).max(), 64);
}

TEST(Builder, StateAndCustomOps) {
  GraphBuilder g;
  g.define(
      "// atlas.name: cube\n// atlas.signature: T -> T\n// atlas.cpu: same\n"
      "__device__ T cube(T x) { return x * x * x; }");
  Tensor total = g.state("total", g.constant({2}, {100, 200}));
  Tensor next = total + g.input("x", {2}).op("cube");
  g.update(total, next);
  g.output("y", next);
  Runner run(g);
  EXPECT_EQ(run({1, 2}, 2), (std::vector<float>{101, 208}));
  EXPECT_EQ(run({3, -2}, 2), (std::vector<float>{128, 200}));
}

TEST(Builder, Library) {
  GraphBuilder g;
  Tensor x = g.input("x", {2}).unsqueeze(1);
  library::KernelProduct k = library::kernelOperator(
      x, library::polynomialFeatures(x, {{"degree", 2}}),
      {{"kernel", "cauchy"}});
  EXPECT_EQ(k.method, "direct");
  EXPECT_FALSE(k.isApproximate);
  g.output("y", k.product);
  EXPECT_EQ(Runner(g)({1, 2}, 2),
            (std::vector<float>{2 + 6 / 2.F, 2 / 2.F + 6}));
}

TEST(Builder, TheKernelOperatorLooksAtKnownPoints) {
  GraphBuilder g;
  Tensor square = g.constant({4, 2}, {0, 0, 2, 0, 0, 1, 2, 1});
  EXPECT_EQ(library::kernelOperator(square, g.input("v", {4, 1})).method,
            "fft");

  std::vector<float> sample(1000);
  std::ranges::generate(sample, [i = 0.F]() mutable { return std::sin(++i); });
  Tensor x = g.input("x", {100000, 1});
  auto choose = [&](double bandwidth, double tolerance = 0.1) {
    return library::kernelOperator(
        x, x, g.constant({1000, 1}, sample),
        {{"bandwidth", bandwidth}, {"tolerance", tolerance}});
  };
  EXPECT_EQ(choose(0.5, 0).method, "direct");
  EXPECT_EQ(choose(0.5).method, "nystrom");
  EXPECT_LT(choose(0.5).error.value_or(1), 1e-5);
  EXPECT_EQ(choose(1e-3).method, "direct");
}

TEST(Builder, SlicesAreAsInPython) {
  Tensor x = GraphBuilder().input("x", {4});
  EXPECT_EQ(x.slice(0, -10, -20, -1).shape(), Shape{0});
  EXPECT_EQ(x.slice(0, 10, -20, -1).shape(), Shape{4});
}

TEST(Builder, EachGraphOfTheLibraryHasItsShapes) {
  using namespace library;
  GraphBuilder g;
  Tensor x = g.input("x", {6, 4}), square = g.input("square", {4, 4});
  Tensor row = g.input("row", {4}), tokens = x.unsqueeze(0);
  Memory memory{square, row, square, row, square};
  Options seeded{{"seed", 1}};
  for (const Tensor &y :
       {orthogonalize(x), deepMemory(x, memory), muonStep(x, x, x).momentum,
        fftOperator(x), directOperator({x, x}), nystromOperator({x, x}),
        randomFeatureOperator({x, x}),
        randomFeatures(x, {{"features", 4}}).features,
        fourierFeatures(x.slice(1, 0, 2), {{"frequencies", 1}}),
        classifier(x, {{"widths", {9, 4}}, {"seed", 1}})})
    EXPECT_EQ(y.shape(), x.shape());
  EXPECT_EQ(omegaGradient(x, x, x.sum({1}), memory).gradient.b2.shape(),
            row.shape());
  EXPECT_EQ(inverse(square).residual.rank(), 0);
  EXPECT_EQ(memoryStep(tokens, tokens, tokens, tokens.sum({2}),
                       {{"hidden", 3}, {"window", 2}, {"seed", 1}})
                .recalled.shape(),
            tokens.shape());
  EXPECT_EQ(transformer(x.cast(int64), seeded).shape(), (Shape{6, 4, 1000}));
  EXPECT_EQ(featurePyramid({tokens.unsqueeze(0)}, seeded)[0].shape(),
            (Shape{1, 256, 6, 4}));
}

TEST(Builder, AMistakeNamesItsLine) {
  GraphBuilder g;
  Tensor x = g.input("x", {g.dim("n", 4, 8), 3});
  EXPECT_MISTAKE(x + x.mT(), "Add: cannot broadcast [n, 3] with [3, n]");
  EXPECT_MISTAKE(matmul(x, x), "matmul: cannot multiply [n, 3] by [n, 3]");
  EXPECT_MISTAKE(x.extent(2), "a tensor of rank 2 has no axis 2");
  EXPECT_MISTAKE(library::inverse(x),
                 "inverse: a matrix of [n, 3] is not square");
  EXPECT_MISTAKE(g.compile("unwritten.atlas"), "the graph has no output");
  g.output("y", x);
  EXPECT_MISTAKE(g.compile("unwritten.atlas", {"-x"}), "unknown flag '-x'");
  EXPECT_FALSE(std::filesystem::exists("unwritten.atlas"));
}

} // namespace
