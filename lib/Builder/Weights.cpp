//===- Weights.cpp - Named constants, from .npy and safetensors files -----===//
//
// A safetensors file is read whole, and its constants borrow those bytes.
//
//===----------------------------------------------------------------------===//

#include "lib/Builder/Builder.h"
#include "lib/Dialect/Constants.h"
#include "lib/Frontend/Text.h"
#include "runtime/arrays/Npy.h"
#include "runtime/format/Safetensors.h"

using namespace mlir;
namespace fs = std::filesystem;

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

auto Weights::readSafetensors(const fs::path &path) const -> Table {
  std::shared_ptr<const rt::Mapping> file = files.open(path);
  StringRef text = importer::textOf(*file);
  ArrayRef bytes(text.data(), text.size());
  auto entries = rt::Safetensors::parseHeader(file->bytes(), bytes.size());
  require(entries.ok(), "{0}", entries.status().message());
  Table table;
  for (const auto &[name, entry] : *entries)
    if (entry.type == fb::ElementType::Undefined)
      table.emplace(name, entry.typeName);
    else
      table.emplace(name, importer::about("weight", name, [&] {
                      return constant(importer::parseNumpyType(graph.builder,
                                                               entry.typeName),
                                      entry.shape,
                                      bytes.slice(entry.offset, entry.bytes),
                                      name, file);
                    }));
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
