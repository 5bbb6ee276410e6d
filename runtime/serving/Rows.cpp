//===- Rows.cpp - Requests as stacks of independent rows ------------------===//

#include "runtime/serving/Rows.h"

#include "runtime/format/Size.h"

namespace atlas::rt {

const char *whyNoBatch(const fb::ModuleT &module) {
  return module.batch_refusal.empty()
             ? "the artifact has no proof that its rows are independent"
             : module.batch_refusal.c_str();
}

bool hasRows(const fb::ModuleT &module, size_t input) {
  const auto &shape = module.inputs[input]->shape;
  return !shape.empty() && asDimension(shape[0].get()) ==
                               static_cast<size_t>(module.batch_dimension);
}

OwnedRequest::OwnedRequest(const Request &request)
    : inputs(request.inputs.begin(), request.inputs.end()),
      outputs(request.outputs.begin(), request.outputs.end()) {
  for (atlas_tensor &input : inputs)
    input.shape =
        shapes.emplace_back(input.shape, input.shape + input.rank).data();
}

void OwnedRequest::setRows(const fb::ModuleT &module, int64_t rows) {
  for (size_t i = 0; i < shapes.size(); ++i)
    if (hasRows(module, i))
      shapes[i][0] = rows;
}

Result<CheckedRequest> CheckedRequest::make(const fb::ModuleT &module,
                                            const Request &request,
                                            Dimensions held) {
  std::vector<int64_t> dimensions(module.dimensions.size());
  ATLAS_TRY(bindDimensions(module, request.inputs, dimensions, held));
  ATLAS_ASSIGN(TensorBytes bytes, TensorBytes::evaluate(module, dimensions));
  ATLAS_TRY(
      BufferChecker().check(module, request, bytes.inputs, bytes.outputs));
  int64_t rows =
      module.batch_dimension < 0 ? 0 : dimensions[module.batch_dimension];
  return CheckedRequest{OwnedRequest(request), std::move(dimensions),
                        std::move(bytes), rows};
}

OwnedRequest CheckedRequest::slice(const fb::ModuleT &module, int64_t first,
                                   int64_t count) const {
  OwnedRequest part(request.view());
  if (count == rows)
    return part;
  part.setRows(module, count);
  for (size_t i = 0; i < part.inputs.size(); ++i)
    if (hasRows(module, i))
      part.inputs[i].data = pointerTo(addressOf(part.inputs[i].data) +
                                      bytes.inputs[i] / rows * first);
  for (size_t i = 0; i < part.outputs.size(); ++i) {
    size_t rowBytes = bytes.outputs[i] / rows;
    atlas_buffer &output = part.outputs[i];
    output.data = pointerTo(addressOf(output.data) + rowBytes * first);
    output.bytes = rowBytes * count;
  }
  return part;
}

} // namespace atlas::rt
