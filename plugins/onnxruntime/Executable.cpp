//===- Executable.cpp - A compiled partition, and its contexts ------------===//

#include "plugins/onnxruntime/Executable.h"

#include <algorithm>
#include <cstring>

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

static bool overlapsInput(rt::Bytes output, runtime::Inputs inputs) {
  return std::ranges::any_of(inputs, [&](const atlas_tensor &tensor) {
    rt::Bytes input = bytesOf(tensor);
    return std::less()(input.data(), output.data() + output.size()) &&
           std::less()(output.data(), input.data() + input.size());
  });
}

/// Finds room for the outputs of one run. Most are written straight into ONNX
/// Runtime's tensors. One is staged if its rank comes from data, or if the
/// caller has bound it to the memory of an input.
class Executable::Outputs {
public:
  Outputs(const Executable &owner, const Call &call)
      : owner(owner), call(call) {}

  void allocate(size_t index, const int64_t *extents, atlas_buffer &buffer) {
    std::span shape(extents, owner.model.output(index).rank);
    buffer.memory = ATLAS_HOST_MEMORY;
    if (index < owner.outputCount() && !owner.rankOutputs.contains(index)) {
      std::span<std::byte> target = call.output(index, shape);
      buffer.data = target.data();
      if (!overlapsInput(target, call.inputs()))
        return;
    }
    Staged &output = staged[index];
    output.shape.assign(shape.begin(), shape.end());
    if (!output.memory.reserve(buffer.bytes).ok())
      throw std::bad_alloc();
    buffer.data = output.memory.data();
  }

  void deliverStaged() const {
    for (const auto &[index, output] : staged) {
      if (index >= owner.outputCount())
        break;
      std::span shape(output.shape);
      if (auto found = owner.rankOutputs.find(index);
          found != owner.rankOutputs.end())
        shape = shape.last(*reinterpret_cast<const int64_t *>(
            staged.at(found->second).memory.data()));
      call.writeOutput(index, shape, output.memory.data());
    }
  }

private:
  struct Staged {
    Shape shape;
    rt::HostBuffer memory;
  };

  const Executable &owner;
  const Call &call;
  std::map<size_t, Staged> staged;
};

Executable::Executable(runtime::Model compiled, std::span<const Value> inputs,
                       std::span<const Value> outputs, size_t threads)
    : model(std::move(compiled)), threads(threads) {
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!inputs[i].constant)
      inputIndices.push_back(i);
  for (size_t extra = outputs.size(); extra < model.info().output_count;
       ++extra)
    for (size_t i = 0; i < outputs.size(); ++i)
      if (model.output(extra).name == outputs[i].name + "#rank")
        rankOutputs[i] = extra;
}

/// Whether a run failed for its sizes, and says which flags would take them.
static bool suggestsSpecializing(const runtime::Error &error) {
  return error.code() == ATLAS_INVALID_ARGUMENT &&
         std::strstr(error.what(), "\n  note: compile the model with --");
}

std::optional<std::string> Executable::tryRun(const Call &call) {
  std::vector<atlas_tensor> inputs;
  for (size_t index : inputIndices)
    inputs.push_back(call.inputs()[index]);
  try {
    model.bindDimensions(inputs);
  } catch (const runtime::Error &error) {
    return error.what();
  }

  Outputs outputs(*this, call);
  // The runtime would report any failure to allocate as a shortage.
  std::exception_ptr failure;
  Lease context(*this);
  context->setOutputAllocator(
      [&](size_t index, const int64_t *shape, atlas_buffer &buffer) {
        try {
          outputs.allocate(index, shape, buffer);
        } catch (...) {
          failure = std::current_exception();
          throw;
        }
      });
  try {
    context->run(inputs,
                 std::vector(model.info().output_count, runtime::deferred));
  } catch (const runtime::Error &error) {
    if (failure)
      std::rethrow_exception(failure);
    if (!suggestsSpecializing(error))
      throw;
    return error.what();
  }
  outputs.deliverStaged();
  return std::nullopt;
}

} // namespace atlas::ort
