//===- Executable.cpp - A compiled partition, and its contexts ------------===//

#include "plugins/onnxruntime/Executable.h"

#include <algorithm>

namespace atlas::ort {

/// Takes an idle context, or makes one, and gives it back.
class Executable::Lease {
public:
  explicit Lease(Executable &owner) : owner(owner) {
    if (std::scoped_lock lock(owner.mutex); !owner.idle.empty())
      held.splice(held.begin(), owner.idle, owner.idle.begin());
    if (held.empty())
      held.emplace_back(owner.model).setThreads(owner.threads);
  }
  Lease(const Lease &) = delete;
  Lease &operator=(const Lease &) = delete;
  ~Lease() {
    std::scoped_lock lock(owner.mutex);
    owner.idle.splice(owner.idle.begin(), held);
  }

  runtime::Context *operator->() { return &held.front(); }

private:
  Executable &owner;
  std::list<runtime::Context> held;
};

Executable::Executable(runtime::Model compiled, std::span<const Value> declared,
                       size_t threads)
    : model(std::move(compiled)), threads(threads) {
  for (size_t i = 0; i < declared.size(); ++i)
    if (!declared[i].constant)
      inputIndices.push_back(i);
}

static bool overlapsInput(rt::Bytes output, runtime::Inputs inputs) {
  return std::ranges::any_of(inputs, [&](const atlas_tensor &tensor) {
    rt::Bytes input = bytesOf(tensor);
    return std::less()(input.data(), output.data() + output.size()) &&
           std::less()(output.data(), input.data() + input.size());
  });
}

/// Whether a run failed for its sizes, and says which flags would take them.
static bool suggestsSpecializing(const runtime::Error &error) {
  std::string_view message = error.what();
  return error.code() == ATLAS_INVALID_ARGUMENT &&
         message.find("\n  note: compile the model with --") != message.npos;
}

std::optional<std::string> Executable::tryRun(const Call &call) {
  std::vector<atlas_tensor> inputs;
  for (size_t index : inputIndices)
    inputs.push_back(call.inputs()[index]);
  runtime::Dimensions dimensions;
  try {
    dimensions = model.bindDimensions(inputs);
  } catch (const runtime::Error &error) {
    return error.what();
  }

  // An output is staged if its shape comes from data, or if the caller has
  // bound it to the memory of an input.
  bool hasDataSizes = std::ranges::count(dimensions, -1) != 0;
  std::vector<atlas_buffer> outputs;
  std::map<size_t, rt::HostBuffer> staged;
  for (size_t i = 0; i < model.info().output_count; ++i) {
    Shape shape = model.outputShape(i, dimensions);
    std::span<std::byte> target;
    if (!hasDataSizes)
      target = call.output(i, shape);
    if (hasDataSizes || overlapsInput(target, inputs)) {
      size_t size = bytesOf({nullptr, ATLAS_HOST_MEMORY, model.output(i).type,
                             shape.size(), shape.data()})
                        .size();
      if (!staged[i].reserve(size).ok())
        throw std::bad_alloc();
      target = {staged[i].data(), size};
    }
    outputs.push_back({target.data(), ATLAS_HOST_MEMORY, target.size()});
  }

  Lease context(*this);
  try {
    context->run(inputs, outputs);
  } catch (const runtime::Error &error) {
    if (!suggestsSpecializing(error))
      throw;
    return error.what();
  }
  for (const auto &[index, buffer] : staged)
    call.writeOutput(index,
                     model.outputShape(index, context->dimensions(model)),
                     buffer.data());
  return std::nullopt;
}

} // namespace atlas::ort
