//===- TuningFormat1.cpp - The keys and the names of format 1 -------------===//

#include "lib/Kernels/TuningFormat1.h"

#include "lib/Analysis/Symmetry.h"
#include "lib/Dialect/Constants.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <map>

using namespace mlir;

namespace atlas::format1 {

//===----------------------------------------------------------------------===//
// Keys
//===----------------------------------------------------------------------===//

static DictionaryAttr keyedAttributes(Operation &op) {
  NamedAttrList attributes(op.getAttrDictionary());
  for (StringRef name :
       {"blocks", "clamp", "atlas.contract", "fine_window", "subpixels"})
    attributes.erase(name);
  if (isAnchor(&op) && hasSymmetricResult(stageOf(&op)))
    attributes.set("atlas.symmetric", UnitAttr::get(op.getContext()));
  return attributes.getDictionary(op.getContext());
}

static std::string print(FusionOp fusion) {
  std::string text;
  llvm::raw_string_ostream os(text);
  DenseMap<Value, unsigned> numbers;
  auto define = [&](Value value) {
    numbers.try_emplace(value, numbers.size());
    os << ' ' << value.getType();
  };
  os << fusion.getMaps();
  for (BlockArgument argument : fusion.getBody()->getArguments())
    os << (hasKnownValue(argument) ? 'c' : 'v');
  fusion->walk<WalkOrder::PreOrder>([&](Block *block) {
    llvm::for_each(block->getArguments(), define);
    for (Operation &op : *block) {
      os << '\n' << op.getName() << keyedAttributes(op);
      for (Value operand : op.getOperands())
        os << ' ' << numbers.lookup(operand);
      llvm::for_each(op.getResults(), define);
    }
  });
  return text;
}

SmallVector<std::string> tuningKeys(FusionOp fusion) {
  SmallVector<std::string> keys;
  for (const OwningOpRef<FusionOp> &old : rebuild(fusion))
    keys.push_back(llvm::utohexstr(llvm::xxh3_64bits(print(old.get()))));
  return keys;
}

//===----------------------------------------------------------------------===//
// Schedules
//===----------------------------------------------------------------------===//

namespace {
struct RenamedField {
  /// The family and the field are as format 1 names them.
  StringLiteral family, from, to;
  /// What is added to the value.
  int64_t shift = 0;
};
} // namespace

constexpr auto renamedFamilies =
    std::to_array<std::pair<StringLiteral, StringLiteral>>({
        {"narrow_weights", "quantized_gemv"},
    });

constexpr auto renamedFields = std::to_array<RenamedField>({
    {"wgmma", "groups", "warp_groups"},
    {"wgmma", "teams", "ping_pong", -1},
    {"wgmma", "splits", "split_k"},
    {"wgmma", "resident", "blocks_per_sm"},
    {"wgmma", "slabs", "staging_buffers"},
    {"row_chain", "whole", "replicated_kib"},
    {"attention_wgmma", "splits", "split_kv"},
    {"attention_wgmma", "resident", "blocks_per_sm"},
    {"attention_wgmma", "turns", "ping_pong"},
    {"attention_mma", "splits", "split_kv"},
    {"attention_mma", "resident", "blocks_per_sm"},
    {"mma", "resident", "blocks_per_sm"},
    {"depthwise", "run", "pixels_per_thread"},
    {"reduction", "team", "threads_per_row"},
    {"reduction", "teams", "rows_per_block"},
    {"reduction", "chunks", "cached_vectors"},
    {"reduction", "across", "column_major"},
    {"fft", "lines", "transforms_per_block"},
});

/// The fields that format 1 lacks, or leaves out where they are 0. Today a
/// field that is left out matches any value.
constexpr auto fieldsWithoutZeros =
    std::to_array<std::pair<StringLiteral, StringLiteral>>({
        {"wgmma", "halo"},
        {"attention_simt", "rows keys section columns"},
        {"attention_mma",
         "rows keys section splits cluster resident stages key_warps"},
        {"attention_wgmma", "rows keys section splits cluster resident stages "
                            "persistent overlap turns query_stages"},
    });

std::string migrateSchedule(StringRef text) {
  auto [family, settings] = text.split(':');
  std::map<StringRef, int64_t> fields;
  for (auto [owner, names] : fieldsWithoutZeros)
    if (owner == family)
      for (StringRef name : llvm::split(names, ' '))
        fields[name] = 0;
  if (!settings.empty())
    for (StringRef setting : llvm::split(settings, ','))
      // One that is malformed stays so, and gets its warning when it is used.
      if (auto [name, digits] = setting.split('=');
          digits.getAsInteger(10, fields[name]) || fields[name] < 0)
        return text.str();

  std::map<StringRef, int64_t> renamed;
  if (family == "wgmma")
    renamed["step_bytes"] = 128; // The only length that format 1 knows.
  for (auto [name, value] : fields) {
    const auto *rename =
        llvm::find_if(renamedFields, [&](const RenamedField &field) {
          return field.family == family && field.from == name;
        });
    if (rename == renamedFields.end())
      renamed[name] = value;
    else
      renamed[rename->to] = value + rename->shift;
  }
  std::string result = family.str();
  for (auto [from, to] : renamedFamilies)
    if (from == family)
      result = to;
  char separator = ':';
  for (auto [name, value] : renamed)
    result += (Twine(std::exchange(separator, ',')) + name + "=" + Twine(value))
                  .str();
  return result;
}

} // namespace atlas::format1
