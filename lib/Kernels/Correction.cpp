//===- Correction.cpp - What measurements add to the estimates ------------===//

#include "lib/Kernels/Correction.h"

#include <cmath>

using namespace mlir;
namespace json = llvm::json;

namespace atlas {

bool Correction::Tree::read(const json::Value &json, size_t inputs) {
  if (std::optional<double> leaf = json.getAsNumber()) {
    value = *leaf;
    return true;
  }
  const json::Array *node = json.getAsArray();
  if (!node || node->size() != 4 || !(*node)[1].getAsNumber())
    return false;
  input = (*node)[0].getAsUINT64().value_or(inputs);
  value = *(*node)[1].getAsNumber();
  branches.resize(2);
  return input < inputs && branches[0].read((*node)[2], inputs) &&
         branches[1].read((*node)[3], inputs);
}

llvm::Expected<Correction> Correction::parse(StringRef text) {
  llvm::Expected<json::Value> root = json::parse(text);
  if (!root)
    return root.takeError();
  Correction correction;
  json::Path::Root where;
  json::ObjectMapper file(*root, where);
  if (!file || !file.map("cards", correction.cards))
    return where.getError();
  const json::Object *families = root->getAsObject()->getObject("families");
  if (!families)
    return llvm::createStringError("'families' must be an object");
  for (const auto &[name, entry] : *families) {
    Forest &forest = correction.families[name];
    json::ObjectMapper family(entry, where);
    if (!family || !family.map("inputs", forest.inputs))
      return where.getError();
    const json::Array *trees = entry.getAsObject()->getArray("trees");
    if (!trees || !llvm::all_of(*trees, [&](const json::Value &tree) {
          return forest.trees.emplace_back().read(tree, forest.inputs.size());
        }))
      return llvm::createStringError("the trees of '" + name.str() +
                                     "' are malformed");
  }
  return correction;
}

static std::vector<Correction> readEmbeddedFiles() {
  static constexpr auto files = std::to_array<std::pair<StringRef, StringRef>>({
#include "Corrections.inc"
  });
  std::vector<Correction> corrections;
  for (auto [file, text] : files)
    corrections.push_back(llvm::ExitOnError(("devices/" + file + ": ").str())(
        Correction::parse(text)));
  return corrections;
}

const Correction *Correction::of(const Device &device) {
  if (device.isCpu())
    return nullptr;
  static const std::vector<Correction> all = readEmbeddedFiles();
  for (const Correction &correction : all)
    if (llvm::is_contained(correction.cards, device.name))
      return &correction;
  return nullptr;
}

double Correction::predictSeconds(const Candidate &candidate,
                                  double bestSeconds) const {
  double seconds = candidate.estimate.seconds;
  auto forest = families.find(candidate.family->name());
  if (forest == families.end())
    return seconds;
  llvm::StringMap<double> known{{"microseconds", 1e6 * seconds},
                                {"handicap", seconds / bestSeconds}};
  for (auto [name, value] : candidate.estimate.features)
    known[name] = value;
  for (NamedAttribute field : candidate.schedule.getParameters())
    known[field.getName()] =
        double(cast<IntegerAttr>(field.getValue()).getInt());
  auto inputs = llvm::map_to_vector(forest->second.inputs, [&](StringRef name) {
    return known.lookup(name);
  });

  double sum = 0;
  for (const Tree &root : forest->second.trees) {
    const Tree *tree = &root;
    while (!tree->branches.empty())
      tree = &tree->branches[inputs[tree->input] > tree->value];
    sum += tree->value;
  }
  return seconds * std::exp(sum);
}

const Candidate &Correction::fastest(ArrayRef<Candidate> shortlist) const {
  auto predicted = llvm::map_to_vector(shortlist, [&](const Candidate &each) {
    return predictSeconds(each, shortlist.front().estimate.seconds);
  });
  // A smaller gain is more likely to be the noise of the measurements.
  constexpr double margin = 0.97;
  predicted.front() *= margin;
  return shortlist[llvm::min_element(predicted) - predicted.begin()];
}

} // namespace atlas
