//===- Library.h - What the library's graphs are written with -------------===//
//
// Each graph is ordinary ops of builder.hpp, as a user would write it, and is
// fast only because the compiler fuses it. Each file here ends with its rows of
// the table that C++ and Python both call by name.
//
// A tensor keeps the type of the input. Arithmetic on 16-bit floats is done in
// float32 in any case; a formula upcasts only to keep its constants exact.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_LIBRARY_LIBRARY_H
#define ATLAS_LIB_LIBRARY_LIBRARY_H

#include "atlas/builder.hpp"
#include "lib/Builder/Call.h"

namespace atlas::builder {

/// One use of a graph of the library.
class Request : public Call {
public:
  Request(GraphBuilder graph, const atlas_call &call)
      : Call(call), graph(std::move(graph)) {}

  bool hasInput(size_t position) const {
    return position < inputs.size() && inputs[position] != ATLAS_NO_VALUE;
  }
  Tensor anyInput(size_t position) const { return {graph, inputs[position]}; }
  /// An input of floats, with at least `minAxes` axes. `what` names it.
  Tensor floats(size_t position, llvm::StringRef what, int64_t minAxes,
                int64_t maxAxes = std::numeric_limits<int64_t>::max()) const;
  /// A count of things that fit in memory.
  int64_t count(llvm::StringRef name,
                std::optional<int64_t> fallback = {}) const {
    return integer(name, 1, int64_t(1) << 24, fallback);
  }
  /// The option `name`, which must be a type of float.
  Type floatType(llvm::StringRef name, Type fallback) const;
  uint64_t seed() const {
    return integer("seed", 0, std::numeric_limits<int64_t>::max(), 0);
  }

  GraphBuilder graph;
  /// See Results::choices.
  std::map<std::string, std::string> choices;
};

struct LibraryGraph {
  Signature signature;
  Tensors (*build)(Request &);
};

std::vector<LibraryGraph> featureGraphs();
std::vector<LibraryGraph> iterationGraphs();
std::vector<LibraryGraph> memoryGraphs();
std::vector<LibraryGraph> kernelGraphs();
std::vector<LibraryGraph> modelGraphs();

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

/// `[batch, 768]`
std::string describe(const Shape &shape);
/// Refuses a size that depends on a dimension. `what` names it.
int64_t fixed(const Size &size, llvm::StringRef what);
void requireShape(const Tensor &tensor, const Shape &shape,
                  llvm::StringRef what);

inline Type wideType(Type type) { return type.is16BitFloat() ? float32 : type; }
inline Tensor upcast(const Tensor &x) { return x.convert(wideType(x.type())); }
/// A product whose accumulators are not rounded to 16 bits.
inline Tensor wideProduct(const Tensor &a, const Tensor &b) {
  return matmul(a, b, {{"type", wideType(a.type())}});
}
Tensor identityMatrix(const GraphBuilder &graph, const Size &order, Type type);

template <typename Element>
Tensor constantOf(const GraphBuilder &graph, Type type,
                  const std::vector<int64_t> &shape,
                  const std::vector<Element> &elements) {
  return graph.constant(type, shape, std::as_bytes(std::span(elements)));
}

/// x + x^2 + ... + x^degree, or with `coefficients`, each times its own.
Tensor powerSum(const Tensor &x, int64_t degree,
                llvm::ArrayRef<double> coefficients = {});
/// Muon's Newton-Schulz iteration, on operands of the type `operands`. The
/// result has the type of `matrix`.
Tensor orthogonalized(const Tensor &matrix, int64_t steps, Type operands);
/// One step of Newton-Schulz towards the inverse of `matrix`.
Tensor refinedInverse(const Tensor &matrix, const Tensor &estimate,
                      bool strict);

//===----------------------------------------------------------------------===//
// Random numbers and weights
//===----------------------------------------------------------------------===//

/// SplitMix64, so that a seed means the same with any C++ library.
class Random {
public:
  explicit Random(uint64_t seed) : state(seed) {}

  uint64_t bits();
  /// In (0, 1).
  double uniform() {
    return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52;
  }
  double normal();
  /// `count` distinct numbers below `limit`.
  std::vector<int64_t> pick(int64_t count, int64_t limit);

private:
  uint64_t state;
};

/// The weights of a model: the graph's, under the option `prefix`. With the
/// option `seed`, those that it lacks are drawn.
class Parameters {
public:
  /// Drawn weights are uniform in `centre` plus or minus `radius`.
  struct Spread {
    double centre, radius;
  };

  Parameters(const Request &request, Type type)
      : request(request), type(type) {}

  Tensor get(const std::string &name, const std::vector<int64_t> &shape,
             Spread spread) const;
  /// With the spread that PyTorch gives a layer of `inputs` inputs.
  Tensor get(const std::string &name, const std::vector<int64_t> &shape,
             int64_t inputs) const;

private:
  const Request &request;
  Type type;
};

} // namespace atlas::builder

#endif // ATLAS_LIB_LIBRARY_LIBRARY_H
