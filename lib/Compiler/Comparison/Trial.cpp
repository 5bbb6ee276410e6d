//===- Trial.cpp - Runs versions of a model on one set of inputs ----------===//

#include "lib/Compiler/Comparison/Trial.h"

#include "lib/Artifact/Artifact.h"
#include "runtime/arrays/Failure.h"
#include "runtime/arrays/Npy.h"
#include "runtime/arrays/OutputArrays.h"
#include "runtime/arrays/RandomIntegers.h"
#include "runtime/arrays/TensorProto.h"
#include "runtime/support/File.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;

namespace atlas {

using run::Array;

static std::vector<std::optional<Array>>
readInputs(ArrayRef<std::string> names, ArrayRef<std::string> files) {
  std::vector<std::optional<Array>> arrays(names.size());
  SmallVector<StringRef> unnamed;
  auto read = [&](size_t position, StringRef path) {
    if (position == arrays.size() || arrays[position])
      run::fail("'", path.str(),
                "' is one --input too many for: ", llvm::join(names, ", "));
    rt::Mapping file = run::take(rt::Mapping::ofFile(path.str()));
    arrays[position] = run::within(path.str(), [&] {
      return run::looksLikeNpy(file.bytes())
                 ? run::parseNpy(file.bytes())
                 : run::parseTensorProto(file.bytes());
    });
  };
  for (StringRef word : files) {
    const auto *name = llvm::find_if(names, [&](const std::string &known) {
      return word.starts_with(known + "=");
    });
    if (name == names.end() && word.contains('=') &&
        !llvm::sys::fs::exists(word))
      run::fail("the model has no input '", word.split('=').first.str(),
                "'; it has: ", llvm::join(names, ", "));
    if (name == names.end())
      unnamed.push_back(word);
    else
      read(name - names.begin(), word.drop_front(name->size() + 1));
  }
  for (StringRef path : unnamed)
    read(llvm::find_if(arrays, std::logical_not()) - arrays.begin(), path);
  return arrays;
}

Trial::Trial(func::FuncOp function, ArrayRef<std::string> files,
             std::string gpu)
    : gpu(std::move(gpu)) {
  std::vector<std::string> names;
  for (unsigned i : llvm::seq(function.getNumArguments())) {
    auto name = function.getArgAttrOfType<StringAttr>(i, nameAttribute);
    names.push_back(name ? name.str() : "input_" + std::to_string(i));
  }
  std::vector<std::optional<Array>> given = readInputs(names, files);
  for (auto [type, array] : llvm::zip_equal(function.getArgumentTypes(), given))
    for (auto [extent, size] :
         llvm::zip(shapeOf(type), array ? array->shape() : run::Shape()))
      if (const Atom *atom = extent.asAtom(); atom && atom->isVariable())
        dimensions.try_emplace(atom->name, size);

  auto choose = [&](const Atom &atom) -> std::optional<Expr> {
    constexpr int64_t fewRows = 2, modestLength = 64, largestBatch = 32;
    int64_t usual = atom.hint <= largestBatch ? fewRows : modestLength;
    return dimensions
        .try_emplace(atom.name, limitDimension(atom, usual).upperBound())
        .first->second;
  };
  for (auto [type, array, name] :
       llvm::zip_equal(function.getArgumentTypes(), given, names)) {
    auto element = static_cast<atlas_type>(
        artifactType(cast<ShapedType>(type).getElementType()));
    run::Shape shape;
    for (const Expr &extent : shapeOf(type))
      shape.push_back(extent.substitute(choose).constantTerm());
    if (!array) {
      array = Array::random(element, shape, inputs.size());
      drawn.push_back(name);
      if (array->holdsIntegers())
        randomIntegers.push_back(inputs.size());
    } else if (element == ATLAS_BFLOAT16 && array->type() == ATLAS_FLOAT32) {
      array = array->convertTo(element);
    }
    inputs.push_back(std::move(*array));
  }
}

std::vector<Array> Trial::run(const Variant &variant) const {
  ArtifactContents contents("trial", variant);
  runtime::Model model(
      run::take(rt::writeArtifact(contents.module, contents.constants)),
      variant.target->isCpu() ? "cpu" : gpu);
  auto tensors = llvm::map_to_vector(inputs, std::mem_fn(&Array::asInput));
  runtime::Context context(model);
  return run::OutputArrays::compute(model, context, tensors);
}

std::vector<Array> Trial::runFirst(const Variant &variant) {
  return run::retryWithPlainIntegers(
      inputs, randomIntegers, [&] { return run(variant); },
      [](const std::string &) {});
}

/// Calls `visit` with a function from an offset to an element of `array`.
template <typename Visit>
static void withElements(Type element, const Array &array, Visit visit) {
  if (is16BitFloat(element)) {
    Array wide = array.convertTo(ATLAS_FLOAT32);
    return visit([data = wide.as<float>().data()](size_t i) -> double {
      return data[i];
    });
  }
  if (element.isF32())
    return visit([data = array.as<float>().data()](size_t i) -> double {
      return data[i];
    });
  ConstantData data(element, {array.as<char>().data(), array.bytes().size()});
  visit([&](size_t i) { return data.asDouble(static_cast<int64_t>(i)); });
}

Difference measure(Type element, const Array &actual, Type wantedElement,
                   const Array &wanted) {
  if (actual.shape() != wanted.shape())
    return {HUGE_VAL};
  // Masks use huge negative numbers for minus infinity, which would dominate
  // the norm.
  constexpr double maskMagnitude = 1e30;
  double largest = HUGE_VAL;
  if (auto real = dyn_cast<FloatType>(element))
    largest = APFloat::getLargest(real.getFloatSemantics()).convertToDouble();

  Difference difference;
  double squares = 0, norm = 0;
  auto add = [&](double x, double y) {
    if (std::abs(y) < maskMagnitude)
      norm += y * y;
    if (std::isfinite(y))
      difference.magnitude = std::max(difference.magnitude, std::abs(y));
    if (x == y || (std::isnan(x) && std::isnan(y)) ||
        (x < -maskMagnitude && y < -maskMagnitude))
      return;
    squares += std::isfinite(x - y) ? (x - y) * (x - y) : HUGE_VAL;
    difference.overflows |= std::isinf(x) && std::abs(y) > largest;
  };
  withElements(element, actual, [&](auto first) {
    withElements(wantedElement, wanted, [&](auto second) {
      for (size_t i = 0, count = actual.count(); i < count; ++i)
        add(first(i), second(i));
    });
  });
  difference.error = squares == 0 ? 0 : std::sqrt(squares / norm);
  return difference;
}

} // namespace atlas
