//===- graph.hpp - GraphBuilder and its tensors -----------------*- C++ -*-===//

#ifndef ATLAS_BUILDER_GRAPH_HPP
#define ATLAS_BUILDER_GRAPH_HPP

#include "atlas/builder/values.hpp"

#include <map>
#include <memory>
#include <optional>
#include <span>

namespace atlas::builder {

class Tensor;
/// An optional input that is left out is std::nullopt.
using Inputs = std::vector<std::optional<Tensor>>;
using Tensors = std::vector<Tensor>;

struct Results {
  Tensors tensors;
  /// What a graph of the library chose for itself.
  std::map<std::string, std::string> choices;
};

/// A handle: copies, and tensors, share the graph and keep it alive.
class GraphBuilder {
public:
  GraphBuilder() {
    atlas_graph *graph = nullptr;
    check(atlas_graph_create(&graph), Site::current());
    handle.reset(graph, atlas_graph_free);
  }

  /// Adds to a graph that the caller keeps alive, under the caller's site.
  explicit GraphBuilder(atlas_graph *graph)
      : handle(graph, [](atlas_graph *) {}), isBorrowed(true) {}

  atlas_graph *get() const { return handle.get(); }

  /// A dimension that takes its value at run time, from an input's shape.
  Size dim(const std::string &name, int64_t min, int64_t max,
           Site site = Site::current()) const;
  Tensor input(const std::string &name, const Shape &shape, Type type = float32,
               Site site = Site::current()) const;
  void output(const std::string &name, const Tensor &value,
              Site site = Site::current()) const;

  /// A tensor that stays on the device between runs. It starts as zeros, or as
  /// the constant `initial`.
  Tensor state(const std::string &name, const Shape &shape, Type type = float32,
               Site site = Site::current()) const;
  Tensor state(const std::string &name, const Tensor &initial,
               Site site = Site::current()) const;
  /// Says what `state` holds in the next run.
  void update(const Tensor &state, const Tensor &next,
              Site site = Site::current()) const;

  /// A weight that the caller can replace; see docs/parameters.md. It starts as
  /// the constant `initial`, or else must be set before the first run.
  Tensor parameter(const std::string &name, const Shape &shape,
                   Type type = float32, Site site = Site::current()) const;
  Tensor parameter(const std::string &name, const Tensor &initial,
                   Site site = Site::current()) const;

  /// Copies `elements`, which are of `type`. A `name` makes it a weight.
  Tensor constant(Type type, const std::vector<int64_t> &shape,
                  std::span<const std::byte> elements,
                  const std::string &name = "",
                  Site site = Site::current()) const;
  Tensor constant(const std::vector<int64_t> &shape,
                  const std::vector<float> &elements,
                  const std::string &name = "",
                  Site site = Site::current()) const;
  /// A number or a size, without axes.
  Tensor scalar(const OptionValue &value, Type type,
                Site site = Site::current()) const;
  /// 0, 1, 2... in int64.
  Tensor iota(const Size &count, Site site = Site::current()) const;

  /// Reads a .safetensors file, an .npy file or a folder of .npy files.
  void loadWeights(const std::string &path, const std::string &prefix = "",
                   Site site = Site::current()) const;
  Tensor weight(const std::string &name, Site site = Site::current()) const;

  /// Makes a custom op known to `op`; see docs/custom-ops.md.
  void define(const std::string &definition, Site site = Site::current()) const;

  /// The first result of an ONNX operator, a custom op or one of the builder's.
  Tensor op(const std::string &name, const Inputs &inputs,
            const Options &options = {}, Site site = Site::current()) const;
  /// All its results.
  Tensors apply(const std::string &name, const Inputs &inputs,
                const Options &options = {}, Site site = Site::current()) const;
  /// Adds a graph of the library; see library.hpp.
  Results applyLibrary(const std::string &name, const Inputs &inputs,
                       const Options &options,
                       Site site = Site::current()) const;

  /// The graph as MLIR, without its weights.
  std::string listing(Site site = Site::current()) const {
    std::string text;
    auto append = [](void *to, const char *data, size_t bytes) {
      static_cast<std::string *>(to)->append(data, bytes);
    };
    check(atlas_graph_write(get(), ATLAS_GRAPH_LISTING, append, &text), site);
    return text;
  }

  /// Writes an .mlir or an .mlirbc file.
  void save(const std::string &path, Site site = Site::current()) const {
    check(atlas_graph_save(get(), path.c_str()), site);
  }

  /// Writes an artifact. The flags are atlas-compile's.
  void compile(const std::string &path,
               const std::vector<std::string> &flags = {},
               Site site = Site::current()) const {
    std::vector<const char *> words;
    words.reserve(flags.size());
    for (const std::string &flag : flags)
      words.push_back(flag.c_str());
    check(atlas_graph_compile(get(), path.c_str(), words.data(), words.size()),
          site);
  }

  /// Throws an Error about the line `site`.
  [[noreturn]] void fail(const std::string &message, Site site) const {
    if (isBorrowed)
      throw Error(message);
    throw Error(std::string(site.file_name()) + ":" +
                std::to_string(site.line()) + ": " + message);
  }

private:
  friend class Tensor;

  void check(int status, Site site) const {
    if (status)
      fail(atlas_builder_error(), site);
  }
  Results call(decltype(atlas_graph_apply) *function, const std::string &name,
               const Inputs &inputs, const Options &options, Site site) const;

  std::shared_ptr<atlas_graph> handle;
  bool isBorrowed = false;
};

/// A value of a graph. Negative axes count from the end.
class Tensor {
public:
  Tensor(GraphBuilder graph, atlas_value value)
      : owner(std::move(graph)), id(value) {
    atlas_value_info info;
    owner.check(atlas_graph_describe(owner.get(), id, &info), Site::current());
    element = {info.type};
    for (const char *extent : std::span(info.shape, info.rank))
      extents.emplace_back(std::string(extent));
  }

  const GraphBuilder &graph() const { return owner; }
  atlas_value get() const { return id; }
  Type type() const { return element; }
  const Shape &shape() const { return extents; }
  int64_t rank() const { return std::ssize(extents); }
  const Size &extent(int64_t axis, Site site = Site::current()) const {
    if (axis < -rank() || axis >= rank())
      owner.fail("a tensor of rank " + std::to_string(rank()) +
                     " has no axis " + std::to_string(axis),
                 site);
    return extents[axis < 0 ? axis + rank() : axis];
  }

  /// An op with this one input, such as `x.op("Softplus")`.
  Tensor op(const std::string &name, const Options &options = {},
            Site site = Site::current()) const {
    return owner.op(name, {*this}, options, site);
  }

  /// Rounds to `type`.
  Tensor cast(Type type, Site site = Site::current()) const {
    return op("Cast", {{"to", type}}, site);
  }
  /// Says how a float would be stored. It rounds only if it is.
  Tensor convert(Type type, Site site = Site::current()) const {
    return op("convert", {{"type", type}}, site);
  }

  /// One extent may be -1.
  Tensor reshape(const Shape &shape, Site site = Site::current()) const {
    return op("Reshape", {{"shape", shape}, {"allowzero", true}}, site);
  }
  Tensor transpose(const Axes &order, Site site = Site::current()) const {
    return op("Transpose", {{"perm", order}}, site);
  }
  /// Swaps the last two axes.
  Tensor mT(Site site = Site::current()) const { return op("mT", {}, site); }
  Tensor unsqueeze(int64_t axis, Site site = Site::current()) const {
    return op("Unsqueeze", {{"axes", {axis}}}, site);
  }
  Tensor broadcastTo(const Shape &shape, Site site = Site::current()) const {
    return op("broadcast_to", {{"shape", shape}}, site);
  }
  /// As Python's `start:stop:step` on one axis.
  Tensor slice(int64_t axis, const Size &start, const Size &stop,
               int64_t step = 1, Site site = Site::current()) const {
    return op(
        "slice",
        {{"axis", axis}, {"start", start}, {"stop", stop}, {"step", step}},
        site);
  }

  /// No axes means all of them.
  Tensor sum(const Axes &axes = {}, bool keep = false,
             Site site = Site::current()) const {
    return op("ReduceSum", {{"axes", axes}, {"keepdims", keep}}, site);
  }
  Tensor mean(const Axes &axes = {}, bool keep = false,
              Site site = Site::current()) const {
    return op("ReduceMean", {{"axes", axes}, {"keepdims", keep}}, site);
  }
  Tensor max(const Axes &axes = {}, bool keep = false,
             Site site = Site::current()) const {
    return op("ReduceMax", {{"axes", axes}, {"keepdims", keep}}, site);
  }
  Tensor min(const Axes &axes = {}, bool keep = false,
             Site site = Site::current()) const {
    return op("ReduceMin", {{"axes", axes}, {"keepdims", keep}}, site);
  }

private:
  GraphBuilder owner;
  atlas_value id;
  Type element;
  Shape extents;
};

inline Results GraphBuilder::call(decltype(atlas_graph_apply) *function,
                                  const std::string &name, const Inputs &inputs,
                                  const Options &options, Site site) const {
  std::vector<atlas_value> values;
  for (const std::optional<Tensor> &input : inputs) {
    if (input && input->graph().get() != get())
      fail(name + ": an input belongs to another graph", site);
    values.push_back(input ? input->get() : ATLAS_NO_VALUE);
  }
  std::vector<atlas_option> texts;
  for (const Option &option : options)
    texts.push_back({option.name.c_str(), option.value.text().c_str()});
  if (!isBorrowed) {
    std::string file = site.file_name();
    file = file.substr(file.rfind('/') + 1) + ":" + std::to_string(site.line());
    atlas_graph_set_site(get(), file.c_str());
  }

  atlas_call request{name.c_str(), values.data(), values.size(), texts.data(),
                     texts.size()};
  atlas_results reply;
  check(function(get(), &request, &reply), site);
  Results results;
  for (atlas_value value : std::span(reply.values, reply.count))
    results.tensors.emplace_back(*this, value);
  for (atlas_option choice : std::span(reply.choices, reply.choice_count))
    results.choices[choice.name] = choice.value;
  return results;
}

inline Tensors GraphBuilder::apply(const std::string &name,
                                   const Inputs &inputs, const Options &options,
                                   Site site) const {
  return call(atlas_graph_apply, name, inputs, options, site).tensors;
}

inline Results GraphBuilder::applyLibrary(const std::string &name,
                                          const Inputs &inputs,
                                          const Options &options,
                                          Site site) const {
  return call(atlas_graph_apply_library, name, inputs, options, site);
}

inline Tensor GraphBuilder::op(const std::string &name, const Inputs &inputs,
                               const Options &options, Site site) const {
  Tensors results = apply(name, inputs, options, site);
  if (results.empty())
    fail(name + ": it has no result", site);
  return results.front();
}

inline Size GraphBuilder::dim(const std::string &name, int64_t min, int64_t max,
                              Site site) const {
  apply("dim", {}, {{"name", name}, {"min", min}, {"max", max}}, site);
  return Size(name + "[" + std::to_string(min) + ":" + std::to_string(max) +
              "]");
}

inline Tensor GraphBuilder::input(const std::string &name, const Shape &shape,
                                  Type type, Site site) const {
  return op("input", {}, {{"name", name}, {"shape", shape}, {"type", type}},
            site);
}

inline void GraphBuilder::output(const std::string &name, const Tensor &value,
                                 Site site) const {
  apply("output", {value}, {{"name", name}}, site);
}

inline Tensor GraphBuilder::state(const std::string &name, const Shape &shape,
                                  Type type, Site site) const {
  return op("state", {}, {{"name", name}, {"shape", shape}, {"type", type}},
            site);
}

inline Tensor GraphBuilder::state(const std::string &name,
                                  const Tensor &initial, Site site) const {
  return op("state", {initial}, {{"name", name}}, site);
}

inline void GraphBuilder::update(const Tensor &state, const Tensor &next,
                                 Site site) const {
  apply("update", {state, next}, {}, site);
}

inline Tensor GraphBuilder::parameter(const std::string &name,
                                      const Shape &shape, Type type,
                                      Site site) const {
  return op("parameter", {}, {{"name", name}, {"shape", shape}, {"type", type}},
            site);
}

inline Tensor GraphBuilder::parameter(const std::string &name,
                                      const Tensor &initial, Site site) const {
  return op("parameter", {initial}, {{"name", name}}, site);
}

inline Tensor GraphBuilder::constant(Type type,
                                     const std::vector<int64_t> &shape,
                                     std::span<const std::byte> elements,
                                     const std::string &name, Site site) const {
  atlas_value value = ATLAS_NO_VALUE;
  check(atlas_graph_add_constant(
            get(), name.c_str(), std::string(type.name).c_str(), shape.data(),
            shape.size(), elements.data(), elements.size(), &value),
        site);
  return {*this, value};
}

inline Tensor GraphBuilder::constant(const std::vector<int64_t> &shape,
                                     const std::vector<float> &elements,
                                     const std::string &name, Site site) const {
  return constant(float32, shape, std::as_bytes(std::span(elements)), name,
                  site);
}

inline Tensor GraphBuilder::scalar(const OptionValue &value, Type type,
                                   Site site) const {
  return op("scalar", {}, {{"value", value}, {"type", type}}, site);
}

inline Tensor GraphBuilder::iota(const Size &count, Site site) const {
  return op("iota", {}, {{"count", count}}, site);
}

inline void GraphBuilder::loadWeights(const std::string &path,
                                      const std::string &prefix,
                                      Site site) const {
  apply("load_weights", {}, {{"path", path}, {"prefix", prefix}}, site);
}

inline Tensor GraphBuilder::weight(const std::string &name, Site site) const {
  return op("weight", {}, {{"name", name}}, site);
}

inline void GraphBuilder::define(const std::string &definition,
                                 Site site) const {
  apply("define", {}, {{"definition", definition}}, site);
}

} // namespace atlas::builder

#endif // ATLAS_BUILDER_GRAPH_HPP
