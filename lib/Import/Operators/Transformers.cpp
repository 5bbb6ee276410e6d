//===- Transformers.cpp - The fused operators of transformers -------------===//
//
// Each is spelled out again, and so fuses as the model that it came from would.
// Queries, keys and values are [batch, heads, tokens, features] here.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

using enum UnaryKind;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Adds input `index`, if there is one.
static Tensor plus(const Tensor &x, const Node &node, size_t index) {
  std::optional<Tensor> other = node.optionalInput(index);
  return other ? x + other->convert(x.element()).broadcastTo(x.shape()) : x;
}

static Tensor asIndices(const Tensor &x) {
  return x.cast(x.graph().builder.getI64Type());
}

/// Rows of a table. Unlike Gather's indices, ids don't count from the end.
static Tensor lookUp(const Tensor &table, const Tensor &ids,
                     llvm::StringRef what) {
  return table.gather(ids.assertBetween(0, table.extent(0) - 1, what), 0);
}

//===----------------------------------------------------------------------===//
// Activations and normalisations
//===----------------------------------------------------------------------===//

static Results biasGelu(const Node &node) {
  return plus(node.input(0), node, 1).apply(Gelu);
}

static Results fastGelu(const Node &node) {
  return tanhGelu(plus(node.input(0), node, 1));
}

static Results quickGelu(const Node &node) {
  Tensor x = node.input(0).upcast();
  return (x * (x * node.real("alpha")).apply(Sigmoid))
      .convert(node.input(0).element());
}

/// The result, the mean and the inverse of the deviation. Only a norm that
/// `centres` subtracts its mean.
static Results normalize(const Node &node, const Tensor &input,
                         const Tensor &scale, int64_t axis, bool centres) {
  Tensor x = input.upcast();
  Integers axes = range(x.axis(axis), x.rank());
  Tensor mean = x.mean(axes), centred = centres ? x - mean : x;
  Tensor inverse =
      ((centred * centred).mean(axes) + node.real("epsilon")).apply(Rsqrt);
  return {(centred * inverse).convert(scale.element()) *
              scale.broadcastTo(x.shape()),
          mean, inverse};
}

static Results simplifiedLayerNorm(const Node &node) {
  Results norm = normalize(node, node.input(0), node.input(1),
                           node.integer("axis"), false);
  return {norm[0], norm[2]};
}

static Results skipLayerNorm(bool centres, const Node &node) {
  Tensor sum = plus(plus(node.input(0), node, 1), node, centres ? 4 : 3);
  Results results = normalize(node, sum, node.input(2), -1, centres);
  if (centres)
    results[0] = plus(results[0], node, 3);
  results.push_back(sum);
  return results;
}

/// Inputs 2 to 6 are weights. Quantised ones have their scales in inputs 8 to
/// 12 and their zero points in 13 to 17, and are dequantised after the look-up.
static Results embedLayerNorm(bool isQuantized, const Node &node) {
  auto real = [&](const Tensor &weights, size_t index) {
    if (!isQuantized)
      return weights;
    Tensor scale = node.input(index + 6).asScalar();
    return (weights.cast(scale.element()) -
            node.input(index + 11).asScalar().cast(scale.element())) *
           scale;
  };
  auto embed = [&](size_t table, const Tensor &ids, llvm::StringRef what) {
    return real(lookUp(node.input(table), ids, what), table);
  };
  Tensor ids = node.input(0);
  require(ids.rank() == 2, "its ids must have rank 2, not {0}", ids.rank());
  Tensor positions = !isQuantized && node.optionalInput(8)
                         ? node.input(8)
                         : node.graph.iota(ids.extent(1));
  Tensor sum = embed(2, ids, "a token") + embed(3, positions, "a position");
  if (node.optionalInput(1))
    sum = sum + embed(4, node.input(1), "a segment");
  Tensor mask =
      node.optionalInput(7).value_or(ids.like(0)).broadcastTo(ids.shape());
  Tensor lengths = mask.equals(1)
                       .cast(node.graph.builder.getI32Type())
                       .reduce(ReduceKind::Sum, {1})
                       .squeeze({1});
  Tensor y = normalize(node, sum, real(node.input(5), 5), -1, true)[0];
  return {y + real(node.input(6), 6).broadcastTo(y.shape()), lengths, sum};
}

//===----------------------------------------------------------------------===//
// Heads and positions
//===----------------------------------------------------------------------===//

Tensor splitHeads(const Tensor &x, int64_t heads) {
  require(x.rank() == 3, "cannot split {0} into heads", toString(x.shape()));
  requireMultiple(x.graph(), x.extent(2), heads,
                  "cannot split {0} into {1} heads", toString(x.shape()),
                  heads);
  return x
      .reshape({x.extent(0), x.extent(1), heads, floorDiv(x.extent(2), heads)})
      .transpose({0, 2, 1, 3});
}

Tensor mergeHeads(const Tensor &x) {
  return x.transpose({0, 2, 1, 3})
      .reshape({x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

/// Rotary embedding: rotates pairs of the first features by angles, whose
/// cosines and sines are [batch, tokens, pairs].
static Tensor rotate(const Tensor &x, const Tensor &cosines,
                     const Tensor &sines, bool interleaved) {
  Expr pairs = cosines.extent(-1), rest = x.extent(3) - pairs * 2;
  require(cosines.rank() == 3 && mayBeEqual(cosines.shape(), sines.shape()) &&
              !provablyLess(rest, 0),
          "its angles {0} do not fit heads of {1}", toString(cosines.shape()),
          x.extent(3));
  checkAtMost(x.graph(), pairs * 2, x.extent(3),
              {"rotates {0} features of heads that have {1}"});
  int64_t axis = interleaved ? 4 : 3;
  auto angles = [&](const Tensor &rows) {
    return rows.unsqueeze(1).unsqueeze(axis).upcast();
  };
  Tensor turned = x.slice(3, 0, pairs * 2);
  Shape shape = turned.shape(), paired = shape;
  paired.back() = pairs;
  paired.insert(paired.begin() + axis, 2);
  Tensor both = turned.reshape(paired).upcast();
  Tensor signs = x.graph().vector(both.element(), {-1, 1}).along(axis, 5);
  turned = (both * angles(cosines) + both.reverse(axis) * signs * angles(sines))
               .convert(x.element())
               .reshape(shape);
  return concat({turned, x.slice(3, pairs * 2, max(rest, 0))}, 3);
}

/// Likewise by the angles that two tables have for `positions`, which are
/// [batch, tokens].
static Tensor rotate(const Tensor &x, const Tensor &positions,
                     const Tensor &cosines, const Tensor &sines,
                     bool interleaved) {
  Tensor each = positions.broadcastTo({x.extent(0), x.extent(2)});
  return rotate(x, lookUp(cosines, each, "a position"),
                lookUp(sines, each, "a position"), interleaved);
}

/// One position stands for a run that starts there.
static Tensor positionsOf(const Tensor &ids, const Expr &tokens) {
  return product(ids.shape()) == 1
             ? asIndices(ids).asScalar() + ids.graph().iota(tokens)
             : ids;
}

/// The columns of input `index`, a table, for the features that are rotated.
static Tensor tableOf(const Node &node, size_t index) {
  Tensor table = node.input(index);
  int64_t turned = node.integer("rotary_embedding_dim");
  return turned > 0 ? table.slice(table.axis(-1), 0, turned / 2) : table;
}

static Results rotaryEmbedding(const Node &node) {
  Tensor input = node.input(0), cosines = tableOf(node, 1),
         sines = tableOf(node, 2);
  Tensor x =
      input.rank() == 4 ? input : splitHeads(input, node.integer("num_heads"));
  if (node.integer("rotary_embedding_dim") == 0) {
    Shape shape = x.shape();
    shape[3] = cosines.extent(-1) * 2;
    x = conform(x, shape, "its angles {0} do not fit heads of {1}",
                toString(cosines.shape()), x.extent(3));
  }
  bool interleaved = node.integer("interleaved");
  std::optional<Tensor> positions = node.optionalInput(3);
  x = positions ? rotate(x, *positions, cosines, sines, interleaved)
                : rotate(x, cosines, sines, interleaved);
  return input.rank() == 4 ? x : mergeHeads(x);
}

static Results contribRotaryEmbedding(const Node &node) {
  require(!node.integer("is_packed_batching") && node.real("scale") == 1,
          "packed batches and scales are not supported");
  Tensor input = node.input(0), cosines = tableOf(node, 2),
         sines = tableOf(node, 3);
  int64_t heads = node.integer("num_heads");
  if (heads == 0 && input.rank() == 3)
    heads = fixed(floorDiv(input.extent(2), max(cosines.extent(-1) * 2, 1)),
                  "the number of heads");
  Tensor x = input.rank() == 4 ? input : splitHeads(input, heads);
  x = rotate(x, positionsOf(node.input(1), x.extent(2)), cosines, sines,
             node.integer("interleaved"));
  return input.rank() == 4 ? x : mergeHeads(x);
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

Tensor shareHeads(const Tensor &x, const Expr &heads) {
  require(x.rank() == 4, "its keys and values must have rank 4, not {0}",
          x.rank());
  Shape shape = x.shape(), copies = shape;
  require(!shape[1].isConstant() || !heads.isConstant() ||
              heads.isMultipleOf(std::max<int64_t>(shape[1].constantTerm(), 1)),
          "queries of {0} heads cannot share keys and values of {1}", heads,
          shape[1]);
  copies.insert(copies.begin() + 2, floorDiv(heads, max(shape[1], 1)));
  shape[1] = heads;
  return x.unsqueeze(2).broadcastTo(copies).reshape(shape);
}

/// Keys or values with zeros for the infinities and NaNs of the tokens that are
/// not `valid`, [batch, tokens]. Neither a finite mask nor a weight of zero
/// would hide those.
static Tensor withFinitePadding(const Tensor &x, const Tensor &valid) {
  return x.where(valid.unsqueeze(1).unsqueeze(3) | (x.apply(Abs) < infinity),
                 0);
}

static Tensor scoresOf(const Node &node, const Tensor &query,
                       const Tensor &key) {
  double scale = node.real("scale");
  if (scale == 0)
    scale = 1 / std::sqrt(fixed(query.extent(3), "the size of a head"));
  return matmul(query, shareHeads(key, query.extent(1)).transpose({0, 1, 3, 2}))
             .upcast() *
         scale;
}

/// `sink` is one more score for each head, whose value is zero.
static Tensor attend(const Tensor &scores, const Tensor &value,
                     const std::optional<Tensor> &sink = {}) {
  Tensor peak = scores.reduce(ReduceKind::Max, {3});
  if (sink)
    peak = peak.atLeast(*sink);
  Tensor weights = (scores - peak).apply(Exp),
         total = weights.reduce(ReduceKind::Sum, {3});
  if (sink)
    total = total + (*sink - peak).apply(Exp);
  return mergeHeads(matmul((weights / total).convert(value.element()),
                           shareHeads(value, scores.extent(1))));
}

/// Which scores count. `mask` has each batch's number of keys, or their ends
/// and then their starts, or a flag for each key or each score.
static Tensor keptBy(const Tensor &mask, Sizes scores) {
  const Expr &batch = scores[0];
  if (mask.rank() != 1) {
    require(mask.rank() == 2 || mask.rank() == 3,
            "a mask of rank {0} is not supported", mask.rank());
    return ((mask.rank() == 2 ? mask.unsqueeze(1) : mask) > 0).unsqueeze(1);
  }
  bool hasStarts = mask.extent(0) == batch * 2;
  if (!hasStarts) {
    require(mayBeEqual(mask.extent(0), batch),
            "a mask of {0} for {1} sequences is not supported",
            toString(mask.shape()), batch);
    checkEqual(mask.graph(), mask.extent(0), batch,
               {"was compiled for a mask of {1} lengths, not {0}",
                /*isAssumed=*/true});
  }
  Tensor keys = mask.graph().iota(scores[3]), bounds = asIndices(mask);
  Tensor kept = keys < bounds.slice(0, 0, batch).along(0, 4);
  return !hasStarts
             ? kept
             : kept & (keys >= bounds.slice(0, batch, batch).along(0, 4));
}

/// The first `past` keys are before every query. Inputs `mask` and 5 are
/// optional. A cache's masked keys may never have been written.
static Tensor maskedAttention(const Node &node, const Tensor &query, Tensor key,
                              Tensor value, const Expr &past, size_t mask,
                              bool isCache) {
  Graph &graph = node.graph;
  Shape shape{query.extent(0), query.extent(1), query.extent(2), key.extent(2)};
  std::optional<Tensor> kept;
  if (std::optional<Tensor> given = node.optionalInput(mask)) {
    kept = keptBy(*given, shape);
    if (isCache && given->rank() <= 2)
      for (Tensor *x : {&key, &value})
        *x = withFinitePadding(*x, kept->squeeze({1, 2}));
  }
  Tensor scores = plus(scoresOf(node, query, key), node, 5);
  if (kept)
    scores = scores + scores.like(0)
                          .where(*kept, node.real("mask_filter_value"))
                          .broadcastTo(scores.shape());
  if (node.integer("unidirectional") && shape[2] != 1)
    scores = scores.where(graph.iota(shape[3]) <=
                              graph.iota(shape[2]).along(0, 2) + past,
                          -infinity);
  return attend(scores, value);
}

/// `projected` has each token's query, key and value, less the bias in input 2.
static Results selfAttention(const Node &node, const Tensor &projected) {
  require(!node.integer("do_rotary") &&
              !node.integer("past_present_share_buffer"),
          "do_rotary and past_present_share_buffer are not supported");
  Tensor all = plus(projected, node, 2);
  Shape widths = llvm::to_vector_of<Expr, 4>(node.integers("qkv_hidden_sizes"));
  if (widths.empty())
    widths.resize(3, floorDiv(all.extent(-1), 3));
  checkShape(widths);
  require(widths.size() == 3 &&
              widths[0] + widths[1] + widths[2] == all.extent(-1),
          "its weights do not make queries, keys and values of {0}",
          toString(widths));
  auto part = [&](const Expr &start, const Expr &width) {
    return splitHeads(all.slice(all.rank() - 1, start, width),
                      node.integer("num_heads"));
  };
  Tensor query = part(0, widths[0]), key = part(widths[0], widths[1]);
  Tensor value = part(widths[0] + widths[1], widths[2]);
  if (std::optional<Tensor> past = node.optionalInput(4)) {
    Shape pair = past->shape();
    pair[past->axis(0)] = 2;
    past = conform(*past, pair, "its past must hold keys and values");
    key = concat({past->slice(0, 0, 1).squeeze({0}), key}, 2);
    value = concat({past->slice(0, 1, 1).squeeze({0}), value}, 2);
  }
  Results results =
      maskedAttention(node, query, key, value, key.extent(2) - query.extent(2),
                      3, /*isCache=*/node.optionalInput(4).has_value());
  if (node.wantsOutput(1))
    results.push_back(concat({key.unsqueeze(0), value.unsqueeze(0)}, 0));
  return results;
}

static Results attention(const Node &node) {
  return selfAttention(node, matmul(node.input(0), node.input(1)));
}

/// Only the projection is in integers.
static Results quantizedAttention(const Node &node) {
  std::optional<Tensor> zeroPoint = node.optionalInput(6);
  if (zeroPoint)
    zeroPoint = zeroPoint->asScalar();
  Tensor sums = multiplyCodes(node.input(0), zeroPoint, node.input(1),
                              node.optionalInput(7));
  return selfAttention(
      node.withInputs({node.input(0), node.input(1), node.input(2),
                       node.optionalInput(5), node.optionalInput(8)}),
      scaledSums(sums, node.input(3).asScalar(), node.input(4)));
}

static Results multiHeadAttention(const Node &node) {
  // A tensor of rank 5 packs several, as [batch, tokens, heads, which,
  // features].
  Tensors parts;
  for (size_t index = 0; parts.size() < 3; ++index) {
    Tensor x = node.input(index);
    if (x.rank() != 5) {
      parts.push_back(x.rank() == 4 ? x
                                    : splitHeads(x, node.integer("num_heads")));
      continue;
    }
    require(x.extent(3) == 3 - std::ssize(parts),
            "its input {0} packs {1} tensors", index, x.extent(3));
    for (int64_t which : range(0, x.extent(3).constantTerm()))
      parts.push_back(
          x.slice(3, which, 1).squeeze({3}).transpose({0, 2, 1, 3}));
  }
  // Keys and values that come in heads are a cache, and have had their bias.
  bool areProjected = node.optionalInput(1) && node.input(1).rank() == 4;
  if (std::optional<Tensor> bias = node.optionalInput(3)) {
    Expr start = 0;
    for (Tensor &x :
         llvm::MutableArrayRef(parts).take_front(areProjected ? 1 : 3)) {
      Expr width = x.extent(1) * x.extent(3);
      x = x + bias->slice(bias->axis(0), start, width)
                  .reshape({x.extent(1), 1, x.extent(3)});
      start += width;
    }
  }
  Expr past = 0;
  if (node.optionalInput(6)) {
    past = node.input(6).extent(2);
    parts[1] = concat({node.input(6), parts[1]}, 2);
    parts[2] = concat({node.input(7), parts[2]}, 2);
  }
  return {maskedAttention(node, parts[0], parts[1], parts[2], past, 4,
                          /*isCache=*/areProjected || node.optionalInput(6)),
          parts[1], parts[2]};
}

/// Whether GroupQueryAttention's new tokens are all that there are so far.
static Tensor isFirstPrompt(const Node &node, const Expr &tokens) {
  return asIndices(node.input(6)).asScalar().equals(tokens);
}

/// The positions that GroupQueryAttention's `position_ids` stand for. A first
/// prompt counts on from the first id alone.
static Tensor givenPositions(const Node &node, const Expr &tokens) {
  Graph &graph = node.graph;
  Tensor ids = asIndices(node.input(9));
  Tensor first = ids.reshape(product(ids.shape())).gather(graph.size(0), 0);
  return (first + graph.iota(tokens))
      .where(isFirstPrompt(node, tokens), positionsOf(ids, tokens));
}

/// Each sequence has a length of its own, and its new keys go where its old
/// ones end. The caches grow only if they are too short for that.
static Results groupQueryAttention(const Node &node) {
  Graph &graph = node.graph;
  int64_t heads = node.integer("num_heads"),
          shared = node.integer("kv_num_heads");
  checkShape({heads, shared});
  require(node.text("k_quant_type") == "NONE" &&
              node.text("v_quant_type") == "NONE" && !node.integer("qk_output"),
          "quantised caches and qk_output are not supported");
  bool isPacked = !node.optionalInput(1);
  auto part = [&](size_t index, int64_t first, int64_t count) {
    return isPacked ? splitHeads(node.input(0), heads + 2 * shared)
                          .slice(1, first, count)
                    : splitHeads(node.input(index), count);
  };
  Tensor query = part(0, 0, heads), key = part(1, heads, shared),
         value = part(2, heads + shared, shared);
  Expr batch = query.extent(0), tokens = query.extent(2);

  Tensor lengths = asIndices(node.input(5)).reshape({batch}) + 1;
  Tensor starts = (lengths - tokens).atLeast(0);
  Tensor positions = starts.along(0, 2) + graph.iota(tokens);
  if (node.integer("do_rotary")) {
    Tensor turns =
        node.optionalInput(9) ? givenPositions(node, tokens) : positions;
    for (Tensor *x : {&query, &key})
      *x = rotate(*x, turns, node.input(7), node.input(8),
                  node.integer("rotary_interleaved"));
  }

  // Only a first prompt is padded.
  if (tokens != 1) {
    (isFirstPrompt(node, tokens) | (lengths >= tokens))
        .assertTrue(
            "an element of seqlens_k leaves no room for the new tokens");
    value = withFinitePadding(value, positions < lengths.along(0, 2));
  }

  Expr room = tokens;
  if (std::optional<Tensor> past = node.optionalInput(3)) {
    Tensor total = asIndices(node.input(6)).atLeast(past->extent(2));
    room = graph.readSize(total, "total", past->extent(2) + tokens);
    Tensor isOld = graph.iota(room).along(0, 2) < starts.along(0, 4);
    for (auto [x, cache] :
         {std::pair(&key, *past), std::pair(&value, node.input(4))}) {
      Shape shape = x->shape();
      shape[2] = past->extent(2);
      cache = conform(cache, shape, "its cache must be {0}, not {1}",
                      toString(shape), toString(cache.shape()));
      shape[2] = room;
      *x = overwrite(cache.pad(0, Shape(4), shape).where(isOld, 0), *x, starts,
                     2);
    }
  }

  (lengths - 1).assertBetween(0, room - 1, "an element of seqlens_k");

  Tensor scores = scoresOf(node, query, key);
  if (double cap = node.real("softcap"); cap > 0)
    scores = (scores / cap).apply(Tanh) * cap;
  if (std::optional<Tensor> bias = node.optionalInput(10)) {
    Shape shape = bias->shape();
    shape[bias->axis(3)] = room;
    scores = scores + bias->upcast()
                          .pad(0, Shape(shape.size()), shape)
                          .broadcastTo(scores.shape());
  }
  Tensor age = positions.unsqueeze(1).unsqueeze(3) - graph.iota(room),
         isSeen = (age >= 0) & (graph.iota(room) < lengths.along(0, 4));
  int64_t window = node.integer("local_window_size");
  if (window == 0) // No key is seen.
    return {mergeHeads(query.like(0).broadcastTo(query.shape())), key, value};
  if (window > 0)
    isSeen = isSeen & (age < window);
  std::optional<Tensor> sink;
  if (node.optionalInput(11))
    sink = node.input(11).upcast().broadcastTo({heads}).along(1, 4);
  else if (node.integer("smooth_softmax") == 1)
    sink = scores.like(0);
  return {attend(scores.where(isSeen, -infinity), value, sink), key, value};
}

OperatorTable transformerOperators() {
  using std::bind_front;
  return {
      {"RotaryEmbedding", rotaryEmbedding},
      {"SimplifiedLayerNormalization", simplifiedLayerNorm},
      {"com.microsoft.Attention", attention},
      {"com.microsoft.BiasGelu", biasGelu},
      {"com.microsoft.EmbedLayerNormalization",
       bind_front(embedLayerNorm, false)},
      {"com.microsoft.FastGelu", fastGelu},
      {"com.microsoft.Gelu", biasGelu},
      {"com.microsoft.GroupQueryAttention", groupQueryAttention},
      {"com.microsoft.MultiHeadAttention", multiHeadAttention},
      {"com.microsoft.QAttention", quantizedAttention},
      {"com.microsoft.QEmbedLayerNormalization",
       bind_front(embedLayerNorm, true)},
      {"com.microsoft.QuickGelu", quickGelu},
      {"com.microsoft.RotaryEmbedding", contribRotaryEmbedding},
      {"com.microsoft.SkipLayerNormalization", bind_front(skipLayerNorm, true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       bind_front(skipLayerNorm, false)},
  };
}

} // namespace atlas::importer
