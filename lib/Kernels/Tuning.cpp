//===- Tuning.cpp - The tuning file ---------------------------------------===//

#include "lib/Kernels/Tuning.h"

#include "lib/Kernels/TuningFormat1.h"
#include "lib/Kernels/TuningKey.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
namespace json = llvm::json;

namespace atlas {

constexpr int64_t tuningFormat = 2;

/// The JSON parser recurses, so deep nesting would overflow the stack.
static bool isShallow(StringRef text) {
  constexpr int64_t maxDepth = 3;
  int64_t depth = 0;
  bool isQuoted = false;
  for (size_t i = 0; i < text.size() && depth <= maxDepth; ++i) {
    if (text[i] == '\\')
      ++i;
    else if (text[i] == '"')
      isQuoted = !isQuoted;
    else if (!isQuoted)
      depth += int(text[i] == '[' || text[i] == '{') -
               int(text[i] == ']' || text[i] == '}');
  }
  return depth <= maxDepth;
}

llvm::Expected<TuningFile> TuningFile::read(StringRef path) {
  auto refuse = [&](const Twine &reason) {
    return llvm::createStringError("cannot use the tuning file " + path + ": " +
                                   reason);
  };
  // As a stream, since a mapped file could be cut short while it is parsed.
  auto buffer = llvm::MemoryBuffer::getFileAsStream(path);
  if (!buffer)
    return refuse(buffer.getError().message());
  StringRef text = (*buffer)->getBuffer();
  if (!isShallow(text))
    return refuse("it is nested too deeply");
  llvm::Expected<json::Value> parsed = json::parse(text);
  if (!parsed)
    return refuse("it is not JSON: " + llvm::toString(parsed.takeError()));
  const json::Object *root = parsed->getAsObject();
  const json::Array *entries = root ? root->getArray("entries") : nullptr;
  int64_t format = root ? root->getInteger("format").value_or(0) : 0;
  if (!entries || (format != 1 && format != tuningFormat))
    return refuse("it is not of format 1 or " + Twine(tuningFormat));

  TuningFile file;
  for (auto [position, entry] : llvm::enumerate(*entries)) {
    json::Path::Root where(StringRef("the entry"));
    json::ObjectMapper fields(entry, where);
    bool hasOldKey = fields && entry.getAsObject()->get("format1_fusion");
    Key key;
    std::string schedule;
    if (!fields || !fields.map("target", key.target) ||
        !fields.map(hasOldKey ? StringLiteral("format1_fusion")
                              : StringLiteral("fusion"),
                    key.fusion) ||
        !fields.mapOptional("card", key.card) ||
        !fields.map("schedule", schedule))
      return refuse("entry " + Twine(position) + ": " +
                    llvm::toString(where.getError()));
    if (format == 1)
      file.unmigrated[key] = format1::migrateSchedule(schedule);
    else
      (hasOldKey ? file.unmigrated : file.schedules)[key] = schedule;
  }
  return file;
}

std::string TuningFile::text() const {
  json::Array entries;
  auto append = [&](const Schedules &table, StringLiteral keyField) {
    for (const auto &[key, schedule] : table) {
      json::Object entry{{"target", key.target},
                         {keyField, key.fusion},
                         {"schedule", schedule}};
      if (!key.card.empty())
        entry["card"] = key.card;
      entries.push_back(std::move(entry));
    }
  };
  append(schedules, "fusion");
  append(unmigrated, "format1_fusion");
  json::Object root{{"format", tuningFormat}, {"entries", std::move(entries)}};
  return llvm::formatv("{0:2}\n", json::Value(std::move(root)));
}

auto TuningFile::findUnmigrated(const Device &device, FusionOp fusion) const
    -> Schedules::const_iterator {
  if (!unmigrated.empty())
    for (const std::string &key : format1::tuningKeys(fusion))
      if (auto found = unmigrated.find({device.target, key});
          found != unmigrated.end())
        return found;
  return unmigrated.end();
}

StringRef TuningFile::lookupOwn(const Device &device, FusionOp fusion) const {
  std::string key = schedules.empty() ? "" : tuningKey(fusion);
  auto found = schedules.find({device.target, key, device.name});
  if (found != schedules.end())
    return found->second;
  // Format 1 tells more fusions apart, so its entry is the more exact.
  if (auto old = findUnmigrated(device, fusion); old != unmigrated.end())
    return old->second;
  found = schedules.find({device.target, key});
  return found == schedules.end() ? StringRef() : found->second;
}

StringRef TuningFile::lookup(const Device &device, FusionOp fusion) const {
  if (StringRef own = lookupOwn(device, fusion);
      !own.empty() || schedules.empty())
    return own;
  Key anyCard{device.target, tuningKey(fusion)};
  auto first = schedules.lower_bound(anyCard);
  if (first == schedules.end() || first->first.target != anyCard.target ||
      first->first.fusion != anyCard.fusion)
    return {};
  return first->second;
}

void TuningFile::record(const Device &device, FusionOp fusion,
                        ScheduleAttr schedule) {
  schedules[{device.target, tuningKey(fusion), device.name}] =
      formatSchedule(schedule);
}

void TuningFile::migrateKey(const Device &device, FusionOp fusion) {
  auto old = findUnmigrated(device, fusion);
  if (old != unmigrated.end() &&
      schedules.try_emplace({device.target, tuningKey(fusion)}, old->second)
          .second)
    unmigrated.erase(old);
}

} // namespace atlas
