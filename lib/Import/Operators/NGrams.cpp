//===- NGrams.cpp - TfIdfVectorizer, on integers --------------------------===//

#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sorting.h"

namespace atlas::importer {

namespace {
/// Numbers a set of integers by their order.
class Numbering {
public:
  explicit Numbering(Integers members) : sorted(std::move(members)) {
    llvm::sort(sorted);
    sorted.erase(llvm::unique(sorted), sorted.end());
  }

  int64_t size() const { return std::ssize(sorted); }
  int64_t operator()(int64_t member) const {
    return llvm::lower_bound(sorted, member) - sorted.begin();
  }
  /// For each element of a matrix; -1 for those that aren't members.
  Tensor operator()(const Tensor &x) const {
    // A table of up to this many entries for each member replaces the search.
    constexpr uint64_t maxSparseness = 16;
    uint64_t span = static_cast<uint64_t>(sorted.back()) -
                    static_cast<uint64_t>(sorted.front());
    if (span < maxSparseness * sorted.size() &&
        llvm::isInt<32>(sorted.front())) {
      // The last entry is for the index -1.
      Shape numbers(span + 2, -1);
      for (auto [number, member] : llvm::enumerate(sorted))
        numbers[member - sorted.front()] = static_cast<int64_t>(number);
      Tensor isWithin = (x >= sorted.front()) & (x <= sorted.back());
      return x.graph().sizes(numbers).gather(
          (x - sorted.front()).where(isWithin, -1), 0);
    }
    Tensor table = x.graph().sizes(Shape(Axes(sorted)));
    Tensor place =
        table.search(x.reshape({product(x.shape())})).reshape(x.shape());
    return place.where(table.gather(place, 0).equals(x), -1).stored();
  }

private:
  Integers sorted;
};
} // namespace

/// For each start in each row of `tokens`, the entry of `places` for the one of
/// `grams` that begins there with its items `spacing` apart; or -1. Both are
/// numbered by a vocabulary of `words`. It walks a trie, a level at a time.
static Tensor findGrams(const Tensor &tokens, Axes grams, Axes places,
                        int64_t words, int64_t spacing) {
  int64_t length = std::ssize(grams) / std::ssize(places), count = words;
  Expr starts = max(tokens.extent(1) - (length - 1) * spacing, 0);
  Tensor found = tokens.slice(1, 0, starts);
  Integers nodes;
  for (int64_t gram : range(0, std::ssize(places)))
    nodes.push_back(grams[gram * length]);
  for (int64_t i : range(1, length)) {
    for (auto [gram, node] : llvm::enumerate(nodes))
      node = node * words + grams[gram * length + i];
    Numbering level(nodes);
    for (int64_t &node : nodes)
      node = level(node);
    Tensor next = tokens.slice(1, i * spacing, starts);
    found = level((found * words + next).where((found >= 0) & (next >= 0), -1));
    count = level.size();
  }
  // The last entry is for the index -1.
  Shape entries(count + 1, -1);
  for (auto [node, place] : llvm::zip_equal(nodes, places)) {
    require(entries[node] == -1, "its pool has an n-gram twice");
    entries[node] = place;
  }
  return tokens.graph().sizes(entries).gather(found, 0);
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
              llvm::is_sorted(starts) && *llvm::min_element(places) >= 0 &&
              *llvm::max_element(places) < maxElements,
          "its pool_int64s, ngram_counts and ngram_indexes do not agree");

  int64_t total = 0;
  for (int64_t n : range(1, std::ssize(starts))) {
    require((starts[n] - starts[n - 1]) % n == 0,
            "its pool does not hold whole {0}-grams", n);
    total += (starts[n] - starts[n - 1]) / n;
  }
  require(total == std::ssize(places),
          "it needs an index for each of {0} n-grams", total);

  Numbering vocabulary(pool);
  for (int64_t &item : pool)
    item = vocabulary(item);
  Tensor tokens = vocabulary(x);
  Shape shape = input.shape();
  shape.back() = *llvm::max_element(places) + 1;
  Tensor one = graph.scalar(graph.builder.getI32Type(), 1);
  Tensors found{graph.size(-1).broadcastTo({x.extent(0), 0})};
  Axes rest = places;
  for (int64_t n : range(1, std::ssize(starts))) {
    Axes grams = Axes(pool).slice(starts[n - 1], starts[n] - starts[n - 1]);
    Axes own = rest.take_front(grams.size() / n);
    rest = rest.drop_front(own.size());
    if (!own.empty() && n >= node.integer("min_gram_length") &&
        n <= node.integer("max_gram_length"))
      for (int64_t skip : range(0, n == 1 ? 1 : skips + 1))
        found.push_back(
            findGrams(tokens, grams, own, vocabulary.size(), skip + 1));
  }
  Tensor all = concat(found, 1);
  Tensor y =
      scatterSlices(one.like(0).broadcastTo({x.extent(0), shape.back(), 1}),
                    all, one.broadcastTo({x.extent(0), all.extent(1), 1}),
                    ReduceKind::Sum)
          .cast(graph.builder.getF32Type())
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
