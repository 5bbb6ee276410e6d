//===- Remedy.cpp - The flags that would mend a refusal -------------------===//

#include "lib/Compiler/Remedy.h"

#include "lib/Support/Utf8.h"
#include "llvm/Support/FormatVariadic.h"

#include <absl/strings/cord.h>

using namespace mlir;

namespace atlas {

constexpr std::string_view payloadName = "atlas/details";

namespace {
class Search {
public:
  Search(MLIRContext &context, const CompileRequest &request,
         const ImportFailure &first)
      : context(context), request(request), remedy{{}, first.axes},
        failure(first) {}

  Remedy run();

private:
  /// None if the model imports.
  std::optional<ImportFailure> importWith(const Needs &needs);
  bool getsPastNode(const std::set<std::string> &fixed);
  Needs findUnstatedNeeds();

  MLIRContext &context;
  const CompileRequest &request;
  Remedy remedy;
  /// With the remedy so far.
  std::optional<ImportFailure> failure;
  /// Each reads the whole model again.
  int importsLeft = 16;
};
} // namespace

std::optional<ImportFailure> Search::importWith(const Needs &needs) {
  --importsLeft;
  ImportOptions options = request.import;
  for (const std::string &name : needs.dimensions) {
    int64_t hint = remedy.axes.at(name).dimension.hint();
    options.dimensions[name] = {hint, hint};
  }
  options.standIns = needs.values;
  ScopedDiagnosticHandler silence(&context, [](Diagnostic &) {});
  ImportFailure next;
  if (importOnnx(context, request.model, options, &next))
    return std::nullopt;
  return next;
}

bool Search::getsPastNode(const std::set<std::string> &fixed) {
  Needs more = remedy.needs;
  more.add({.dimensions = fixed});
  std::optional<ImportFailure> next = importWith(more);
  return !next || next->progress > failure->progress;
}

/// A converter need not say that it takes only fixed sizes. This finds the
/// fewest dimensions that do get past it, if any do.
Needs Search::findUnstatedNeeds() {
  std::set<std::string> fixed;
  for (const std::string &name : llvm::make_first_range(failure->axes))
    fixed.insert(name);
  if (fixed.empty() || failure->progress.empty() || !getsPastNode(fixed))
    return {};
  for (const std::string &name : llvm::make_first_range(failure->axes)) {
    if (fixed.size() == 1 || importsLeft <= 0)
      break;
    fixed.erase(name);
    if (!getsPastNode(fixed))
      fixed.insert(name);
  }
  return {.dimensions = std::move(fixed)};
}

Remedy Search::run() {
  while (failure) {
    remedy.axes.insert(failure->axes.begin(), failure->axes.end());
    Needs more = failure->needs.empty() ? findUnstatedNeeds() : failure->needs;
    Needs before = remedy.needs;
    remedy.needs.add(more);
    // Nothing can stand in for a rank.
    if (remedy.needs == before || !more.shapes.empty() || importsLeft <= 0)
      break;
    failure = importWith(remedy.needs);
  }
  return remedy;
}

Remedy findRemedy(MLIRContext &context, const CompileRequest &request,
                  const ImportFailure &failure) {
  return Search(context, request, failure).run();
}

Remedy fixOpenDimensions(func::FuncOp model) {
  Remedy remedy{{}, inputAxes(model)};
  for (const auto &[name, place] : remedy.axes)
    if (place.dimension.asAtom()->isOpenDimension())
      remedy.needs.dimensions.insert(name);
  return remedy;
}

std::string Remedy::notes() const {
  std::string text;
  auto advise = [&](const std::set<std::string> &names, const char *format) {
    for (const std::string &name : names)
      text += "\n  note: " + llvm::formatv(format, name).str();
  };
  advise(needs.shapes, "give the shape of the input '{0}' with --shape "
                       "{0}=1x3x8, where a ? leaves an extent open");
  advise(needs.dimensions, "fix the dimension '{0}' with --dim {0}=N");
  advise(needs.values, "freeze the input '{0}' with --bind {0}=FILE");
  return text;
}

llvm::json::Value Remedy::toJson() const {
  llvm::json::Array dimensions;
  for (const std::string &name : needs.dimensions)
    dimensions.push_back(
        llvm::json::Object{{"name", asUtf8(name)},
                           {"input", asUtf8(axes.at(name).input)},
                           {"axis", axes.at(name).axis}});
  return llvm::json::Object{
      {"dims", std::move(dimensions)},
      {"shapes", llvm::json::Array(llvm::map_range(needs.shapes, asUtf8))},
      {"bind", llvm::json::Array(llvm::map_range(needs.values, asUtf8))}};
}

static llvm::json::Object describe(StringRef node, const Remedy &remedy) {
  return llvm::json::Object{{"node", asUtf8(node)}, {"needs", remedy.toJson()}};
}

void attachDetails(absl::Status &failure, StringRef node,
                   const Remedy &remedy) {
  llvm::json::Value details = describe(node, remedy);
  failure.SetPayload(payloadName, absl::Cord(std::string_view(
                                      llvm::formatv("{0}", details).str())));
}

llvm::json::Object detailsOf(const absl::Status &failure) {
  std::optional<absl::Cord> payload = failure.GetPayload(payloadName);
  if (!payload)
    return describe("", {});
  return *llvm::cantFail(llvm::json::parse(std::string(*payload)))
              .getAsObject();
}

} // namespace atlas
