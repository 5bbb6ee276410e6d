//===- Inputs.cpp - An array for each of the model's inputs ---------------===//

#include "Inputs.h"
#include "Text.h"
#include "runtime/arrays/Failure.h"
#include "runtime/arrays/Npy.h"
#include "runtime/arrays/TensorProto.h"

#include "runtime/support/File.h"
#include "tools/common/Flags.h"

#include <algorithm>
#include <unistd.h>

namespace atlas::run {
namespace {

using runtime::Model;

/// Such as "'ids' (int64[batch, seq])".
std::string describe(const atlas_tensor_info &input) {
  std::string text =
      concat("'", input.name, "' (", atlas_type_name(input.type), "[");
  for (size_t axis = 0; axis < input.rank; ++axis)
    text += concat(axis == 0 ? "" : ", ", input.shape_text[axis]);
  return text + "])";
}

std::string describeInputs(const Model &model) {
  std::string text;
  for (size_t i = 0; i < model.info().input_count; ++i)
    text += concat(i == 0 ? "" : ", ", describe(model.input(i)));
  return text.empty() ? "no inputs" : text;
}

/// The input that NAME=FILE names. Names and paths may both hold '='.
std::optional<size_t> namedInput(const Model &model, const std::string &word) {
  std::optional<size_t> best;
  size_t bestLength = 0;
  for (size_t i = 0; i < model.info().input_count; ++i) {
    std::string prefix = concat(model.input(i).name, "=");
    if (word.starts_with(prefix) && prefix.size() > bestLength) {
      best = i;
      bestLength = prefix.size();
    }
  }
  if (size_t equals = word.find('=');
      !best && equals != std::string::npos && access(word.c_str(), F_OK) != 0)
    fail("--input ", word, ": there is no such file, and no input '",
         word.substr(0, equals), "'; the model takes ", describeInputs(model));
  return best;
}

/// The path for each input; empty where there is none.
std::vector<std::string> assignFiles(const Model &model,
                                     const std::vector<std::string> &words) {
  std::vector<std::string> paths(model.info().input_count);
  std::vector<std::string> unnamed;
  for (const std::string &word : words) {
    std::optional<size_t> index = namedInput(model, word);
    if (!index) {
      unnamed.push_back(word);
      continue;
    }
    std::string_view name = model.input(*index).name;
    if (!paths[*index].empty())
      fail("input '", name, "' is given twice");
    paths[*index] = word.substr(name.size() + 1);
    if (paths[*index].empty())
      flags::misuse("--input ", word, " needs a file");
  }
  for (const std::string &path : unnamed) {
    auto vacant = std::ranges::find(paths, "");
    if (vacant == paths.end())
      fail(path, ": one input too many; the model takes ",
           describeInputs(model));
    *vacant = path;
  }
  return paths;
}

/// Bridges the gaps between a file's types and the model's. NumPy users hold
/// bfloat16 as float32 values or uint16 bits; kernels expect 0 or 1 in a bool.
Array adapt(Array array, atlas_type wanted) {
  if (wanted == ATLAS_BFLOAT16 && array.type() == ATLAS_FLOAT32)
    return array.convertTo(wanted);
  if (wanted == ATLAS_BFLOAT16 && array.type() == ATLAS_UINT16)
    array.reinterpret(wanted);
  if (array.type() == ATLAS_BOOL)
    for (uint8_t &element : array.as<uint8_t>())
      element = element != 0;
  return array;
}

Array readArray(const std::string &path, atlas_type wanted) {
  rt::Mapping file = take(rt::Mapping::ofFile(path));
  return within(path, [&] {
    bool isNpy = looksLikeNpy(file.bytes()) || path.ends_with(".npy");
    return adapt(isNpy ? parseNpy(file.bytes())
                       : parseTensorProto(file.bytes()),
                 wanted);
  });
}

using PartialInputs = std::vector<std::optional<Array>>;

/// The value that the files give a dimension.
std::optional<int64_t> findExtent(const Model &model,
                                  const PartialInputs &given,
                                  std::string_view name) {
  for (size_t i = 0; i < given.size(); ++i) {
    const atlas_tensor_info &input = model.input(i);
    if (!given[i] || given[i]->shape().size() != input.rank)
      continue;
    for (size_t axis = 0; axis < input.rank; ++axis)
      if (input.shape[axis] < 0 && name == input.shape_text[axis])
        return given[i]->shape()[axis];
  }
  return std::nullopt;
}

/// The hint of an open dimension that an input has alone, or else the least.
int64_t defaultExtent(const Model &model,
                      const atlas_dimension_info &dimension) {
  for (size_t i = 0; i < model.info().input_count; ++i) {
    const atlas_tensor_info &input = model.input(i);
    if (dimension.max == ATLAS_UNBOUNDED &&
        std::count(input.shape_text, input.shape_text + input.rank,
                   std::string_view(dimension.name)) != 0)
      return dimension.hint;
  }
  return std::clamp<int64_t>(1, dimension.min, dimension.max);
}

/// The dimensions for random inputs: the files', else --dim's, else defaults.
runtime::Dimensions chooseDimensions(const Model &model,
                                     const PartialInputs &given,
                                     std::map<std::string, int64_t> requested) {
  runtime::Dimensions values;
  for (size_t i = 0; i < model.info().dimension_count; ++i) {
    const auto &[name, min, max, hint] = model.dimension(i);
    std::optional<int64_t> value = findExtent(model, given, name);
    if (auto request = requested.extract(name)) {
      if (value && *value != request.mapped())
        fail("--dim ", name, "=", request.mapped(),
             " contradicts the input files, where it is ", *value);
      value = request.mapped();
    }
    values.push_back(value.value_or(defaultExtent(model, model.dimension(i))));
    if (!value && min != max)
      printNote(concat("'", name, "' is ", values.back(),
                       "; set it with --dim ", name, "=N"));
  }
  if (!requested.empty())
    fail("--dim: the model has no dimension '", requested.begin()->first,
         "'; it takes ", describeInputs(model));
  return values;
}

void fillWithRandom(const Model &model, const Options &options,
                    PartialInputs &given) {
  auto dimensions = chooseDimensions(model, given, options.dimensions);
  for (size_t i = 0; i < given.size(); ++i)
    if (!given[i])
      given[i] = Array::random(model.input(i).type,
                               model.inputShape(i, dimensions), i);
}

/// The file of the input that one of the runtime's messages starts with.
std::string blame(const Model &model, const std::vector<std::string> &paths,
                  std::string_view message) {
  for (size_t i = 0; i < paths.size(); ++i)
    if (message.starts_with(concat("input '", model.input(i).name, "'")))
      return paths[i];
  return {};
}

} // namespace

std::vector<atlas_tensor> InputSet::tensors() const {
  std::vector<atlas_tensor> list;
  for (const Array &array : arrays)
    list.push_back(array.asInput());
  return list;
}

InputSet InputSet::gather(const Model &model, const Options &options) {
  std::vector<std::string> paths = assignFiles(model, options.inputs);
  PartialInputs given(paths.size());
  for (size_t i = 0; i < paths.size(); ++i) {
    if (!paths[i].empty())
      given[i] = readArray(paths[i], model.input(i).type);
    else if (!options.measures())
      fail(options.artifact, ": no --input for ", describe(model.input(i)));
  }
  if (options.measures())
    within(options.artifact, [&] { fillWithRandom(model, options, given); });

  InputSet inputs;
  inputs.paths = paths;
  for (size_t i = 0; i < given.size(); ++i) {
    if (paths[i].empty() && given[i]->holdsIntegers())
      inputs.randomIntegers.push_back(i);
    inputs.arrays.push_back(std::move(*given[i]));
  }
  try {
    if (!options.tiled)
      inputs.dimensions = model.bindDimensions(inputs.tensors());
  } catch (const runtime::Error &error) {
    std::string path = blame(model, paths, error.what());
    fail(path.empty() ? options.artifact : path, ": ", error.what());
  }
  return inputs;
}

} // namespace atlas::run
