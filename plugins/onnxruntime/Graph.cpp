//===- Graph.cpp - The plugin's own copy of a graph -----------------------===//

#include "plugins/onnxruntime/Graph.h"

#include "runtime/support/Hash.h"

#include <array>

namespace atlas::ort {

rt::Bytes bytesOf(const atlas_tensor &tensor) {
  size_t size = atlas_type_size(tensor.type);
  for (int64_t extent : std::span(tensor.shape, tensor.rank))
    size *= extent;
  return {static_cast<const std::byte *>(tensor.data), size};
}

std::string Tensor::digestOf(ElementType type, const Shape &shape,
                             std::string_view bytes) {
  return rt::digest(std::array{rt::asText(rt::bytesOf(type)),
                               rt::asText(std::as_bytes(std::span(shape))),
                               bytes});
}

const std::string &Node::label() const {
  return name.empty() && !outputs.empty() ? outputs.front().name : name;
}

std::string Node::operatorName() const {
  return domain.empty() ? type : domain + "." + type;
}

void Node::walk(const std::function<void(const Node &)> &visit) const {
  visit(*this);
  for (const auto &entry : attributes)
    if (const auto *subgraph = std::get_if<GraphRef>(&entry.second))
      for (const Node &node : (*subgraph)->nodes)
        node.walk(visit);
}

} // namespace atlas::ort
