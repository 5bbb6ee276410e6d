//===- Weights.cpp - Named constants, from .npy and safetensors files -----===//
//
// A safetensors file is the length of a JSON header in 8 bytes, the header, and
// the tensors' bytes. It is read whole, and its constants borrow those bytes.
//
//===----------------------------------------------------------------------===//

#include "lib/Builder/Builder.h"
#include "lib/Dialect/Constants.h"
#include "lib/Frontend/Text.h"
#include "runtime/arrays/Npy.h"
#include "runtime/support/File.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
namespace fs = std::filesystem;
namespace json = llvm::json;

namespace atlas::builder {

Value Weights::constant(Type element, ArrayRef<int64_t> shape,
                        ArrayRef<char> bytes, StringRef name,
                        std::shared_ptr<const void> owner) const {
  Shape extents(shape);
  importer::checkShape(extents);
  int64_t expected = product(extents).constantTerm() * byteWidth(element);
  require(std::ssize(bytes) == expected, "{0}{1} takes {2} bytes, not {3}",
          importer::numpyName(element), toString(extents), expected,
          bytes.size());
  require(!element.isInteger(1) ||
              llvm::all_of(bytes, [](char c) { return c == 0 || c == 1; }),
          "a Boolean is neither 0 nor 1");
  return {graph, graph.builder.constant(makeElements(
                     tensorType(extents, element), bytes,
                     name.empty() ? "constant" : name, std::move(owner)))};
}

void Weights::add(const std::string &name, const Value &constant) {
  require(all.try_emplace(name, constant).second,
          "there is a weight called '{0}' already", name);
}

Value Weights::get(const std::string &name) const {
  if (all.empty())
    refuse("there is no weight '{0}': none has been loaded", name);
  if (!contains(name)) {
    auto nearest = llvm::min_element(all, [&](const auto &a, const auto &b) {
      return StringRef(name).edit_distance(a.first) <
             StringRef(name).edit_distance(b.first);
    });
    refuse("there is no weight '{0}'; the nearest name is '{1}'", name,
           nearest->first);
  }
  if (const auto *type = std::get_if<std::string>(&all.at(name)))
    refuse("the weight '{0}' is of {1}, which is not supported", name, *type);
  return std::get<Value>(all.at(name));
}

Value Weights::readNpy(const fs::path &path) const {
  std::shared_ptr<run::Array> array;
  try {
    array =
        std::make_shared<run::Array>(run::parseNpy(files.open(path)->bytes()));
  } catch (const std::runtime_error &error) {
    refuse("cannot read '{0}': {1}", path.string(), error.what());
  }
  std::span<char> bytes = array->as<char>();
  return constant(
      importer::parseNumpyType(graph.builder, atlas_type_name(array->type())),
      array->shape(), {bytes.data(), bytes.size()}, path.stem().string(),
      array);
}

/// `BF16` is `bfloat16`, and `U8` is `uint8`. Null if there is no such type.
static Type safetensorsType(mlir::Builder &builder, StringRef name) {
  for (auto [letters, word] : {std::pair("BOOL", "bool"),
                               {"BF", "bfloat"},
                               {"F", "float"},
                               {"I", "int"},
                               {"U", "uint"}})
    if (name.consume_front(letters))
      return importer::findNumpyType(builder, (word + name).str());
  return {};
}

/// How deep the brackets of JSON text go.
static int64_t nestingOf(StringRef text) {
  int64_t depth = 0, deepest = 0;
  bool isQuoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\')
      ++i;
    else if (text[i] == '"')
      isQuoted = !isQuoted;
    else if (!isQuoted && (text[i] == '[' || text[i] == '{'))
      deepest = std::max(deepest, ++depth);
    else if (!isQuoted && (text[i] == ']' || text[i] == '}'))
      --depth;
  }
  return deepest;
}

auto Weights::readSafetensors(const fs::path &path) const -> Table {
  // The parser recurses, so no header may be deeper than a real one.
  constexpr int64_t maxNesting = 8;
  std::shared_ptr<const rt::Mapping> file = files.open(path);
  StringRef bytes = importer::textOf(*file);
  require(bytes.size() >= sizeof(uint64_t), "it is truncated");
  uint64_t length = llvm::support::endian::read64le(bytes.data());
  bytes = bytes.drop_front(sizeof length);
  require(length <= bytes.size(), "it is truncated, or no safetensors file");
  StringRef text = bytes.take_front(length), data = bytes.drop_front(length);
  require(nestingOf(text) <= maxNesting, "its header is nested too deeply");
  llvm::Expected<json::Value> header = json::parse(text);
  if (!header)
    refuse("its header is not JSON: {0}", llvm::toString(header.takeError()));
  require(header->getAsObject() != nullptr, "its header is no JSON object");

  Table table;
  for (const auto &[key, entry] : *header->getAsObject()) {
    std::string name = key.str(), type;
    if (name == "__metadata__")
      continue;
    std::vector<int64_t> shape, range;
    json::Path::Root root;
    json::ObjectMapper fields(entry, root);
    require(fields && fields.map("dtype", type) && fields.map("shape", shape) &&
                fields.map("data_offsets", range) && range.size() == 2,
            "the entry of '{0}' is malformed", name);
    require(0 <= range[0] && range[0] <= range[1] &&
                range[1] <= std::ssize(data),
            "the bytes of '{0}' are outside the file", name);
    if (Type element = safetensorsType(graph.builder, type))
      table.emplace(name, importer::about("weight", name, [&] {
                      return constant(
                          element, shape,
                          {data.begin() + range[0], data.begin() + range[1]},
                          name, file);
                    }));
    else
      table.emplace(name, type);
  }
  return table;
}

void Weights::load(const fs::path &path, const std::string &prefix) {
  Table loaded;
  auto readArray = [&](const fs::path &file) {
    loaded.emplace(file.stem(), readNpy(file));
  };
  if (std::error_code error; fs::is_directory(path, error)) {
    for (const fs::directory_entry &entry : fs::directory_iterator(path))
      if (entry.path().extension() == ".npy")
        readArray(entry.path());
    require(!loaded.empty(), "'{0}' holds no .npy file", path.string());
  } else if (path.extension() == ".npy") {
    readArray(path);
  } else {
    require(path.extension() == ".safetensors",
            "'{0}' is not a .safetensors file, an .npy file or a folder",
            path.string());
    loaded = importer::about("file", path.string(),
                             [&] { return readSafetensors(path); });
  }
  for (const auto &[name, weight] : loaded)
    require(!contains(prefix + name), "there is a weight called '{0}' already",
            prefix + name);
  for (const auto &[name, weight] : loaded)
    all.emplace(prefix + name, weight);
}

} // namespace atlas::builder
