//===- Library.cpp - The table of graphs, and what they share -------------===//

#include "lib/Library/Library.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <cmath>
#include <numbers>

using llvm::StringRef;

namespace atlas::builder {

Tensor Request::floats(size_t position, StringRef what, int64_t minAxes,
                       int64_t maxAxes) const {
  require(hasInput(position), "it needs the {0}", what);
  Tensor tensor = anyInput(position);
  require(tensor.type().isFloat(), "the {0} must be floats, not {1}", what,
          tensor.type().name);
  require(tensor.rank() >= minAxes && tensor.rank() <= maxAxes,
          "the {0} cannot have the shape {1}: it takes {2} axes{3}", what,
          describe(tensor.shape()), minAxes,
          maxAxes > minAxes ? " or more" : "");
  return tensor;
}

Type Request::floatType(StringRef name, Type fallback) const {
  Type type = graph.scalar(0, {text(name, fallback.name)}).type();
  require(type.isFloat(), "its {0} must be of floats, not {1}", name,
          type.name);
  return type;
}

std::string describe(const Shape &shape) {
  return "[" +
         llvm::join(llvm::map_range(shape, std::mem_fn(&Size::label)), ", ") +
         "]";
}

int64_t fixed(const Size &size, StringRef what) {
  require(size.isFixed() && size.min() > 0,
          "{0} must be a fixed, positive number, but is {1}", what,
          size.label());
  return size.min();
}

void requireShape(const Tensor &tensor, const Shape &shape, StringRef what) {
  require(tensor.shape() == shape, "{0} must have the shape {1}, not {2}", what,
          describe(shape), describe(tensor.shape()));
}

Tensor identityMatrix(const GraphBuilder &graph, const Size &order, Type type) {
  Tensor positions = graph.iota(order).cast(int32);
  return equal(positions.unsqueeze(1), positions).cast(type);
}

//===----------------------------------------------------------------------===//
// Random numbers and weights
//===----------------------------------------------------------------------===//

uint64_t Random::bits() {
  uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

double Random::normal() {
  double radius = std::sqrt(-2 * std::log(uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

/// Floyd's method.
std::vector<int64_t> Random::pick(int64_t count, int64_t limit) {
  llvm::SetVector<int64_t, std::vector<int64_t>> picked;
  for (int64_t last : llvm::seq(limit - count, limit))
    if (!picked.insert(static_cast<int64_t>(bits() % (last + 1))))
      picked.insert(last);
  return picked.takeVector();
}

Tensor Parameters::get(const std::string &name,
                       const std::vector<int64_t> &shape, Spread spread) const {
  std::string full = request.text("prefix", "") + name;
  Tensors found = request.graph.apply(
      "weight", {}, {{"name", full}, {"optional", request.has("seed")}});
  if (!found.empty()) {
    requireShape(found[0], Shape(shape.begin(), shape.end()),
                 "the weight '" + full + "'");
    return found[0].cast(type);
  }
  Random random(Random(request.seed()).bits() ^ llvm::xxh3_64bits(full));
  std::vector<float> elements(
      product(atlas::Shape(llvm::ArrayRef(shape))).upperBound());
  for (float &element : elements)
    element = static_cast<float>(spread.centre +
                                 spread.radius * (2 * random.uniform() - 1));
  return request.graph.constant(shape, elements, full).cast(type);
}

Tensor Parameters::get(const std::string &name,
                       const std::vector<int64_t> &shape,
                       int64_t inputs) const {
  return get(name, shape,
             Spread{0, 1 / std::sqrt(static_cast<double>(inputs))});
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

static Tensors build(Request &request) {
  llvm::SmallVector<StringRef> names;
  for (const std::vector<LibraryGraph> &family :
       {featureGraphs(), iterationGraphs(), memoryGraphs(), kernelGraphs(),
        modelGraphs()})
    for (const LibraryGraph &graph : family) {
      names.push_back(graph.signature.name);
      if (graph.signature.name != request.op)
        continue;
      request.check(graph.signature);
      return graph.build(request);
    }
  refuse("the library has no such graph; it has {0}", llvm::join(names, ", "));
}

} // namespace atlas::builder

using namespace atlas::builder;

int atlas_graph_apply_library(atlas_graph *graph, const atlas_call *call,
                              atlas_results *results) {
  return guarded([&] {
    static thread_local std::vector<atlas_value> values;
    static thread_local std::map<std::string, std::string> texts;
    static thread_local std::vector<atlas_option> choices;
    Request request(GraphBuilder(graph), *call);
    values.clear();
    choices.clear();
    if (guarded([&] {
          for (const Tensor &result : build(request))
            values.push_back(result.get());
        }))
      refuse("{0}: {1}", request.op, atlas_builder_error());
    texts = std::move(request.choices);
    for (const auto &[name, text] : texts)
      choices.push_back({name.c_str(), text.c_str()});
    *results = {values.data(), values.size(), choices.data(), choices.size()};
  });
}
