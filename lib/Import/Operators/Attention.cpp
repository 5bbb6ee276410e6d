//===- Attention.cpp - ONNX's Attention -----------------------------------===//
//
// This follows the specification with the errata of onnx/onnx#8068, which the
// function body in libonnx 1.22 predates:
//
//  - With `nonpad_kv_seqlen`, the causal mask is aligned so that the last query
//    sees each sequence's last valid key.
//  - A query that sees no key gives zeros.
//
// What a cache holds past its valid keys, NaNs included, never reaches the
// result. Tensors are [batch, heads, tokens, features] here.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/Positions.h"
#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {
enum Input : uint8_t { Query, Key, Value, Mask, PastKey, PastValue, Lengths };

/// Which scores count. The tensors broadcast to [batch, heads, queries, keys].
/// They are kept apart because a kernel skips the tiles past a diagonal that
/// follows from the sizes, but must read any other mask.
struct Visibility {
  std::optional<Tensor> bias, kept, causal;
  /// The keys that are not a cache's padding.
  std::optional<Tensor> valid;

  Tensor apply(Tensor scores) const;
  /// Whether each query sees a key; none if all of them do.
  std::optional<Tensor> seesAnyKey(Sizes scores) const;
};
} // namespace

constexpr double infinity = std::numeric_limits<double>::infinity();

static void narrowTo(std::optional<Tensor> &mask, const Tensor &condition) {
  mask = mask ? *mask & condition : condition;
}

Tensor Visibility::apply(Tensor scores) const {
  Shape shape = scores.shape();
  if (bias)
    scores = scores + bias->convert(scores.element()).broadcastTo(shape);
  for (const std::optional<Tensor> &mask : {kept, causal})
    if (mask)
      scores = scores.where(mask->broadcastTo(shape), -infinity);
  return scores;
}

std::optional<Tensor> Visibility::seesAnyKey(Sizes scores) const {
  std::optional<Tensor> seen = kept;
  if (bias)
    narrowTo(seen, bias->compare(CompareKind::Ne, -infinity));
  if (!seen)
    return std::nullopt;
  if (causal)
    narrowTo(seen, *causal);
  Shape shape = seen->graph().broadcasting.commonShape(
      seen->shape(), {1, 1, 1, scores.back()});
  mlir::Type i32 = seen->graph().builder.getI32Type();
  return seen->broadcastTo(shape).cast(i32).reduce(ReduceKind::Max, {3}) > 0;
}

/// From opset 24, a mask may end before the keys do, and hides the rest.
static void addMask(Visibility &visibility, const Node &node, Tensor mask,
                    const Expr &keys) {
  bool isBoolean = mask.element().isInteger(1);
  if (!isBoolean && !mask.isFloat())
    mask = mask.cast(node.graph.builder.getF32Type());
  if (node.version() >= 24 && mask.rank() > 0 && mask.extent(-1) != keys) {
    Shape shape = mask.shape();
    Expr length = std::exchange(shape.back(), keys);
    require(!provablyLess(keys, length),
            "its mask {0} is longer than its {1} keys", toString(mask.shape()),
            keys);
    checkPositions(node.graph.iota(length), keys);
    visibility.valid = node.graph.iota(keys).unsqueeze(0) < length;
    visibility.kept = visibility.valid; // A bias would leave a NaN a NaN.
    mask = mask.pad(isBoolean ? 0 : -infinity, Shape(shape.size()), shape);
  }
  (isBoolean ? visibility.kept : visibility.bias) = mask;
}

static Visibility findVisibility(const Node &node, Sizes scores) {
  const Expr &queries = scores[2], &keys = scores[3];
  Tensor row = node.graph.iota(queries).along(0, 2);
  Tensor column = node.graph.iota(keys);
  std::optional<Tensor> past = node.optionalInput(PastKey);
  Expr diagonal = past ? past->extent(2) : 0;

  Visibility visibility;
  if (std::optional<Tensor> mask = node.optionalInput(Mask))
    addMask(visibility, node, *mask, keys);
  if (std::optional<Tensor> given = node.optionalInput(Lengths)) {
    Tensor lengths = given->assertBetween(0, scores[3], "a number of keys")
                         .broadcastTo({scores[0]})
                         .along(0, 4);
    Tensor isValid = column < lengths;
    narrowTo(visibility.valid, isValid);
    bool followsLengths = node.integer("is_causal") && !past;
    narrowTo(visibility.kept, followsLengths && queries != 1
                                  ? column <= row + lengths - queries
                                  : isValid);
    if (followsLengths) // No sequence's own diagonal lies past this one.
      diagonal = keys - queries;
  }
  if (node.integer("is_causal") && !provablyLess(keys - 2, diagonal))
    visibility.causal = column <= row + diagonal;
  return visibility;
}

static Tensor inHeads(const Node &node, Input input, llvm::StringRef heads) {
  Tensor x = node.input(input);
  require(x.rank() == node.input(Query).rank(),
          "its queries, keys and values differ in rank");
  return x.rank() == 4 ? x : splitHeads(x, node.integer(heads));
}

static Tensor scaledProducts(const Node &node, const Tensor &query,
                             const Tensor &key) {
  // Before they are scaled, the products may be too large for 16 bits.
  mlir::Type element = query.element();
  Tensor products =
      matmul(query, shareHeads(key, query.extent(1)).moveAxis(2, 3),
             is16BitFloat(element) ? node.graph.builder.getF32Type() : element);
  if (node.has("scale"))
    return products * node.real("scale");
  return products /
         products.like(query.extent(3)).apply(UnaryKind::Sqrt).folded();
}

static Tensor softmax(const Node &node, Tensor scores) {
  if (node.has("softmax_precision") &&
      node.elementType("softmax_precision").isF64())
    scores = scores.convert(node.graph.builder.getF64Type());
  return softmaxOver(scores, {3});
}

static Results attention(const Node &node) {
  Tensor query = inHeads(node, Query, "q_num_heads");
  Tensor key = inHeads(node, Key, "kv_num_heads");
  Tensor value = inHeads(node, Value, "kv_num_heads");
  if (node.optionalInput(PastKey) || node.optionalInput(PastValue)) {
    key = concat({node.input(PastKey), key}, 2);
    value = concat({node.input(PastValue), value}, 2);
  }

  Tensor products = scaledProducts(node, query, key), capped = products;
  if (double cap = node.real("softcap"); cap > 0)
    capped = (products / cap).apply(UnaryKind::Tanh) * cap;
  Visibility visibility = findVisibility(node, products.shape());
  // In the queries' type, so that a 16-bit bias needs no wider copy.
  Tensor scores = visibility.apply(capped.convert(query.element()));
  Tensor weights = softmax(node, scores.upcast());

  // A weight of zero would not hide a NaN.
  Tensor validValues = visibility.valid
                           ? value.where(visibility.valid->moveAxis(-1, -2), 0)
                           : value;
  Tensor y = matmul(weights.convert(value.element()),
                    shareHeads(validValues, query.extent(1)));
  if (std::optional<Tensor> seesAny = visibility.seesAnyKey(scores.shape())) {
    y = y.where(*seesAny, 0);
    weights = weights.where(*seesAny, 0);
  }

  std::array stages{products, capped, scores, weights};
  int64_t stage = node.integer("qk_matmul_output_mode");
  require(stage >= 0 && stage < std::ssize(stages),
          "its qk_matmul_output_mode cannot be {0}", stage);
  y = y.convert(query.element());
  return {node.input(Query).rank() == 4 ? y : mergeHeads(y), key, value,
          stages[stage].convert(query.element())};
}

OperatorTable attentionOperators() { return {{"Attention", attention}}; }

} // namespace atlas::importer
