//===- NGrams.cpp - TfIdfVectorizer, on integers --------------------------===//

#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sorting.h"

namespace atlas::importer {

/// How often each row of `grams` occurs in each row of `x`, with its items
/// `spacing` apart.
static Tensor countGrams(const Tensor &x, const Tensor &grams,
                         int64_t spacing) {
  int64_t length = grams.extent(1).constantTerm();
  Expr starts = max(x.extent(1) - (length - 1) * spacing, 0);
  Tensor matches = x.graph().scalar(x.graph().builder.getI1Type(), 1);
  for (int64_t i : range(0, length))
    matches = matches & x.slice(1, i * spacing, starts)
                            .unsqueeze(1)
                            .equals(grams.slice(1, i, 1));
  return matches.cast(x.graph().builder.getF32Type())
      .reduce(ReduceKind::Sum, {2});
}

static Results tfIdf(const Node &node) {
  constexpr int64_t maxGramLength = 16, maxSkipped = 64;
  Graph &graph = node.graph;
  Tensor input = node.input(0).cast(graph.builder.getI64Type());
  require(input.rank() == 1 || input.rank() == 2,
          "its input must have rank 1 or 2");
  Tensor x = input.rank() == 1 ? input.unsqueeze(0) : input;
  Integers pool = node.integers("pool_int64s"),
           starts = node.integers("ngram_counts");
  Integers places = node.integers("ngram_indexes");
  int64_t skips = node.integer("max_skip_count");
  require(std::ssize(starts) <= maxGramLength && skips >= 0 &&
              skips <= maxSkipped,
          "it takes n-grams of at most {0} items, and skips at most {1}",
          maxGramLength, maxSkipped);
  starts.push_back(std::ssize(pool));
  require(!pool.empty() && !places.empty() && starts.front() == 0 &&
              llvm::is_sorted(starts) &&
              *llvm::max_element(places) < maxElements,
          "its pool_int64s, ngram_counts and ngram_indexes do not agree");

  Tensor items = graph.sizes(Shape(Axes(pool))),
         zero = graph.scalar(graph.builder.getF32Type(), 0);
  Tensors counts;
  for (int64_t n : range(1, std::ssize(starts))) {
    int64_t size = starts[n] - starts[n - 1];
    Tensor grams = items.slice(0, starts[n - 1], size).reshape({size / n, n});
    Tensor total = zero.broadcastTo({x.extent(0), size / n, 1});
    if (n >= node.integer("min_gram_length") &&
        n <= node.integer("max_gram_length"))
      for (int64_t skip : range(0, n == 1 ? 1 : skips + 1))
        total = total + countGrams(x, grams, skip + 1);
    counts.push_back(total);
  }

  Shape shape = input.shape();
  shape.back() = *llvm::max_element(places) + 1;
  Tensor all = concat(counts, 1);
  require(all.extent(1) == std::ssize(places),
          "it needs an index for each of {0} n-grams", all.extent(1));
  Tensor y = scatterSlices(zero.broadcastTo({1, shape.back(), x.extent(0)}),
                           graph.sizes(Shape(Axes(places))).unsqueeze(0),
                           all.transpose({2, 1, 0}), ReduceKind::Sum)
                 .transpose({0, 2, 1})
                 .reshape(shape);
  llvm::StringRef mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF")
    y = y.atMost(1);
  return mode != "TF" && node.has("weights")
             ? y * graph.vector(y.element(), node.reals("weights"))
             : y;
}

OperatorTable nGramOperators() { return {{"TfIdfVectorizer", tfIdf}}; }

} // namespace atlas::importer
