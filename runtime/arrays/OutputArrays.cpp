//===- OutputArrays.cpp - Arrays that fit a run's outputs -----------------===//

#include "runtime/arrays/OutputArrays.h"

namespace atlas::run {

OutputArrays::OutputArrays(const runtime::Model &model,
                           runtime::Context &context) {
  for (size_t i = 0; i < model.info().output_count; ++i)
    arrays.emplace_back(model.output(i).type, Shape{0});
  context.setOutputAllocator(
      [this, &model](size_t i, const int64_t *extents, atlas_buffer &buffer) {
        Shape shape(extents, extents + model.output(i).rank);
        if (shape != arrays[i].shape())
          arrays[i] = Array(arrays[i].type(), std::move(shape));
        buffer = arrays[i].asOutput();
      });
}

std::vector<Array> OutputArrays::compute(const runtime::Model &model,
                                         runtime::Context &context,
                                         runtime::Inputs inputs) {
  OutputArrays outputs(model, context);
  context.run(inputs, std::vector(outputs.arrays.size(), runtime::deferred));
  return std::move(outputs.arrays);
}

} // namespace atlas::run
