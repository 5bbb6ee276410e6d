//===- ComparisonReport.cpp - What --compare prints -----------------------===//

#include "tools/atlas-compile/ComparisonReport.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

using namespace mlir;
using llvm::formatv;

namespace atlas {

static std::string quoteForShell(StringRef word) {
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

void printComparison(raw_ostream &os, const Comparison &result) {
  const std::optional<Finding> &finding = result.finding;
  os << formatv(
      "{0} against unfused strict fp32 on the CPU, to within {1:e0}\n",
      result.target, result.tolerance);
  for (const auto &[name, size] : result.sizes)
    os << formatv("  dimension {0} = {1}\n", name, size);
  if (!result.randomInputs.empty())
    os << "  random    " << llvm::join(result.randomInputs, ", ") << '\n';
  for (const auto &[name, error] : result.errors)
    os << formatv("  output    {0}: {1}\n", name, describeError(error));
  os << (result.agrees() ? "the outputs agree\n" : "the outputs differ\n");
  if (!finding) {
    if (!result.agrees())
      os << "no kernel could be blamed; --unfused shows whether fusion is the "
            "cause\n";
    return;
  }
  os << "first " << (finding->kernel.empty() ? "loss" : finding->kind) << ": ";
  if (!finding->kernel.empty())
    os << formatv("launch {0}, kernel {1}, ", finding->launch, finding->kernel);
  os << formatv("node '{0}'\n  {1}\n", finding->node, finding->explanation);
  if (finding->remedy.empty())
    return;
  os << "  note: try";
  for (StringRef node : finding->remedy)
    os << " --keep-fp32 " << quoteForShell(node);
  os << '\n';
}

void printComparisonAsJson(raw_ostream &os, const Comparison &result) {
  const std::optional<Finding> &finding = result.finding;
  using namespace llvm::json;
  Object outputs, sizes;
  for (const auto &[name, error] : result.errors)
    outputs[fixUTF8(name)] =
        std::isfinite(error) ? llvm::json::Value(error) : nullptr;
  for (const auto &[name, size] : result.sizes)
    sizes[fixUTF8(name)] = size;
  Object report{
      {"target", result.target},        {"tolerance", result.tolerance},
      {"agrees", result.agrees()},      {"errors", std::move(outputs)},
      {"dimensions", std::move(sizes)}, {"first", nullptr}};
  if (finding) {
    Array remedy;
    for (StringRef node : finding->remedy)
      remedy.push_back(fixUTF8(node));
    Object first{{"kind", finding->kind},
                 {"node", fixUTF8(finding->node)},
                 {"explanation", finding->explanation},
                 {"keep_fp32", std::move(remedy)}};
    if (!finding->kernel.empty()) {
      first["kernel"] = finding->kernel;
      first["launch"] = finding->launch;
    }
    report["first"] = std::move(first);
  }
  os << formatv("{0:2}\n", llvm::json::Value(std::move(report)));
}

} // namespace atlas
