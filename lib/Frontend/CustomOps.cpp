//===- CustomOps.cpp - The user's definitions of ops ----------------------===//

#include "lib/Frontend/CustomOps.h"

#include "lib/Frontend/Agreement.h"
#include "lib/Frontend/Text.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using llvm::formatv;

namespace atlas::importer {

//===----------------------------------------------------------------------===//
// Reading a definition
//===----------------------------------------------------------------------===//

namespace {
/// `float32[*rows, n + 1]`, or without brackets, one element.
struct Pattern {
  StringRef text, type;
  /// The name after the star, if there is one.
  StringRef leading;
  SmallVector<StringRef> extents;
  bool isElement = true;
};

/// `float scale = 1`
struct Parameter {
  bool isInteger;
  StringRef name, fallback;
};
} // namespace

static Pattern parsePattern(StringRef text) {
  Pattern pattern{text, leadingIdentifier(text)};
  StringRef rest = text.drop_front(pattern.type.size()).trim();
  pattern.isElement = rest.empty();
  require(!pattern.type.empty() && (rest.empty() || (rest.consume_front("[") &&
                                                     rest.consume_back("]"))),
          "'{0}' is not of the form float32[*rows, n]", text);
  pattern.extents = splitList(rest);
  if (!pattern.extents.empty() && pattern.extents[0].consume_front("*")) {
    pattern.leading = pattern.extents[0];
    pattern.extents.erase(pattern.extents.begin());
    require(isIdentifier(pattern.leading), "in '{0}', a name must follow the *",
            text);
  }
  return pattern;
}

static SmallVector<Pattern> parsePatterns(StringRef list) {
  return llvm::map_to_vector(splitList(list), parsePattern);
}

static Parameter parseParameter(StringRef text) {
  auto [declaration, fallback] = text.split('=');
  auto [type, name] = declaration.trim().split(' ');
  require((type == "int" || type == "float") && isIdentifier(name.trim()),
          "'{0}' is not of the form 'int count' or 'float scale = 1'", text);
  return {type == "int", name.trim(), fallback.trim()};
}

constexpr std::array<StringRef, 4> launchKeys{"grid", "threads", "shared_bytes",
                                              "scratch"};
constexpr std::array<StringRef, 5> otherKeys{"name", "function", "signature",
                                             "attributes", "cpu"};

CustomDefinition::CustomDefinition(StringRef text) {
  // Each source starts with a #line, for the sake of its compiler's messages.
  std::string *source = &cuda;
  int64_t number = 0, cpuLine = 1;
  for (StringRef line : llvm::split(text.rtrim(), '\n')) {
    ++number;
    *source += line.str() + "\n";
    if (line = line.trim(); !line.consume_front("// atlas."))
      continue;
    auto [key, value] = line.split(':');
    require(llvm::is_contained(launchKeys, key) ||
                llvm::is_contained(otherKeys, key),
            "line {0}: atlas.{1} is not one of: {2}, {3}", number, key,
            llvm::join(otherKeys, ", "), llvm::join(launchKeys, ", "));
    require(fields.try_emplace(key.str(), value.trim()).second,
            "line {0}: atlas.{1} is given twice", number, key);
    if (key == "cpu" && value.trim().empty()) {
      source = &cpu.emplace();
      cpuLine = number + 1;
    }
  }
  check();
  if (field("cpu") == "same")
    cpu = cuda;
  cuda.insert(0, formatv("#line 1 \"{0}\"\n", function()));
  if (cpu)
    cpu->insert(0, formatv("#line {0} \"{1}\"\n", cpuLine, function()));
}

std::string CustomDefinition::field(const std::string &key,
                                    std::string fallback) const {
  if (fields.contains(key))
    return fields.at(key);
  return fallback;
}

std::string CustomDefinition::function() const {
  return field("function", name().substr(name().rfind('.') + 1));
}

bool CustomDefinition::isElementwise() const {
  return !StringRef(field("signature")).contains('[');
}

void CustomDefinition::check() const {
  for (const char *key : {"name", "signature"})
    require(!field(key).empty(), "it needs a line '// atlas.{0}: ...'", key);
  require(isIdentifier(function()), "'{0}' cannot be a function's name",
          function());
  require(field("cpu").empty() || field("cpu") == "same",
          "atlas.cpu must be 'same', or empty and followed by the source");
  auto [inputs, outputs] = StringRef(fields.at("signature")).split("->");
  require(!outputs.trim().empty(), "its signature needs outputs, after ->");
  std::string scratch = field("scratch"), attributes = field("attributes");
  for (StringRef list : {inputs, outputs, StringRef(scratch)})
    for (const Pattern &pattern : parsePatterns(list))
      require(pattern.isElement == isElementwise(),
              "'{0}' needs a shape, as the other tensors have one",
              pattern.text);
  llvm::for_each(splitList(attributes), parseParameter);
  if (!isElementwise())
    return require(fields.contains("grid"),
                   "a kernel needs a line '// atlas.grid: ...'");
  require(!inputs.trim().empty() && splitList(outputs).size() == 1,
          "an elementwise op has inputs, and one output");
  for (StringRef key : launchKeys)
    require(!fields.contains(key.str()), "an elementwise op has no {0}", key);
}

void CustomOps::define(StringRef text) {
  CustomDefinition definition(text);
  require(
      definitions.try_emplace(definition.name(), definition).first->second ==
          definition,
      "'{0}' has another definition already", definition.name());
}

const CustomDefinition *CustomOps::find(const std::string &name) const {
  auto found = definitions.find(name);
  return found == definitions.end() ? nullptr : &found->second;
}

//===----------------------------------------------------------------------===//
// Applying one
//===----------------------------------------------------------------------===//

/// The values that a definition's names take at one use.
class CustomDefinition::Application {
public:
  Application(const CustomDefinition &definition, TensorBuilder &b)
      : definition(definition), b(b) {}

  void bindAttributes(Attributes given);
  /// Returns it with the extents of its pattern.
  Tensor bindInput(const Pattern &pattern, const Tensor &input);
  Operation *buildElementwise(SmallVector<Value> inputs, const Pattern &output);
  Operation *buildKernel(ValueRange inputs, ArrayRef<Pattern> results);

private:
  Type elementOf(const Pattern &pattern);
  Shape shapeOf(const Pattern &pattern);
  Expr evaluate(StringRef formula);
  void bindSize(StringRef name, const Expr &value);
  /// A source, after the declarations of the types and the attributes.
  StringAttr complete(const std::optional<std::string> &source);

  const CustomDefinition &definition;
  TensorBuilder &b;
  std::map<std::string, Type> types;
  std::map<std::string, Shape> leadingAxes;
  std::map<std::string, Expr> variables;
  /// The signature's variables, in the order that it first names them.
  Shape arguments;
  std::string declarations;
};

void CustomDefinition::Application::bindAttributes(Attributes given) {
  std::string list = definition.field("attributes");
  for (StringRef text : splitList(list)) {
    auto [isInteger, name, fallback] = parseParameter(text);
    auto entry = given.extract(name.str());
    StringRef value = entry ? entry.mapped() : fallback;
    require(!value.empty(), "its attribute '{0}' is missing", name);
    int64_t whole = 0;
    float real = 0;
    require(isInteger ? llvm::to_integer(value, whole, 10) && whole != INT64_MIN
                      : llvm::to_float(value, real) && std::isfinite(real),
            "its attribute '{0}' must be {1}, not {2}", name,
            isInteger ? "a whole number" : "a finite number", value);
    if (isInteger)
      variables[name.str()] = whole;
    declarations +=
        isInteger
            ? formatv("constexpr i64 {0} = {1};\n", name, whole).str()
            : formatv("constexpr float {0} = {1:e9}f;\n", name, real).str();
  }
  if (!given.empty())
    refuse("its definition has no attribute '{0}'", given.begin()->first);
}

void CustomDefinition::Application::bindSize(StringRef name,
                                             const Expr &value) {
  if (variables.try_emplace(name.str(), value).second)
    arguments.push_back(value);
}

Tensor CustomDefinition::Application::bindInput(const Pattern &pattern,
                                                const Tensor &input) {
  Shape shape = input.shape();
  auto requireFit = [&](bool fits) {
    require(fits, "an input of {0}{1} does not fit {2} in '{3}'",
            numpyName(input.element()), toString(shape), pattern.text,
            definition.field("signature"));
  };
  if (llvm::isUpper(pattern.type.front()))
    types.try_emplace(pattern.type.str(), input.element());
  requireFit(elementOf(pattern) == input.element());
  if (pattern.isElement)
    return input;

  requireFit(shape.size() >= pattern.extents.size());
  if (!pattern.leading.empty()) {
    Sizes leading = Sizes(shape).drop_back(pattern.extents.size());
    leadingAxes.try_emplace(pattern.leading.str(), leading);
    bindSize(pattern.leading, product(leading));
  }
  for (auto [name, extent] : llvm::zip_equal(
           pattern.extents, Sizes(shape).take_back(pattern.extents.size())))
    if (isIdentifier(name))
      bindSize(name, extent);
  Shape expected = shapeOf(pattern);
  requireFit(mayBeEqual(shape, expected));
  return conform(input, expected);
}

Type CustomDefinition::Application::elementOf(const Pattern &pattern) {
  auto found = types.find(pattern.type.str());
  return found != types.end() ? found->second : parseNumpyType(b, pattern.type);
}

Shape CustomDefinition::Application::shapeOf(const Pattern &pattern) {
  Shape shape;
  if (std::string name = pattern.leading.str(); !name.empty()) {
    require(leadingAxes.contains(name), "no input has the axes *{0}", name);
    shape = leadingAxes.at(name);
  }
  for (StringRef extent : pattern.extents)
    shape.push_back(evaluate(extent));
  checkShape(shape);
  return shape;
}

Expr CustomDefinition::Application::evaluate(StringRef formula) {
  std::string text;
  for (StringRef rest = formula; !rest.empty();) {
    std::string word = leadingIdentifier(rest).str();
    bool isVariable =
        !word.empty() && !rest.drop_front(word.size()).ltrim().starts_with("(");
    require(!isVariable || variables.contains(word),
            "'{0}' is neither an input's extent nor an int attribute", word);
    size_t length = std::max<size_t>(word.size(), 1);
    text += isVariable ? "(" + variables.at(word).str(/*withBounds=*/true) + ")"
                       : rest.take_front(length).str();
    rest = rest.drop_front(length);
  }
  StringRef rest = text;
  std::optional<Expr> size = Expr::parse(rest);
  if (!size || !rest.trim().empty())
    refuse("'{0}' is not a size", formula);
  return *size;
}

StringAttr CustomDefinition::Application::complete(
    const std::optional<std::string> &source) {
  if (!source)
    return {};
  std::string text;
  for (const auto &[name, type] : types)
    text += formatv("using {0} = {1};\n", name,
                    definition.isElementwise() && is16BitFloat(type)
                        ? "float"
                        : sourceTypeName(type));
  return b.getStringAttr(text + declarations + *source);
}

Operation *
CustomDefinition::Application::buildElementwise(SmallVector<Value> inputs,
                                                const Pattern &output) {
  Shape shape;
  for (Value input : inputs) {
    std::optional<Shape> both = broadcastShapes(shape, atlas::shapeOf(input));
    if (!both)
      refuse("cannot broadcast {0} with {1}", toString(shape),
             toString(atlas::shapeOf(input)));
    shape = *both;
  }
  checkShape(shape);
  for (Value &input : inputs)
    input = b.broadcastTo(input, shape);
  return CustomElementwiseOp::create(
      b, b.getLocation(), tensorType(shape, elementOf(output)), inputs,
      b.getStringAttr(definition.function()), complete(definition.cuda),
      complete(definition.cpu));
}

Operation *
CustomDefinition::Application::buildKernel(ValueRange inputs,
                                           ArrayRef<Pattern> results) {
  auto types = llvm::map_to_vector(results, [&](const Pattern &result) -> Type {
    return tensorType(shapeOf(result), elementOf(result));
  });
  std::string list = definition.field("grid");
  Shape grid = llvm::map_to_vector<4>(
      splitList(list), [&](StringRef extent) { return evaluate(extent); });
  auto largest = [&](const char *key, const char *fallback) {
    return b.getI64IntegerAttr(
        evaluate(definition.field(key, fallback)).upperBound());
  };
  return CustomOp::create(
      b, b.getLocation(), types, inputs, b.getStringAttr(definition.function()),
      complete(definition.cuda), complete(definition.cpu),
      b.getAttr<SizesAttr>(grid), largest("threads", "256"),
      largest("shared_bytes", "0"),
      arguments.empty() ? SizesAttr() : b.getAttr<SizesAttr>(arguments));
}

SmallVector<Tensor>
CustomDefinition::apply(Graph &graph, ArrayRef<std::optional<Tensor>> inputs,
                        const Attributes &attributes) const {
  auto [from, to] = StringRef(fields.at("signature")).split("->");
  SmallVector<Pattern> wanted = parsePatterns(from),
                       results = parsePatterns(to);
  require(inputs.size() == wanted.size(), "it takes {0} inputs, not {1}",
          wanted.size(), inputs.size());
  Application application(*this, graph.builder);
  application.bindAttributes(attributes);
  SmallVector<Value> values;
  for (auto [pattern, input] : llvm::zip_equal(wanted, inputs)) {
    if (!input)
      refuse("its input {0} is missing", values.size());
    values.push_back(application.bindInput(pattern, *input).value());
  }

  if (isElementwise()) {
    Shape shape;
    for (Value value : values)
      shape = graph.broadcasting.commonShape(shape, shapeOf(value));
    for (Value &value : values)
      if (std::optional<Tensor> fitted =
              graph.broadcasting.fit({graph, value}, shape))
        value = fitted->value();
  }

  size_t outputs = results.size();
  std::string scratch = field("scratch");
  results.append(parsePatterns(scratch));
  Operation *op = isElementwise()
                      ? application.buildElementwise(values, results.front())
                      : application.buildKernel(values, results);
  if (failed(op->getName().verifyInvariants(op))) {
    op->erase();
    throw Refusal{};
  }
  return llvm::map_to_vector(
      op->getResults().take_front(outputs),
      [&](Value result) { return Tensor(graph, result); });
}

} // namespace atlas::importer
