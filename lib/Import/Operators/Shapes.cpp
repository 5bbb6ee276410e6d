//===- Shapes.cpp - Operators that rearrange, repeat, join or split -------===//

#include "lib/Import/OnnxState.h"
#include "lib/Import/Operators/Operators.h"

#include <numeric>

namespace atlas::importer {

/// The dimensions that `target` has and `source` lacks, each with those of
/// `source` that it may be another name for. Those before the -1 are likeliest
/// to be the source's first, and those after it its last.
static Mismatches findInferredMismatches(Sizes source, Sizes target) {
  Mismatches pairs;
  Shape candidates(source);
  for (const Expr &a : target) {
    if (a == -1)
      std::ranges::reverse(candidates);
    for (const Expr &b : candidates)
      if (!a.isConstant() && !b.isConstant() &&
          !llvm::is_contained(source, a) && !llvm::is_contained(target, b))
        pairs.emplace_back(a, b);
  }
  return pairs;
}

/// 1 where `size` is 0, and else 0.
static Expr isZero(const Expr &size) { return max(1 - max(size, 0), 0); }

/// `shape`, where each entry that is 0 in a run takes the extent of `source`.
static Shape withZerosCopied(Shape shape, Sizes source) {
  for (auto [extent, own] : llvm::zip(shape, source))
    if (extent.lowerBound() <= 0 && !extent.isConstant() &&
        !exactDiv(own, extent))
      extent = max(extent, own * isZero(extent));
  return shape;
}

static bool hasDimensionFromZero(const Expr &size) {
  bool found = false;
  size.forEachVariable(
      [&](const AtomRef &dimension) { found |= dimension->lowerBound == 0; });
  return found;
}

/// Gives `y`, which was reshaped to sizes as they stand, the `copied` extents.
/// The two differ only in runs where `y` is empty. `inferred` is the axis of
/// the -1.
static Tensor withCopiedExtents(const Tensor &y, Sizes copied,
                                std::optional<size_t> inferred) {
  Shape plain = y.shape(), shape = plain;
  Expr growth = 0;
  for (size_t axis : llvm::seq(plain.size())) {
    if (axis == inferred || copied[axis] == plain[axis])
      continue;
    // With no other 0, the copy would make a shape that the input can't fill.
    Expr staysEmpty = inferred ? 1 : 0;
    for (size_t other : llvm::seq(plain.size()))
      if (other != axis)
        staysEmpty = max(staysEmpty, isZero(copied[other]));
    if (staysEmpty != 0)
      shape[axis] = max(plain[axis], copied[axis] * staysEmpty);
    growth += shape[axis] - plain[axis];
  }
  if (growth == 0)
    return y;
  // Two extents that vanish with no empty input are those of an image smaller
  // than a filter. That is not worth a copy in every other run.
  if (OnnxState::of(y.graph()).forbidsCopiedExtents ||
      (!inferred && !hasDimensionFromZero(growth))) {
    checkEqual(y.graph(), growth, 0);
    return y;
  }
  OnnxState::of(y.graph()).hasCopiedExtents = true;
  if (inferred)
    shape[*inferred] *= isZero(growth);
  return y.pad(0, Shape(shape.size()), shape);
}

/// The remainder that `term` is a multiple of, if it is by a number.
static const Atom *asRemainder(const Term &term) {
  const Atom &atom = *term.factors.front();
  return term.factors.size() == 1 && atom.kind == Atom::Mod &&
                 atom.rhs.isConstant()
             ? &atom
             : nullptr;
}

/// `size` with `a` for each term `mod(a, modulus)`, which is congruent to it.
static Expr withoutRemainders(const Expr &size, const Expr &modulus) {
  Expr result = size;
  for (const Term &term : size.terms())
    if (const Atom *atom = asRemainder(term); atom && atom->rhs == modulus)
      result +=
          (withoutRemainders(atom->lhs, modulus) - mod(atom->lhs, modulus)) *
          term.coefficient;
  return result;
}

/// Spells an extent that was padded to a multiple, such as
/// `n + mod(4 - mod(n, 4), 4)`, as that multiple: `floordiv(..., 4) * 4`.
static Expr withFactorShown(const Expr &extent) {
  for (const Term &term : extent.terms())
    if (const Atom *atom = asRemainder(term);
        atom && exactDiv(withoutRemainders(extent, atom->rhs), atom->rhs))
      return floorDiv(extent, atom->rhs) * atom->rhs;
  return extent;
}

/// `x` with another spelling of the same shape.
static Tensor respelled(const Tensor &x, Sizes shape) {
  return Sizes(x.shape()) == shape ? x : x.pad(0, Shape(shape.size()), shape);
}

/// `shape` has a 1 at the `inferred` axis, if there is one.
static Tensor reshapeTo(Tensor x, Shape shape, std::optional<size_t> inferred) {
  Expr count = product(x.shape()), given = product(shape);
  if (inferred ? !exactDiv(count, given) : count != given) {
    Shape from = llvm::map_to_vector<4>(x.shape(), withFactorShown);
    Shape to = llvm::map_to_vector<4>(shape, withFactorShown);
    std::optional<Expr> rest = exactDiv(product(from), product(to));
    if (rest && (inferred || *rest == 1)) {
      if (inferred)
        shape[*inferred] = to[*inferred] = *rest;
      return respelled(respelled(x, from).reshape(to), shape);
    }
  }
  if (inferred) {
    std::optional<Expr> rest = exactDiv(count, given);
    if (!rest && (comesFromData(count) || comesFromData(given)))
      rest = floorDiv(count, max(given, 1));
    shape[*inferred] = rest.value_or(-1);
    if (!rest)
      throw Refusal{llvm::formatv("cannot reshape {0} to {1}",
                                  toString(x.shape()), toString(shape)),
                    {},
                    findInferredMismatches(x.shape(), shape),
                    needsFixed({count, given})};
  }
  if (Expr wanted = product(shape);
      wanted != count && (comesFromData(count) || comesFromData(wanted)))
    x = conform(x.reshape(count), wanted);
  return x.reshape(shape);
}

static Results reshape(const Node &node) {
  Tensor x = node.input(0);
  Shape shape = node.input(1).asSizes("the shape");
  require(llvm::count(shape, Expr(-1)) <= 1,
          "its shape {0} has more than one -1", toString(shape));
  bool copiesZeros = !node.integer("allowzero");
  std::optional<size_t> inferred;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if (extent == 0 && copiesZeros) {
      extent = x.extent(static_cast<int64_t>(axis));
    } else if (extent == -1) {
      inferred = axis;
      extent = 1;
    }
  }
  checkShape(shape);
  Shape copied = copiesZeros ? withZerosCopied(shape, x.shape()) : shape;
  // A size from data may be 0 where the input is not empty.
  Expr count = product(x.shape()), given = product(shape);
  if (copied != shape && comesFromData(given) && !exactDiv(count, given) &&
      !OnnxState::of(node.graph).forbidsCopiedExtents) {
    OnnxState::of(node.graph).hasCopiedExtents = true;
    return reshapeTo(x, copied, inferred);
  }
  return withCopiedExtents(reshapeTo(x, shape, inferred), copied, inferred);
}

static Results flatten(const Node &node) {
  Tensor x = node.input(0);
  int64_t axis = node.integer("axis");
  axis = axis == x.rank() ? axis : x.axis(axis);
  Shape shape = x.shape();
  return x.reshape({product(Sizes(shape).take_front(axis)),
                    product(Sizes(shape).drop_front(axis))});
}

static Results squeeze(const Node &node) {
  Tensor x = node.input(0);
  Integers axes = x.axes(node.integerList("axes", 1));
  for (int64_t axis : axes) {
    Expr extent = x.extent(axis);
    const Atom *atom = extent.asAtom();
    // An input's own dimension is better assumed to be 1 throughout.
    if (extent.lowerBound() > 1 || extent.upperBound() < 1 ||
        (atom && atom->isVariable() && isKnownAtStart(node.graph, extent)))
      requireEqual(extent, {1}, "axis {0} has extent {1}, not 1", axis, extent);
    checkEqual(node.graph, extent, 1);
    Shape shape = x.shape();
    shape[axis] = 1;
    x = x.pad(0, Shape(shape.size()), shape);
  }
  if (axes.empty())
    for (int64_t axis : range(0, x.rank())) {
      Expr extent = x.extent(axis);
      // Otherwise the result's rank would depend on a dimension.
      if (extent.lowerBound() <= 1 &&
          fixed(extent, "with no axes given, each extent") == 1)
        axes.push_back(axis);
    }
  return x.squeeze(axes);
}

static Results unsqueeze(const Node &node) {
  Tensor x = node.input(0);
  Integers axes = node.integerList("axes", 1);
  Shape shape = x.shape();
  axes = normalizeAxes(axes, x.rank() + std::ssize(axes));
  llvm::sort(axes);
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return x.reshape(shape);
}

static Results transpose(const Node &node) {
  Tensor x = node.input(0);
  if (node.has("perm"))
    return x.transpose(x.axes(node.integers("perm")));
  return x.transpose(Integers(llvm::reverse(range(0, x.rank()))));
}

static Results expand(const Node &node) {
  Tensor x = node.input(0);
  Shape wanted = node.input(1).asShape();
  return x.broadcastTo(commonShape(x.shape(), wanted));
}

static Results tile(const Node &node) {
  Tensor x = node.input(0);
  Shape repeats = node.input(1).asShape();
  require(std::ssize(repeats) == x.rank(), "it needs {0} repeats, not {1}",
          x.rank(), repeats.size());
  for (int64_t axis : range(0, x.rank())) {
    if (repeats[axis] == 1)
      continue;
    Shape copies = x.shape(), joined = x.shape();
    Expr &count = *copies.insert(copies.begin() + axis, 1);
    x = x.reshape(copies);
    count = repeats[axis];
    joined[axis] *= count;
    x = x.broadcastTo(copies).reshape(joined);
  }
  return x;
}

static Results concatenate(const Node &node) {
  return concat(node.inputs(), node.input(0).axis(node.integer("axis")));
}

static Results cut(const Tensor &x, int64_t axis, Sizes parts) {
  Results results;
  Expr start = 0;
  for (const Expr &part : parts) {
    checkShape(part);
    results.push_back(x.slice(axis, start, part));
    start += part;
  }
  return results;
}

Results splitInto(const Tensor &x, int64_t axis, Sizes parts) {
  Expr whole = x.extent(axis);
  Expr total = std::accumulate(parts.begin(), parts.end(), Expr(0));
  if (comesFromData(whole) || comesFromData(total))
    checkEqual(x.graph(), whole, total);
  else
    requireEqual(whole, total, "its parts {0} do not add up to {1}",
                 toString(parts), whole);
  return cut(x, axis, parts);
}

static Results split(const Node &node) {
  Tensor x = node.input(0);
  int64_t axis = x.axis(node.integer("axis")), count = node.outputCount();
  Expr whole = x.extent(axis);
  Shape parts = node.sizeList("split", 1);
  if (!parts.empty()) {
    require(std::ssize(parts) == count, "it has {0} parts, but {1} outputs",
            parts.size(), count);
    return splitInto(x, axis, parts);
  }
  if (node.has("num_outputs")) {
    require(node.integer("num_outputs") == count,
            "num_outputs is {0}, but it has {1} outputs",
            node.integer("num_outputs"), count);
    Expr each = ceilDiv(whole, count);
    for (int64_t i = 0; i < count; ++i)
      parts.push_back(max(min(each, whole - each * i), 0));
    return cut(x, axis, parts);
  }
  parts.assign(count, floorDiv(whole, count));
  if (whole.isConstant())
    return splitInto(x, axis, parts);
  // Whether equal parts add up to a dimension is for the run to tell.
  checkEqual(node.graph, whole, parts.front() * count);
  return cut(x, axis, parts);
}

static int64_t blockSize(const Node &node) {
  require(node.input(0).rank() == 4, "its input must have rank 4");
  int64_t size = node.integer("blocksize");
  require(size >= 1 && size <= 1 << 20, "its blocksize cannot be {0}", size);
  return size;
}

static Results depthToSpace(const Node &node) {
  int64_t b = blockSize(node);
  Tensor x = node.input(0);
  Expr n = x.extent(0), c = floorDiv(x.extent(1), b * b);
  Expr h = x.extent(2), w = x.extent(3);
  x = node.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? x.reshape({n, b, b, c, h, w}).transpose({0, 3, 4, 1, 5, 2})
          : x.reshape({n, c, b, b, h, w}).transpose({0, 1, 4, 2, 5, 3});
  return x.reshape({n, c, h * b, w * b});
}

static Results spaceToDepth(const Node &node) {
  int64_t b = blockSize(node);
  Tensor x = node.input(0);
  Expr n = x.extent(0), c = x.extent(1);
  Expr h = floorDiv(x.extent(2), b), w = floorDiv(x.extent(3), b);
  return x.reshape({n, c, h, b, w, b})
      .transpose({0, 3, 5, 1, 2, 4})
      .reshape({n, c * b * b, h, w});
}

OperatorTable shapeOperators() {
  return {
      {"Concat", concatenate},  {"DepthToSpace", depthToSpace},
      {"Expand", expand},       {"Flatten", flatten},
      {"Reshape", reshape},     {"SpaceToDepth", spaceToDepth},
      {"Split", split},         {"Squeeze", squeeze},
      {"Tile", tile},           {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
}

} // namespace atlas::importer
