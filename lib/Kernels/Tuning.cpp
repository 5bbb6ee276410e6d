//===- Tuning.cpp - Schedules as text, and the tuning file ----------------===//

#include "lib/Kernels/Tuning.h"

#include "lib/Analysis/StructuralEquality.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
namespace json = llvm::json;

namespace atlas {

constexpr int64_t tuningFormat = 1;

static std::pair<std::string, std::string> keyOf(const Device &target,
                                                 FusionOp fusion) {
  // These are about bad data and rounding, and don't bear on which schedule is
  // the fastest.
  std::string text = fingerprint(fusion, {"blocks", "clamp", contractAttribute,
                                          "fine_window", "subpixels"});
  return {target.target, llvm::utohexstr(llvm::xxh3_64bits(text))};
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
  // The parser recurses, and a tuning file has just one list.
  StringRef text = (*buffer)->getBuffer();
  if (text.count('[') != 1 || text.count('{') != text.count('}'))
    return refuse("it is not one");
  llvm::Expected<json::Value> parsed = json::parse(text);
  if (!parsed)
    return refuse("it is not JSON: " + llvm::toString(parsed.takeError()));
  const json::Object *root = parsed->getAsObject();
  const json::Array *entries = root ? root->getArray("entries") : nullptr;
  if (!entries || root->getInteger("format") != tuningFormat)
    return refuse("it is not of format " + Twine(tuningFormat));

  TuningFile file;
  for (const json::Value &entry : *entries) {
    json::Path::Root where;
    json::ObjectMapper fields(entry, where);
    std::string target, fusion, schedule;
    if (!fields || !fields.map("target", target) ||
        !fields.map("fusion", fusion) || !fields.map("schedule", schedule))
      return refuse(llvm::toString(where.getError()));
    file.schedules[{target, fusion}] = schedule;
  }
  return file;
}

std::string TuningFile::text() const {
  json::Array entries;
  for (const auto &[key, schedule] : schedules)
    entries.push_back(json::Object{
        {"target", key.first}, {"fusion", key.second}, {"schedule", schedule}});
  json::Object root{{"format", tuningFormat}, {"entries", std::move(entries)}};
  return llvm::formatv("{0:2}\n", json::Value(std::move(root)));
}

StringRef TuningFile::lookup(const Device &target, FusionOp fusion) const {
  auto found = schedules.empty() ? schedules.end()
                                 : schedules.find(keyOf(target, fusion));
  return found == schedules.end() ? StringRef() : found->second;
}

void TuningFile::record(const Device &target, FusionOp fusion) {
  schedules[keyOf(target, fusion)] = formatSchedule(fusion.getScheduleAttr());
}

} // namespace atlas
