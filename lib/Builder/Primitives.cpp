//===- Primitives.cpp - The builder's ops that ONNX lacks -----------------===//

#include "lib/Builder/Builder.h"
#include "lib/Dialect/Constants.h"
#include "lib/Frontend/Fourier.h"
#include "lib/Frontend/Guards.h"
#include "lib/Frontend/Text.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas::builder {
namespace {

/// What a primitive is given.
struct Use : Call {
  Value input(size_t position) const { return *values[position]; } // NOLINT
  Type type() const {
    return importer::parseNumpyType(builder.graph.builder, text("type"));
  }
  Shape shape(StringRef name) const {
    Shape extents = sizes(name);
    builder.checkDimensions(extents);
    importer::checkShape(extents);
    return extents;
  }
  /// A size of this graph's dimensions.
  Expr extent(StringRef name) const {
    Expr value = size(name);
    builder.checkDimensions(value);
    return value;
  }
  int64_t axis() const {
    return input(0).axis(integer("axis", -maxRank, maxRank));
  }

  Builder &builder;
  const OptionalValues &values;
};

struct Primitive {
  Signature signature;
  Values (*apply)(const Use &);
};

} // namespace

//===----------------------------------------------------------------------===//
// Declarations
//===----------------------------------------------------------------------===//

static Values dimension(const Use &use) {
  use.builder.addDimension(use.text("name"), use.integer("min", 0, maxElements),
                           use.integer("max", 0, maxElements));
  return {};
}

static Values input(const Use &use) {
  auto add = use.flag("weight") ? &Builder::addWeightInput : &Builder::addInput;
  return {(use.builder.*add)(use.text("name"), use.shape("shape"), use.type())};
}

static Values output(const Use &use) {
  use.builder.addOutput(use.text("name"), use.input(0));
  return {};
}

/// The elements of a constant, or of one that is cast to float32.
static ElementsAttr elementsOf(const Value &tensor) {
  auto type = cast<RankedTensorType>(tensor.value().getType());
  require(type.hasStaticShape(), "an initial value needs a fixed shape");
  auto conversion = tensor.value().getDefiningOp<CastOp>();
  bool widens = conversion && tensor.element().isF32();
  mlir::Value source = widens ? conversion.getInput() : tensor.value();
  if (TypedAttr splat = matchSplat(source))
    return widens
               ? DenseElementsAttr::get(
                     type, static_cast<float>(matchScalar(source).value_or(0)))
               : DenseElementsAttr::get(type, splat);
  auto constant = source.getDefiningOp<ConstantOp>();
  require(constant != nullptr,
          "an initial value must be a constant or a weight");
  if (!widens)
    return constant.getValue();
  ConstantData data(constant);
  std::vector<float> reals(data.size());
  for (int64_t offset : llvm::seq(data.size()))
    reals[offset] = static_cast<float>(data.asDouble(offset));
  return makeElements(type, {reinterpret_cast<const char *>(reals.data()),
                             reals.size() * sizeof(float)});
}

/// A state or a parameter, from a shape and a type, or from an initial value.
template <auto Add>
static Values stored(const Use &use) {
  auto add = std::bind_front(Add, &use.builder, use.text("name"));
  if (use.values.empty() || !use.values.front())
    return {add(use.shape("shape"), use.type(), nullptr)};
  require(!use.has("shape") && !use.has("type"),
          "an initial value gives the shape and the type");
  Value initial = use.input(0);
  return {add(initial.shape(), initial.element(), elementsOf(initial))};
}

static Values update(const Use &use) {
  use.builder.update(use.input(0), use.input(1));
  return {};
}

static Values loadWeights(const Use &use) {
  use.builder.weights.load(use.text("path"), use.text("prefix", ""));
  return {};
}

static Values weight(const Use &use) {
  if (use.flag("optional") && !use.builder.weights.contains(use.text("name")))
    return {};
  return {use.builder.weights.get(use.text("name"))};
}

static Values define(const Use &use) {
  use.builder.customOps.define(use.text("definition"));
  return {};
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

static Value integerScalar(importer::Graph &graph, IntegerType element,
                           int64_t value) {
  unsigned bits = element.getWidth();
  bool fits = element.isUnsigned() || bits == 1
                  ? value >= 0 && llvm::isUIntN(bits, value)
                  : llvm::isIntN(bits, value);
  require(fits, "{0} is out of the range of {1}", value,
          importer::numpyName(element));
  return {graph, graph.builder.integer(element, value)};
}

Value parseScalar(Builder &builder, Type element, StringRef text) {
  auto integer = dyn_cast<IntegerType>(element);
  if (int64_t whole = 0; integer && llvm::to_integer(text, whole, 10))
    return integerScalar(builder.graph, integer, whole);
  if (double real = 0; !text.empty() && llvm::to_float(text, real)) {
    require(!integer, "{0} is no {1}; cast the tensor to a float first", text,
            importer::numpyName(element));
    return builder.graph.scalar(element, real);
  }
  Expr size = parseSize(text);
  builder.checkDimensions(size);
  return builder.graph.size(size).cast(element);
}

static Values scalar(const Use &use) {
  return {parseScalar(use.builder, use.type(), use.text("value"))};
}

static Values iota(const Use &use) {
  return {use.builder.graph.iota(use.extent("count"))};
}

static Values unary(const Use &use) {
  std::optional<UnaryKind> kind = symbolizeUnaryKind(use.text("kind"));
  require(kind.has_value(), "atlas.unary has no kind '{0}'", use.text("kind"));
  return {use.input(0).apply(*kind)};
}

static Values binary(const Use &use) {
  std::optional<BinaryKind> kind = symbolizeBinaryKind(use.text("kind"));
  require(kind.has_value(), "atlas.binary has no kind '{0}'", use.text("kind"));
  return {use.input(0).apply(*kind, use.input(1))};
}

static Values convert(const Use &use) {
  return {use.input(0).convert(use.type())};
}

static Values broadcastTo(const Use &use) {
  return {use.input(0).broadcastTo(use.shape("shape"))};
}

static Values transposeMatrices(const Use &use) {
  Value x = use.input(0);
  require(x.rank() >= 2, "a tensor of {0} is no matrix", toString(x.shape()));
  importer::Integers order = importer::range(0, x.rank());
  std::swap(order.end()[-2], order.back());
  return {x.transpose(order)};
}

/// As in Python. ONNX's Slice differs: backward, it moves a start that is
/// before the first element onto it.
static Values slice(const Use &use) {
  constexpr int64_t beyond = 2 * maxElements;
  Value x = use.input(0);
  int64_t axis = use.axis();
  int64_t step =
      std::clamp(use.integer("step", INT64_MIN, INT64_MAX, 1), -beyond, beyond);
  require(step != 0, "its step is 0");
  Expr extent = x.extent(axis);
  Expr first = step > 0 ? 0 : -1, last = extent + first;
  auto position = [&](StringRef name, const Expr &fallback) {
    if (!use.has(name))
      return fallback;
    Expr given = max(min(use.extent(name), beyond), -beyond);
    Expr isNegative = min(max(-given, 0), 1);
    return min(max(given + extent * isNegative, first), last);
  };
  Expr start = position("start", step > 0 ? first : last);
  Expr stop = position("stop", step > 0 ? last : first);
  Expr count = ceilDiv(step > 0 ? stop - start : start - stop, std::abs(step));
  count = max(count, 0);
  if (use.has("count"))
    importer::checkAtMost(use.builder.graph, use.extent("count"),
                          std::exchange(count, use.extent("count")),
                          {"cannot take {0} of {1} elements"});
  importer::checkExtents(use.builder.graph, count);
  return {x.slice(axis, max(start, 0), count, step)};
}

static Values takeClamped(const Use &use) {
  return {use.input(0).gather(use.input(1), use.axis())};
}

static Values searchSorted(const Use &use) {
  return {use.input(0).search(use.input(1), use.flag("inclusive"))};
}

static Values assertTrue(const Use &use) {
  require(use.input(0).element().isInteger(1), "its input must be of bool");
  use.input(0).assertTrue(use.text("cause"));
  return {};
}

static Values assertBetween(const Use &use) {
  require(!use.input(0).isFloat(), "its input must be of integers");
  return {use.input(0).assertBetween(use.extent("first"), use.extent("last"),
                                     use.text("what", "an index"))};
}

static Values materialize(const Use &use) {
  importer::Graph &graph = use.builder.graph;
  return {Value(graph, graph.builder.materialize(use.input(0).value()))};
}

static Values matmul(const Use &use) {
  Type element = use.input(0).element();
  require(element == use.input(1).element(),
          "its inputs must share a type, but are of {0} and {1}",
          importer::numpyName(element),
          importer::numpyName(use.input(1).element()));
  Value product = importer::matmul(use.input(0), use.input(1),
                                   use.has("type") ? use.type() : element);
  stripViews(product.value())
      .getDefiningOp<MatmulOp>()
      .setStrict(use.flag("strict"));
  return {product};
}

static Values fft(const Use &use) {
  Value x = use.input(0);
  int64_t axis =
      x.axis(use.integer("axis", -std::ssize(x.shape()), maxRank, -2));
  int64_t length = use.has("length")
                       ? use.integer("length", 1, importer::maxFftLength)
                       : importer::fixed(x.extent(axis), "the length");
  return {importer::fft(x, axis,
                        {length, use.integer("bins", 1, length, length),
                         use.flag("inverse"), use.flag("real")})};
}

static constexpr std::array primitives{
    Primitive{{"dim", 0, 0, "name min max"}, dimension},
    Primitive{{"input", 0, 0, "name shape type weight"}, input},
    Primitive{{"output", 1, 1, "name"}, output},
    Primitive{{"state", 0, 1, "name shape type"}, stored<&Builder::addState>},
    Primitive{{"parameter", 0, 1, "name shape type"},
              stored<&Builder::addParameter>},
    Primitive{{"update", 2, 2, ""}, update},
    Primitive{{"load_weights", 0, 0, "path prefix"}, loadWeights},
    Primitive{{"weight", 0, 0, "name optional"}, weight},
    Primitive{{"define", 0, 0, "definition"}, define},
    Primitive{{"scalar", 0, 0, "value type"}, scalar},
    Primitive{{"iota", 0, 0, "count"}, iota},
    Primitive{{"unary", 1, 1, "kind"}, unary},
    Primitive{{"binary", 2, 2, "kind"}, binary},
    Primitive{{"convert", 1, 1, "type"}, convert},
    Primitive{{"broadcast_to", 1, 1, "shape"}, broadcastTo},
    Primitive{{"mT", 1, 1, ""}, transposeMatrices},
    Primitive{{"slice", 1, 1, "axis start stop step count"}, slice},
    Primitive{{"take_clamped", 2, 2, "axis"}, takeClamped},
    Primitive{{"search_sorted", 2, 2, "inclusive"}, searchSorted},
    Primitive{{"assert", 1, 1, "cause"}, assertTrue},
    Primitive{{"assert_between", 1, 1, "first last what"}, assertBetween},
    Primitive{{"materialize", 1, 1, ""}, materialize},
    Primitive{{"matmul", 2, 2, "type strict"}, matmul},
    Primitive{{"fft", 1, 1, "axis length bins inverse real"}, fft},
};

std::optional<Values> applyPrimitive(Builder &builder, const Call &call,
                                     const OptionalValues &inputs) {
  for (const Primitive &primitive : primitives) {
    if (primitive.signature.name != call.op)
      continue;
    require(
        !builder.customOps.find(call.op),
        "this is one of the builder's ops; give the custom op another name");
    call.check(primitive.signature);
    return primitive.apply({call, builder, inputs});
  }
  return std::nullopt;
}

} // namespace atlas::builder
