//===- Context.cpp - Runs a model -----------------------------------------===//

#include "runtime/core/Context.h"

#include "runtime/format/Size.h"

#include <algorithm>

namespace atlas::rt {
namespace {

Address addressOf(const void *data) { return reinterpret_cast<Address>(data); }

Status checkPointer(const void *data, atlas_memory memory, int64_t bytes) {
  if (memory != ATLAS_HOST_MEMORY && memory != ATLAS_DEVICE_MEMORY)
    return failure(Code::InvalidArgument, "unknown kind of memory");
  if (bytes != 0 && !data)
    return failure(Code::InvalidArgument, "the data pointer is null");
  if (bytes != 0 && memory == ATLAS_DEVICE_MEMORY &&
      addressOf(data) % BufferAlignment != 0)
    return failure(Code::InvalidArgument, "device memory must start on a ",
                   BufferAlignment, "-byte boundary");
  return {};
}

} // namespace

Context::Context(std::shared_ptr<const Model> model,
                 std::unique_ptr<Executor> executor)
    : owner(std::move(model)), queue(std::move(executor)) {
  const fb::ModuleT &module = owner->module();
  dimensions.resize(module.dimensions.size());
  stagedInputs.resize(module.inputs.size());
  stagedOutputs.resize(module.outputs.size());
  addresses.inputs.resize(module.inputs.size());
  addresses.outputs.resize(module.outputs.size());
}

//===----------------------------------------------------------------------===//
// Checking a request
//===----------------------------------------------------------------------===//

Status Context::checkBuffers(const Request &request, const BoundPlan &plan) {
  const fb::ModuleT &module = owner->module();
  if (request.outputs.size() != module.outputs.size())
    return failure(Code::InvalidArgument, "the model has ",
                   module.outputs.size(), " outputs, not ",
                   request.outputs.size());
  extents.clear();
  auto check = [&](const auto &buffer, const fb::TensorT &tensor, int64_t bytes,
                   bool isOutput) {
    Address begin = addressOf(buffer.data);
    if (bytes != 0)
      extents.push_back({begin, begin + bytes, &tensor, isOutput});
    return checkPointer(buffer.data, buffer.memory, bytes)
        .within(isOutput ? "output '" : "input '", tensor.name, "'");
  };
  for (size_t i = 0; i < request.inputs.size(); ++i)
    ATLAS_TRY(
        check(request.inputs[i], *module.inputs[i], plan.inputBytes[i], false));
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const atlas_buffer &output = request.outputs[i];
    if (std::cmp_less(output.bytes, plan.outputBytes[i]))
      return failure(Code::InvalidArgument, "output '", module.outputs[i]->name,
                     "' needs ", plan.outputBytes[i],
                     " bytes, but its buffer has ", output.bytes);
    ATLAS_TRY(check(output, *module.outputs[i], plan.outputBytes[i], true));
  }
  return checkOverlap();
}

/// Host and device memory share one address space, so one sweep serves both.
Status Context::checkOverlap() {
  std::ranges::sort(extents, {}, &Extent::begin);
  const Extent *furthest = nullptr;
  for (const Extent &extent : extents) {
    if (furthest && extent.begin < furthest->end &&
        (extent.isOutput || furthest->isOutput))
      return failure(Code::InvalidArgument, "the buffers of '",
                     furthest->tensor->name, "' and '", extent.tensor->name,
                     "' overlap");
    if (!furthest || extent.end > furthest->end)
      furthest = &extent;
  }
  return {};
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Status Context::reserve(Arena &arena, size_t bytes) {
  if (bytes <= arena.capacity)
    return {};
  // Headroom spares a sequence that lengthens every run an allocation each
  // time.
  size_t capacity = std::max(bytes, arena.capacity + arena.capacity / 4);
  if (arena.address)
    ATLAS_TRY(queue->deallocate(std::exchange(arena, {}).address));
  ATLAS_ASSIGN(Address address, queue->allocate(capacity));
  arena = {address, capacity};
  return {};
}

/// Unlike the other arenas, the state keeps its contents, and grows by zeros.
Status Context::reserveState(size_t bytes) {
  if (bytes <= state.capacity)
    return {};
  ATLAS_ASSIGN(Address address, queue->allocate(bytes));
  Status filled = queue->zero(address, bytes);
  if (filled.ok() && state.address)
    filled = queue->copy(address, state.address, state.capacity);
  Address unused =
      filled.ok() ? std::exchange(state, {address, bytes}).address : address;
  if (unused)
    ATLAS_TRY(queue->deallocate(unused));
  return filled;
}

bool Context::needsStaging(const void *data, atlas_memory memory) const {
  return memory == ATLAS_HOST_MEMORY &&
         (!queue->sharesHostMemory() || addressOf(data) % BufferAlignment != 0);
}

/// The address that kernels will use for one of the caller's buffers.
Result<Address> Context::place(const void *data, atlas_memory memory,
                               size_t bytes, Arena &staging) {
  if (bytes != 0 && !needsStaging(data, memory))
    return addressOf(data);
  // An empty tensor gets a real address too: masked loads may be aimed at it.
  ATLAS_TRY(reserve(staging, std::max(bytes, BufferAlignment)));
  return staging.address;
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

Result<const BoundPlan *> Context::prepare(const Request &request) {
  ATLAS_TRY(bindDimensions(owner->module(), request.inputs, dimensions));
  auto bind = [&] {
    return BoundPlan::bind(owner->module(), owner->variant(), dimensions);
  };
  ATLAS_ASSIGN(const BoundPlan *plan, plans.get(dimensions, bind));
  ATLAS_TRY(checkBuffers(request, *plan));

  ATLAS_TRY(reserve(workspace, plan->workspaceBytes).within("workspace"));
  ATLAS_TRY(reserveState(plan->stateBytes).within("state"));
  addresses.workspace = workspace.address;
  addresses.state = state.address;
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const atlas_buffer &output = request.outputs[i];
    ATLAS_ASSIGN(addresses.outputs[i],
                 place(output.data, output.memory, plan->outputBytes[i],
                       stagedOutputs[i]));
  }
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const atlas_tensor &input = request.inputs[i];
    size_t bytes = plan->inputBytes[i];
    ATLAS_ASSIGN(addresses.inputs[i],
                 place(input.data, input.memory, bytes, stagedInputs[i]));
    if (bytes != 0 && needsStaging(input.data, input.memory))
      ATLAS_TRY(queue->upload(addresses.inputs[i], input.data, bytes));
  }
  return plan;
}

Status Context::downloadOutputs(const Request &request, const BoundPlan &plan) {
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const atlas_buffer &output = request.outputs[i];
    if (plan.outputBytes[i] != 0 && needsStaging(output.data, output.memory))
      ATLAS_TRY(queue->download(output.data, addresses.outputs[i],
                                plan.outputBytes[i]));
  }
  return {};
}

Status Context::enqueue(const Request &request) {
  ATLAS_ASSIGN(const BoundPlan *plan, prepare(request));
  ATLAS_TRY(queue->enqueue(*plan, addresses));
  return downloadOutputs(request, *plan);
}

//===----------------------------------------------------------------------===//
// Measuring
//===----------------------------------------------------------------------===//

Result<atlas_timing> Context::time(const Request &request, size_t runs) {
  if (runs == 0)
    return failure(Code::InvalidArgument, "cannot time 0 runs");
  ATLAS_ASSIGN(const BoundPlan *plan, prepare(request));
  ATLAS_ASSIGN(double microseconds, queue->time(*plan, addresses, runs));
  ATLAS_TRY(downloadOutputs(request, *plan));
  ATLAS_TRY(queue->synchronize());
  return atlas_timing{microseconds, plan->countLaunches()};
}

/// Starting a run and reading the clock take longer than a small kernel does,
/// so a step is timed as a chain of its own repetitions, joined as the plan's
/// steps are.
Result<StepProfile> Context::profileStep(const BoundStep &step) {
  constexpr double ChainMicroseconds = 2000;
  constexpr double LongestChain = 256;
  BoundPlan once = BoundPlan::repeat(step, 1);
  ATLAS_TRY(queue->enqueue(once, addresses));
  ATLAS_ASSIGN(double estimate, queue->time(once, addresses, 1));
  auto length = static_cast<size_t>(std::clamp(
      ChainMicroseconds / std::max(estimate, 1.0), 1.0, LongestChain));

  BoundPlan chain = BoundPlan::repeat(step, length);
  std::array<double, 5> rounds{};
  for (double &round : rounds) {
    ATLAS_ASSIGN(round, queue->time(chain, addresses, 2));
  }
  std::ranges::sort(rounds);

  StepProfile profile;
  profile.microseconds =
      rounds[rounds.size() / 2] / static_cast<double>(length);
  if (const BoundLaunch *launch = step.asLaunch()) {
    const fb::LaunchT &source = *launch->source;
    profile.launch = &source;
    ATLAS_ASSIGN(profile.flops, evaluate(source.flops.get(), dimensions));
    ATLAS_ASSIGN(profile.bytes, evaluate(source.bytes.get(), dimensions));
  } else {
    profile.bytes = 2 * std::get<BoundCopy>(step.action).bytes;
  }
  return profile;
}

Result<std::vector<StepProfile>> Context::profile(const Request &request) {
  ATLAS_ASSIGN(const BoundPlan *plan, prepare(request));
  // In the plan's order, so that each step finds its real operands.
  std::vector<StepProfile> profiles;
  for (const BoundStep &step : plan->steps) {
    ATLAS_ASSIGN(StepProfile profile, profileStep(step));
    profiles.push_back(profile);
  }
  // A step that works in place has spoiled its result by now.
  ATLAS_TRY(enqueue(request));
  ATLAS_TRY(queue->synchronize());
  return profiles;
}

} // namespace atlas::rt
