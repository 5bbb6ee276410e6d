//===- Safetensors.cpp - The .safetensors format --------------------------===//

#include "runtime/format/Safetensors.h"

#include "runtime/format/ElementType.h"

#include <nlohmann/json.hpp>

#include <cstring>

namespace atlas::rt {
namespace {

using Json = nlohmann::json;

template <typename... Parts>
Status malformed(const Parts &...how) {
  return failure(Code::InvalidArgument, how...);
}

constexpr const char *metadataKey = "__metadata__";
constexpr uint64_t prefixBytes = sizeof(uint64_t);

/// The file's names for types are the schema's, in capitals.
const char *nameOf(fb::ElementType type) {
  return type == fb::ElementType::Bool ? "BOOL" : fb::EnumNameElementType(type);
}

fb::ElementType typeNamed(std::string_view name) {
  for (fb::ElementType type : fb::EnumValuesElementType())
    if (name == nameOf(type))
      return type;
  return fb::ElementType::Undefined;
}

/// None unless `entry` has such a list.
std::optional<std::vector<int64_t>> counts(const Json &entry, const char *key) {
  auto list = entry.find(key);
  auto isCount = [](const Json &item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
  };
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), isCount))
    return std::nullopt;
  return list->get<std::vector<int64_t>>();
}

/// The tensors' bytes are the file's from `start` to `end`.
Result<Safetensors::Entry> readEntry(const Json &entry, uint64_t start,
                                     uint64_t end) {
  auto dtype = entry.find("dtype");
  auto shape = counts(entry, "shape"), range = counts(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !range ||
      range->size() != 2)
    return malformed("its entry is malformed");
  uint64_t first = range->front(), last = range->back();
  if (first > last || last > end - start)
    return malformed("its bytes are outside the file");

  std::string name = dtype->get<std::string>();
  fb::ElementType type = typeNamed(name);
  if (type != fb::ElementType::Undefined) {
    name = traitsOf(type).name;
    uint64_t bytes = traitsOf(type).bytes;
    for (int64_t extent : *shape)
      if (__builtin_mul_overflow(bytes, extent, &bytes))
        return malformed("its shape is too large");
    if (bytes != last - first)
      return malformed("its shape takes ", bytes, " bytes, not ", last - first);
  }
  return Safetensors::Entry{type, name, *shape, start + first, last - first};
}

/// Where the tensors start, in a file of `size` bytes that begins with `start`.
Result<uint64_t> headerEnd(Bytes start, uint64_t size) {
  constexpr uint64_t maxLength = 100'000'000; // The format's own limit.
  if (start.size() < prefixBytes)
    return malformed("it is truncated");
  uint64_t length = 0;
  std::memcpy(&length, start.data(), prefixBytes);
  if (length > std::min(maxLength, size - prefixBytes))
    return malformed("it is truncated, or no safetensors file");
  return prefixBytes + length;
}

Result<Safetensors::Entries> readHeader(const InputFile &file) {
  ATLAS_ASSIGN(Mapping prefix,
               file.read(0, std::min(prefixBytes, file.size())));
  ATLAS_ASSIGN(uint64_t end, headerEnd(prefix.bytes(), file.size()));
  ATLAS_ASSIGN(Mapping header, file.readUnchanged(0, end));
  return Safetensors::parseHeader(header.bytes(), file.size());
}

} // namespace

auto Safetensors::parseHeader(Bytes start, uint64_t size) -> Result<Entries> {
  ATLAS_ASSIGN(uint64_t end, headerEnd(start, size));
  Json header = Json::parse(asText(start).substr(0, end).substr(prefixBytes),
                            nullptr, /*allow_exceptions=*/false);
  if (header.is_discarded())
    return malformed("its header is not JSON");
  if (!header.is_object())
    return malformed("its header is no JSON object");

  Entries entries;
  for (const auto &[name, description] : header.items()) {
    if (name == metadataKey)
      continue;
    Result<Entry> entry = readEntry(description, end, size);
    ATLAS_TRY(entry.status().within("tensor '", name, "'"));
    entries.emplace(name, std::move(*entry));
  }
  return entries;
}

Result<std::string> Safetensors::makeHeader(const Entries &entries) {
  Json header = Json::object();
  uint64_t offset = 0;
  for (const auto &[name, entry] : entries) {
    auto spell = [&](Json::error_handler_t repair) {
      return Json(name).dump(-1, ' ', false, repair);
    };
    using enum Json::error_handler_t;
    // The two repairs agree only on valid UTF-8.
    if (name == metadataKey || spell(replace) != spell(ignore))
      return malformed("a safetensors file cannot have the name '", name, "'");
    header[name] = {{"dtype", nameOf(entry.type)},
                    {"shape", entry.shape},
                    {"data_offsets", {offset, offset + entry.bytes}}};
    offset += entry.bytes;
  }
  std::string text = header.dump();
  text.resize(alignUp(text.size(), prefixBytes), ' ');
  uint64_t length = text.size();
  return std::string(reinterpret_cast<const char *>(&length), prefixBytes) +
         text;
}

Result<Safetensors> Safetensors::open(const std::string &path) {
  ATLAS_ASSIGN(InputFile file, InputFile::open(path));
  Result<Entries> entries = readHeader(file);
  ATLAS_TRY(entries.status().within(path));
  return Safetensors(path, std::move(file), std::move(*entries));
}

const Safetensors::Entry *Safetensors::find(std::string_view name) const {
  auto found = all.find(name);
  return found == all.end() ? nullptr : &found->second;
}

Result<Mapping> Safetensors::read(const Entry &entry) const {
  Result<Mapping> bytes = file.readUnchanged(entry.offset, entry.bytes);
  ATLAS_TRY(bytes.status().within(path));
  return bytes;
}

} // namespace atlas::rt
