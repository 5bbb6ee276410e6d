//===- Signature.cpp - A model's inputs, and the flags that refine them ---===//

#include "lib/Import/Signature.h"

#include "lib/Support/Pattern.h"
#include "llvm/ADT/StringSet.h"

#include <onnx/onnx_pb.h>

using namespace mlir;

namespace atlas::importer {
namespace {
/// An input as the model declares it.
struct Declaration {
  std::string name;
  Type element;
  bool isRanked;
  /// Each is a number or a dimension's name.
  std::vector<std::string> extents;
};

/// Gives a value to each dimension that the inputs name.
class Dimensions {
public:
  Dimensions(ArrayRef<Declaration> inputs, const ImportOptions &options);

  /// Fixes the dimensions of `input` so that it has `shape`, but for the
  /// negative extents.
  void fix(const Declaration &input, ArrayRef<int64_t> shape);
  /// Call this once all that can be is fixed.
  Shape resolve(const Declaration &input);

private:
  Expr resolve(StringRef extent);

  std::map<std::string, DimensionRange> ranges;
  /// For each dimension, whether only the state has it.
  std::map<std::string, bool> isCache;
  const std::map<std::string, Expr> &formulas;
  /// The dimensions whose formulas are being resolved.
  llvm::StringSet<> pending;
};
} // namespace

static std::optional<int64_t> asNumber(StringRef extent) {
  int64_t number = 0;
  return extent.getAsInteger(10, number) || number < 0 ? std::nullopt
                                                       : std::optional(number);
}

static bool isState(StringRef input, const ImportOptions &options) {
  return llvm::any_of(options.states, [&](const auto &tie) {
    return matchPattern(tie.first, input).has_value();
  });
}

template <typename Names>
static void requireKnown(StringRef flag, StringRef kind, StringRef name,
                         const Names &known) {
  if (llvm::is_contained(known, name))
    return;
  throw Refusal{
      llvm::formatv("{0} names '{1}', but the model has no such {2}", flag,
                    name, kind),
      {known.empty() ? "it has none" : "it has: " + llvm::join(known, ", ")}};
}

Dimensions::Dimensions(ArrayRef<Declaration> inputs,
                       const ImportOptions &options)
    : ranges(options.dimensions), formulas(options.formulas) {
  for (const Declaration &input : inputs) {
    for (const std::string &extent : input.extents)
      if (!asNumber(extent))
        isCache.try_emplace(extent, true).first->second &=
            isState(input.name, options);
  }
  for (const auto &[name, formula] : formulas) {
    requireKnown("--dim", "dimension", name, llvm::make_first_range(isCache));
    formula.forEachVariable([&](const AtomRef &atom) {
      requireKnown("--dim", "dimension", atom->name,
                   llvm::make_first_range(isCache));
    });
  }
  for (const auto &[name, range] : ranges) {
    requireKnown("--dim", "dimension", name, llvm::make_first_range(isCache));
    require(range.min >= 0 && range.min <= range.max &&
                range.max <= maxElements,
            "the dimension '{0}' cannot have the range {1}:{2}", name,
            range.min, range.max);
  }
}

void Dimensions::fix(const Declaration &input, ArrayRef<int64_t> shape) {
  if (!input.isRanked)
    return;
  require(shape.size() == input.extents.size(), "its rank is {0}, not {1}",
          input.extents.size(), shape.size());
  for (auto [extent, size] : llvm::zip(input.extents, shape)) {
    if (size < 0)
      continue;
    if (std::optional<int64_t> number = asNumber(extent)) {
      auto spell = [](int64_t given) {
        return given < 0 ? "?" : std::to_string(given);
      };
      require(*number == size, "its shape is [{0}], not [{1}]",
              llvm::join(input.extents, ", "),
              llvm::join(llvm::map_range(shape, spell), ", "));
      continue;
    }
    DimensionRange &range =
        ranges.try_emplace(extent, DimensionRange{size, size}).first->second;
    require(size >= range.min && size <= range.max,
            "its dimension '{0}' is {1} here, but {2}:{3} elsewhere", extent,
            size, range.min, range.max);
    range = {size, size};
  }
}

Expr Dimensions::resolve(StringRef extent) {
  if (std::optional<int64_t> number = asNumber(extent))
    return *number;
  std::string name = extent.str();
  if (auto given = formulas.find(name); given != formulas.end()) {
    require(pending.insert(name).second,
            "the dimension '{0}' is defined by itself", name);
    Expr value =
        given->second.substitute([&](const Atom &atom) -> std::optional<Expr> {
          return resolve(atom.name);
        });
    pending.erase(name);
    return value;
  }
  // A cache starts empty.
  DimensionRange open{isCache[name] || extent.contains("past") ? 0 : 1,
                      unbounded};
  const DimensionRange &range = ranges.try_emplace(name, open).first->second;
  return Expr::dimension(name, range.min, range.max, /*divisor=*/1, range.hint);
}

Shape Dimensions::resolve(const Declaration &input) {
  return llvm::map_to_vector<4>(
      input.extents, [&](StringRef extent) { return resolve(extent); });
}

/// Whether a dimension's name only says that its size is open, so that two
/// extents of that name may differ. A flag that uses it makes it a real name.
static bool isPlaceholder(const std::string &name,
                          const ImportOptions &options) {
  if (name.empty() || name == "?" || asNumber(name))
    return true;
  bool isUsed =
      options.dimensions.contains(name) || options.formulas.contains(name);
  for (const Expr &formula : llvm::make_second_range(options.formulas))
    formula.forEachVariable(
        [&](const AtomRef &atom) { isUsed |= atom->name == name; });
  return !isUsed && llvm::is_contained({"None", "-1", "*"}, name);
}

/// An axis that has no name, or that --dim calls by its input and its position,
/// is a dimension of its own. `declared` are the names that the model uses.
static Declaration declare(Builder &builder, const onnx::ValueInfoProto &input,
                           const llvm::StringSet<> &declared,
                           const ImportOptions &options) {
  require(input.type().has_tensor_type(), "it is not a dense tensor");
  const onnx::TypeProto::Tensor &type = input.type().tensor_type();
  Declaration result{input.name(), importType(builder, type.elem_type(), "it"),
                     type.has_shape()};
  auto ownName = [&] {
    return llvm::formatv("{0}_{1}", input.name(), result.extents.size()).str();
  };
  for (const onnx::TensorShapeProto::Dimension &extent : type.shape().dim()) {
    std::string own = ownName();
    if (extent.has_dim_value() && extent.dim_value() >= 0)
      result.extents.push_back(std::to_string(extent.dim_value()));
    else if (isPlaceholder(extent.dim_param(), options) ||
             (options.dimensions.contains(own) && !declared.contains(own)))
      result.extents.push_back(own);
    else if (StringRef(extent.dim_param()).starts_with(dataDimensionPrefix))
      result.extents.push_back("_" + extent.dim_param());
    else
      result.extents.push_back(extent.dim_param());
  }
  // Old exporters wrote a scalar's shape for one that they didn't know.
  if (auto given = options.shapes.find(input.name());
      result.extents.empty() && given != options.shapes.end()) {
    result.isRanked = true;
    for (int64_t extent : given->second)
      result.extents.push_back(extent < 0 ? ownName() : std::to_string(extent));
  }
  return result;
}

static std::vector<Declaration> declareAll(Builder &builder,
                                           const onnx::GraphProto &proto,
                                           const ImportOptions &options) {
  llvm::StringSet<> weights;
  for (const onnx::TensorProto &weight : proto.initializer())
    weights.insert(weight.name());
  llvm::StringSet<> declared;
  for (const onnx::ValueInfoProto &input : proto.input())
    for (const auto &extent : input.type().tensor_type().shape().dim())
      declared.insert(extent.dim_param());
  std::vector<Declaration> inputs;
  for (const onnx::ValueInfoProto &input : proto.input())
    if (!weights.contains(input.name()) ||
        options.bindings.contains(input.name()) ||
        options.shapes.contains(input.name()))
      inputs.push_back(about("input", input.name(), [&] {
        return declare(builder, input, declared, options);
      }));

  auto names = llvm::map_to_vector(inputs, std::mem_fn(&Declaration::name));
  for (const std::string &name : llvm::make_first_range(options.shapes))
    requireKnown("--shape", "input", name, names);
  for (const std::string &name : llvm::make_first_range(options.bindings))
    requireKnown("--bind", "input", name, names);

  Needs ranks;
  for (const Declaration &input : inputs)
    if (!input.isRanked && !options.bindings.contains(input.name))
      ranks.shapes.insert(input.name);
  if (!ranks.empty())
    throw Refusal{.message = llvm::formatv(
                      "input '{0}': the model does not give its shape",
                      *ranks.shapes.begin()),
                  .needs = ranks};
  return inputs;
}

/// Applies the flags that name `declared`. The type stays null unless they fix
/// its whole shape.
static Input applyFlags(const Declaration &declared, Dimensions &dimensions,
                        TensorReader &reader, const ImportOptions &options) {
  Input input{.name = declared.name,
              .isState = isState(declared.name, options)};
  auto fix = [&](ArrayRef<int64_t> extents) {
    dimensions.fix(declared, extents);
    if (llvm::any_of(extents, [](int64_t extent) { return extent < 0; }))
      return;
    Shape shape(extents.begin(), extents.end());
    checkShape(shape);
    input.type = tensorType(shape, declared.element);
  };
  if (options.shapes.contains(input.name))
    fix(options.shapes.at(input.name));
  if (options.bindings.contains(input.name)) {
    const std::string &path = options.bindings.at(input.name);
    input.binding = reader.readFile(path, input.name);
    require(input.binding->element() == declared.element,
            "it is of {0}, but '{1}' holds {2}", typeName(declared.element),
            path, typeName(input.binding->element()));
    fix(cast<ShapedType>(input.binding->value().getType()).getShape());
  }
  return input;
}

std::vector<Input> readInputs(Graph &graph, TensorReader &reader,
                              const onnx::GraphProto &proto,
                              const ImportOptions &options) {
  std::vector<Declaration> declarations =
      declareAll(graph.builder, proto, options);
  Dimensions dimensions(declarations, options);
  std::vector<Input> inputs;
  for (const Declaration &declared : declarations)
    inputs.push_back(about("input", declared.name, [&] {
      return applyFlags(declared, dimensions, reader, options);
    }));
  for (auto [input, declared] : llvm::zip(inputs, declarations))
    if (!input.type)
      input.type = about("input", input.name, [&] {
        Shape shape = dimensions.resolve(declared);
        checkShape(shape);
        return tensorType(shape, declared.element);
      });
  for (Input &input : inputs)
    if (options.standIns.contains(input.name))
      input.binding =
          graph.scalar(input.type.getElementType(), 1)
              .broadcastTo(llvm::map_to_vector(
                  shapeOf(input.type), [](const Expr &extent) {
                    return Expr(std::max<int64_t>(extent.lowerBound(), 1));
                  }));
  return inputs;
}

} // namespace atlas::importer
