//===- Call.cpp - One call of the C API, as an op sees it -----------------===//

#include "lib/Builder/Call.h"

#include "lib/Frontend/Text.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using llvm::StringRef;

namespace atlas::builder {

static thread_local std::string lastError;

int guarded(llvm::function_ref<void()> body) {
  try {
    body();
    return 0;
  } catch (const importer::Refusal &refusal) {
    lastError = refusal.message;
    // Advice to use a flag is for ONNX models.
    for (StringRef note : refusal.notes)
      if (!note.contains(" --"))
        lastError += ("\n  note: " + note).str();
  } catch (const std::bad_alloc &) {
    lastError = "out of memory";
  } catch (const std::exception &exception) {
    lastError = exception.what();
  }
  return 1;
}

Expr parseSize(StringRef text) {
  StringRef rest = text;
  std::optional<Expr> size = Expr::parse(rest);
  if (!size || !rest.trim().empty())
    refuse("'{0}' is not a size", text);
  return *size;
}

Call::Call(const atlas_call &call)
    : op(call.op), inputs(call.inputs, call.input_count) {
  for (atlas_option option : std::span(call.options, call.option_count))
    require(options.try_emplace(option.name, option.value).second,
            "{0}: the option '{1}' is given twice", op, option.name);
}

void Call::check(const Signature &signature) const {
  size_t minInputs = signature.minInputs, maxInputs = signature.maxInputs;
  require(inputs.size() >= minInputs && inputs.size() <= maxInputs,
          "it takes {0}{1} inputs, not {2}", minInputs,
          minInputs == maxInputs ? "" : " to " + std::to_string(maxInputs),
          inputs.size());
  require(!llvm::is_contained(inputs.first(minInputs), ATLAS_NO_VALUE),
          "one of its first {0} inputs is missing", minInputs);
  llvm::SmallVector<StringRef> known;
  llvm::SplitString(signature.options, known);
  for (const auto &[name, value] : options)
    require(llvm::is_contained(known, name),
            "it has no option '{0}'; it has {1}", name,
            known.empty() ? "none" : llvm::join(known, ", "));
}

std::string Call::text(StringRef name,
                       std::optional<StringRef> fallback) const {
  if (has(name))
    return options.at(name.str());
  if (!fallback)
    refuse("it needs the option '{0}'", name);
  return fallback->str();
}

static double parseReal(StringRef name, StringRef text) {
  double value = 0;
  require(llvm::to_float(text, value) && !text.empty(),
          "its {0} must be a number, not '{1}'", name, text);
  return value;
}

static int64_t parseInteger(StringRef name, StringRef text) {
  int64_t value = 0;
  require(llvm::to_integer(text, value, 10),
          "its {0} must be a fixed whole number, not '{1}'", name, text);
  return value;
}

int64_t Call::integer(StringRef name, int64_t min, int64_t max,
                      std::optional<int64_t> fallback) const {
  if (fallback && !has(name))
    return *fallback;
  int64_t value = parseInteger(name, text(name));
  require(value >= min && value <= max,
          "its {0} must be from {1} to {2}, not {3}", name, min, max, value);
  return value;
}

double Call::real(StringRef name, std::optional<double> fallback) const {
  if (fallback && !has(name))
    return *fallback;
  double value = parseReal(name, text(name));
  require(std::isfinite(value), "its {0} must be finite", name);
  return value;
}

double Call::positive(StringRef name, std::optional<double> fallback) const {
  double value = real(name, fallback);
  require(value > 0, "its {0} must be positive", name);
  return value;
}

Expr Call::size(StringRef name) const { return parseSize(text(name)); }

std::string Call::choice(StringRef name,
                         llvm::ArrayRef<StringRef> allowed) const {
  std::string value = text(name, allowed.front());
  require(llvm::is_contained(allowed, value),
          "its {0} is '{1}', which is not one of: {2}", name, value,
          llvm::join(allowed, ", "));
  return value;
}

std::vector<std::string> Call::items(StringRef name) const {
  std::string whole = text(name);
  StringRef inside = whole;
  if (inside.consume_front("["))
    require(inside.consume_back("]"), "its {0} lacks a ']'", name);
  auto parts = importer::splitList(inside);
  return {parts.begin(), parts.end()};
}

template <typename List, typename Parse>
static List parseAll(const std::vector<std::string> &items, Parse parse) {
  List list;
  for (StringRef item : items)
    list.push_back(parse(item));
  return list;
}

std::vector<double> Call::reals(StringRef name) const {
  return parseAll<std::vector<double>>(items(name),
                                       std::bind_front(parseReal, name));
}

std::vector<int64_t> Call::integers(StringRef name) const {
  return parseAll<std::vector<int64_t>>(items(name),
                                        std::bind_front(parseInteger, name));
}

atlas::Shape Call::sizes(StringRef name) const {
  return parseAll<atlas::Shape>(items(name), parseSize);
}

} // namespace atlas::builder

const char *atlas_builder_error() { return atlas::builder::lastError.c_str(); }
