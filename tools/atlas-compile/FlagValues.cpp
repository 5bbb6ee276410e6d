//===- FlagValues.cpp - The small languages of atlas-compile's flags ------===//

#include "tools/atlas-compile/FlagValues.h"

#include "runtime/core/Device.h"
#include "tools/common/Flags.h"
#include "llvm/ADT/StringExtras.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

using atlas::flags::misuse;
using llvm::StringRef;

namespace atlas {

[[noreturn]] static void refuseForm(std::string_view value,
                                    std::string_view form) {
  misuse("'", value, "' is not of the form ", form);
}

size_t parseChoice(std::string_view value,
                   llvm::ArrayRef<std::string> choices) {
  const auto *found = llvm::find(choices, value);
  if (found == choices.end())
    misuse("'", value, "' is not one of ", absl::StrJoin(choices, ", "));
  return found - choices.begin();
}

int64_t parseCount(std::string_view value, int64_t max) {
  int64_t count = 0;
  if (!absl::SimpleAtoi(value, &count) || count < 1 || count > max)
    misuse("'", value, "' is not a number from 1 to ", max);
  return count;
}

std::vector<int> parseGpus(std::string_view value) {
  std::vector<int> gpus;
  for (std::string_view name : absl::StrSplit(value, ',')) {
    rt::Result<rt::DeviceName> device = rt::DeviceName::parse(name);
    std::optional<int> gpu = device.ok() ? device->gpu : std::nullopt;
    if (!gpu)
      refuseForm(name, "cuda:N");
    gpus.push_back(*gpu);
  }
  return gpus;
}

static bool parseExtent(std::string_view digits, int64_t &extent) {
  return absl::SimpleAtoi(digits, &extent) && extent >= 0 &&
         extent <= maxElements;
}

// A name may hold '=', so numbers are split off at the last one.

Limits parseLimits(StringRef value) {
  Limits limits;
  for (StringRef entry : llvm::split(value, ','))
    if (auto [name, digits] = entry.rsplit('=');
        !parseExtent(digits, limits[name.str()]))
      refuseForm(value, "batch=1,seq=128, or none");
  return limits;
}

void addShape(ImportOptions &import, StringRef value) {
  auto [name, extents] = value.rsplit('=');
  std::vector<int64_t> &shape = import.shapes[name.str()] = {};
  bool valid = value.contains('=') && !name.empty();
  if (!extents.empty())
    for (StringRef digits : llvm::split(extents, 'x')) {
      int64_t &extent = shape.emplace_back(-1);
      valid &= digits == "?" || parseExtent(digits, extent);
    }
  if (!valid)
    refuseForm(value, "INPUT=1x3x224x224 or INPUT=?x3x?x?");
}

/// A sum of products of numbers and of dimensions.
static Expr parseFormula(StringRef text) {
  constexpr int64_t maxFactor = 1 << 20;
  Expr sum;
  for (StringRef term : llvm::split(text, '+')) {
    Expr product = 1;
    for (StringRef word : llvm::split(term, '*')) {
      StringRef factor = word.trim();
      int64_t number = 0;
      if (factor.empty() || product.upperBound() > maxElements / maxFactor ||
          (llvm::isDigit(factor.front()) &&
           (!parseExtent(factor, number) || number > maxFactor)))
        refuseForm(text, "NAME=8, NAME=1:512 or NAME=past+seq");
      product *= llvm::isDigit(factor.front()) ? Expr(number)
                                               : Expr::dimension(factor, 0, 1);
    }
    sum += product;
  }
  return sum;
}

void addDimension(ImportOptions &import, StringRef value) {
  auto [name, bounds] = value.rsplit('=');
  import.formulas.erase(name.str());
  import.dimensions.erase(name.str());
  if (!name.empty() && !bounds.contains(':') &&
      llvm::any_of(bounds, llvm::isAlpha)) {
    import.formulas[name.str()] = parseFormula(bounds);
    return;
  }
  auto [interval, hint] = bounds.split('@');
  auto [low, high] = interval.split(':');
  DimensionRange &range = import.dimensions[name.str()];
  range.max = unbounded;
  if (name.empty() || !parseExtent(low, range.min) ||
      (!interval.ends_with(":") &&
       !parseExtent(interval.contains(':') ? high : low, range.max)) ||
      (bounds.contains('@') && !parseExtent(hint, range.hint.emplace())))
    refuseForm(value, "NAME=8, NAME=1:512 or NAME=1:512@128");
  if (range.min > range.max)
    misuse("the range of '", name, "' is empty: ", interval);
  if (range.hint && (*range.hint < range.min || *range.hint > range.max))
    misuse("the hint of '", name, "' is outside its range: ", bounds);
}

void addBinding(ImportOptions &import, StringRef value) {
  auto [name, file] = value.split('=');
  if (name.empty() || file.empty())
    refuseForm(value, "INPUT=FILE");
  import.bindings[name.str()] = file;
}

void addState(ImportOptions &import, StringRef value) {
  auto [input, output] = value.split('=');
  if (input.empty() || output.empty() || input.count('*') != output.count('*'))
    refuseForm(value, "INPUT=OUTPUT, with as many * on each side");
  import.states.emplace_back(input, output);
}

void setSeed(ImportOptions &import, StringRef value) {
  if (!absl::SimpleAtoi(value, &import.seed.emplace()))
    misuse("'", value, "' is not a whole number from 0 to 2^64 - 1");
}

} // namespace atlas
