//===- Shapes.cpp - Operators that rearrange, repeat, join or split -------===//

#include "lib/Frontend/Reshaping.h"
#include "lib/Import/OnnxState.h"
#include "lib/Import/Operators/Operators.h"

#include <numeric>

namespace atlas::importer {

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
    checkEqual(y.graph(), growth, 0,
               {"was compiled for a shape with no 0 to copy an extent for",
                /*isAssumed=*/true});
    return y;
  }
  OnnxState::of(y.graph()).hasCopiedExtents = true;
  if (inferred)
    shape[*inferred] *= isZero(growth);
  return y.pad(0, Shape(shape.size()), shape);
}

/// `shape` has a 1 at the `inferred` axis, if there is one.
static Tensor reshapeTo(const Tensor &x, Shape shape,
                        std::optional<size_t> inferred) {
  if (inferred) {
    Shape others = shape;
    others.erase(others.begin() + *inferred);
    shape[*inferred] = inferExtent(x, others);
  }
  return x.reshape(shape);
}

static Results reshape(const Node &node) {
  Tensor x = node.input(0);
  Shape shape = node.version() < 5 ? node.sizeList("shape", 1)
                                   : node.input(1).asSizes("the shape");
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
  for (const Expr &extent : shape)
    checkAtMost(node.graph, 0, extent,
                {"was compiled for a shape with no {1} in that place",
                 /*isAssumed=*/true});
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

/// With no axes, the rank depends on the extents; see Squeeze.h.
static Results squeeze(const Node &node) {
  Tensor x = node.input(0);
  Integers axes = x.axes(node.integerList("axes", 1));
  for (int64_t axis : axes) {
    Shape shape = x.shape();
    Expr extent = std::exchange(shape[axis], 1);
    x = conform(x, shape, "axis {0} has extent {1}, not 1", axis, extent);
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
  Shape shape = node.graph.broadcasting.commonShape(x.shape(), wanted);
  Tensor y = x.broadcastTo(shape);
  // The shape that was asked for must broadcast to that too.
  x.like(0).broadcastTo(wanted).broadcastTo(shape);
  return y;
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

/// As in ONNX Runtime, the other extents of an empty part don't matter.
static Results concatenate(const Node &node) {
  Tensors parts = node.inputs();
  int64_t axis = parts.front().axis(node.integer("axis"));
  auto isEmpty = [&, rank = parts.front().rank()](const Tensor &part) {
    return part.rank() == rank && part.extent(axis) == 0;
  };
  if (!llvm::all_of(parts, isEmpty))
    llvm::erase_if(parts, isEmpty);
  return concat(parts, axis);
}

static Results cut(const Tensor &x, int64_t axis, Sizes parts) {
  Results results;
  Expr start = 0;
  for (const Expr &part : parts) {
    checkExtents(x.graph(), part);
    results.push_back(x.slice(axis, start, part));
    start += part;
  }
  return results;
}

Results splitInto(const Tensor &x, int64_t axis, Sizes parts) {
  Expr whole = x.extent(axis);
  Expr total = std::accumulate(parts.begin(), parts.end(), Expr(0));
  require(mayBeEqual(whole, total), "its parts {0} do not add up to {1}",
          toString(parts), whole);
  checkEqual(x.graph(), whole, total,
             {"has parts that add up to {1}, not {0}"});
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
  checkMultiple(node.graph, whole, count);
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
