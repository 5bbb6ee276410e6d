//===- library.hpp - The built-in graphs ------------------------*- C++ -*-===//
//
//   Tensor features = library::polynomialFeatures(x, {{"degree", 2}});
//
// Each function adds to the graph of its inputs. The graphs are defined once,
// in lib/Library; docs/library.md gives their formulas and their options.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIBRARY_HPP
#define ATLAS_LIBRARY_HPP

#include "atlas/builder.hpp"

namespace atlas::builder::library {

/// The weights of a deep memory, or their gradients.
struct Memory {
  Tensor w1, b1, w2, b2, residual;
};

struct OmegaGradient {
  Tensor loss;
  Memory gradient;
};

struct MuonStep {
  Tensor weight, momentum;
};

struct MemoryStep {
  /// What the queries recall, and the window's loss, both before the update.
  Tensor recalled, loss;
};

struct Inverse {
  Tensor inverse, residual;
};

struct RandomFeatures {
  Tensor features, frequencies, phases;
};

struct KernelProduct {
  Tensor product;
  /// "direct", "fft", "nystrom" or "random_features".
  std::string method;
  bool isApproximate;
  /// The relative error to expect, if the points or a sample of them are known.
  std::optional<double> error;
};

namespace detail {
inline Results add(const std::string &name, const Inputs &inputs,
                   const Options &options, Site site) {
  if (inputs.empty() || !inputs[0])
    GraphBuilder().fail(name + ": it needs an input", site);
  return inputs[0]->graph().applyLibrary(name, inputs, options, site);
}

inline KernelProduct kernelProduct(Results r) {
  std::optional<double> error;
  if (r.choices.contains("error")) {
    const std::string &text = r.choices["error"];
    std::from_chars(text.data(), text.data() + text.size(), error.emplace());
  }
  return {r.tensors[0], r.choices["method"], r.choices["approximate"] == "1",
          error};
}
} // namespace detail

#define ATLAS_UNARY_GRAPH(function, name)                                      \
  inline Tensor function(const Tensor &x, const Options &options = {},         \
                         Site site = Site::current()) {                        \
    return detail::add(name, {x}, options, site).tensors[0];                   \
  }
ATLAS_UNARY_GRAPH(polynomialFeatures, "polynomial_features")
ATLAS_UNARY_GRAPH(fourierFeatures, "fourier_features")
ATLAS_UNARY_GRAPH(orthogonalize, "orthogonalize")
ATLAS_UNARY_GRAPH(fftOperator, "fft_operator")
ATLAS_UNARY_GRAPH(classifier, "classifier")
ATLAS_UNARY_GRAPH(transformer, "transformer")
#undef ATLAS_UNARY_GRAPH

/// The inputs are the points and the values. The direct operator may take other
/// source points as a third, and Nystrom's its landmarks.
#define ATLAS_KERNEL_GRAPH(function, name)                                     \
  inline Tensor function(const Inputs &inputs, const Options &options = {},    \
                         Site site = Site::current()) {                        \
    return detail::add(name, inputs, options, site).tensors[0];                \
  }
ATLAS_KERNEL_GRAPH(directOperator, "direct_operator")
ATLAS_KERNEL_GRAPH(randomFeatureOperator, "random_feature_operator")
ATLAS_KERNEL_GRAPH(nystromOperator, "nystrom_operator")
#undef ATLAS_KERNEL_GRAPH

/// Chooses a method, and looks at the points for that if they are a constant.
/// Without `points`, the options give a `grid`.
inline KernelProduct kernelOperator(const std::optional<Tensor> &points,
                                    const Tensor &values,
                                    const Options &options = {},
                                    Site site = Site::current()) {
  return detail::kernelProduct(
      detail::add("kernel_operator", {values, points}, options, site));
}

/// For points that come at run time, `sample` is a constant of some like them.
inline KernelProduct kernelOperator(const Tensor &points, const Tensor &values,
                                    const Tensor &sample,
                                    const Options &options = {},
                                    Site site = Site::current()) {
  return detail::kernelProduct(
      detail::add("kernel_operator", {values, points, sample}, options, site));
}

inline RandomFeatures randomFeatures(const Tensor &points,
                                     const Options &options = {},
                                     Site site = Site::current()) {
  Tensors t = detail::add("random_features", {points}, options, site).tensors;
  return {t[0], t[1], t[2]};
}

inline Tensor deepMemory(const Tensor &x, const Memory &m,
                         const Options &options = {},
                         Site site = Site::current()) {
  return detail::add("deep_memory", {x, m.w1, m.b1, m.w2, m.b2, m.residual},
                     options, site)
      .tensors[0];
}

inline OmegaGradient omegaGradient(const Tensor &features, const Tensor &values,
                                   const Tensor &gates, const Memory &m,
                                   const Options &options = {},
                                   Site site = Site::current()) {
  Tensors t =
      detail::add("omega_gradient",
                  {features, values, gates, m.w1, m.b1, m.w2, m.b2, m.residual},
                  options, site)
          .tensors;
  return {t[0], {t[1], t[2], t[3], t[4], t[5]}};
}

inline MuonStep muonStep(const Tensor &weight, const Tensor &momentum,
                         const Tensor &gradient, const Options &options = {},
                         Site site = Site::current()) {
  Tensors t =
      detail::add("muon_step", {weight, momentum, gradient}, options, site)
          .tensors;
  return {t[0], t[1]};
}

inline MemoryStep memoryStep(const Tensor &queries, const Tensor &keys,
                             const Tensor &values, const Tensor &gates,
                             const Options &options,
                             Site site = Site::current()) {
  Tensors t =
      detail::add("memory_step", {queries, keys, values, gates}, options, site)
          .tensors;
  return {t[0], t[1]};
}

inline Inverse inverse(const Tensor &matrix, const Options &options = {},
                       Site site = Site::current()) {
  Tensors t = detail::add("inverse", {matrix}, options, site).tensors;
  return {t[0], t[1]};
}

/// The levels go from the finest to the coarsest.
inline Tensors featurePyramid(const Tensors &levels,
                              const Options &options = {},
                              Site site = Site::current()) {
  return detail::add("feature_pyramid", Inputs(levels.begin(), levels.end()),
                     options, site)
      .tensors;
}

} // namespace atlas::builder::library

#endif // ATLAS_LIBRARY_HPP
