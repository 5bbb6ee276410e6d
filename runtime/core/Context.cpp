//===- Context.cpp - Runs a model -----------------------------------------===//

#include "runtime/core/Context.h"

#include "runtime/core/Nvtx.h"
#include "runtime/format/Validate.h"

#include <algorithm>
#include <chrono>

namespace atlas::rt {

Context::Context(std::shared_ptr<const Model> model,
                 std::unique_ptr<Executor> executor)
    : owner(std::move(model)), memory(owner->program(), *executor),
      queue(std::move(executor)), plans(owner->profile().cached_plans) {
  const fb::ModuleT &module = owner->module();
  dimensions.resize(module.dimensions.size());
  addresses.inputs.resize(module.inputs.size());
  addresses.outputs.resize(module.outputs.size());
  if (const fb::RegionT &plan = *owner->variant().plan; hasControlFlow(plan)) {
    control.emplace(*owner, *queue);
    // Each segment is a graph. With too few kept, runs are only slower.
    (void)queue->setCachedGraphs(owner->profile().cached_plans +
                                 2 * segmentsOf(plan).size());
  }
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Status Context::setWorkspace(Arena given) {
  constexpr size_t alignment = 256;
  if (given.address % alignment != 0)
    return failure(Code::InvalidArgument, "a workspace must start on a ",
                   alignment, "-byte boundary");
  if (given.address)
    ATLAS_TRY(memory.release(workspace));
  callersWorkspace = given;
  return {};
}

Status Context::setCachedPlans(size_t count) {
  if (count == 0)
    return failure(Code::InvalidArgument, "a context keeps at least one plan");
  plans.setCapacity(count);
  return queue->setCachedGraphs(count);
}

Status Context::releaseMemory() {
  ATLAS_TRY(queue->synchronize());
  ATLAS_TRY(queue->dropGraphs());
  ATLAS_TRY(memory.release(workspace));
  return placement.release();
}

Result<Address> Context::reserveWorkspace(size_t bytes) {
  if (!callersWorkspace.address) {
    ATLAS_TRY(memory.reserve(workspace, bytes).within("workspace"));
    return workspace.address;
  }
  if (bytes > callersWorkspace.capacity)
    return failure(Code::OutOfMemory, "the run needs a workspace of ", bytes,
                   " bytes, and was given ", callersWorkspace.capacity);
  return callersWorkspace.address;
}

/// Unlike the other arenas, the state keeps its contents, and grows by zeros.
Status Context::reserveState(size_t bytes) {
  if (bytes <= state.capacity)
    return {};
  ATLAS_ASSIGN(Address address, memory.allocate(bytes));
  Status filled = queue->zero(address, bytes);
  if (filled.ok() && state.address)
    filled = queue->copy(address, state.address, state.capacity);
  Address unused =
      filled.ok() ? std::exchange(state, {address, bytes}).address : address;
  if (unused)
    ATLAS_TRY(memory.deallocate(unused));
  return filled;
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

Result<const BoundPlan *> Context::prepare(const Request &request,
                                           bool pipelined) {
  const fb::ModuleT &module = owner->module();
  ATLAS_TRY(bindDimensions(module, request.inputs, dimensions,
                           tied.heldDimensions()));
  auto bind = [&]() -> Result<BoundPlan> {
    ATLAS_TRY(checkIndices(module, dimensions));
    return BoundPlan::bind(module, owner->variant(), dimensions);
  };
  ATLAS_ASSIGN(const BoundPlan *plan, plans.get(dimensions, bind));
  ATLAS_TRY(
      checker.check(module, request, plan->inputBytes, plan->outputBytes));

  ATLAS_ASSIGN(addresses.workspace, reserveWorkspace(plan->workspaceBytes));
  ATLAS_TRY(reserveState(plan->stateBytes).within("state"));
  addresses.state = state.address;
  ATLAS_TRY(tied.place(*plan, addresses));
  ATLAS_TRY(placement.place(request, *plan, pipelined, addresses));
  return plan;
}

Status Context::launch(const BoundPlan &plan) {
  return instruments.enqueue(plan, addresses);
}

Status Context::walk(const BoundPlan &plan, const ControlFlow::Launch &each) {
  if (!control)
    return each(plan);
  ATLAS_TRY(control->run(plan, addresses, dimensions, each));
  for (size_t i = 0; const auto &output : owner->module().outputs) {
    ATLAS_ASSIGN(int64_t bytes, evaluateBytes(*output, dimensions));
    placement.shorten(addresses.outputs[i++], bytes);
  }
  return {};
}

Status Context::enqueue(const Request &request, bool pipelined) {
  NvtxRange range(owner->module().name);
  ATLAS_ASSIGN(const BoundPlan *plan, prepare(request, pipelined));
  ATLAS_TRY(
      walk(*plan, [this](const BoundPlan &part) { return launch(part); }));
  instruments.countRun(placement.transfers());
  ATLAS_TRY(placement.collect());
  tied.commit(*plan);
  return {};
}

//===----------------------------------------------------------------------===//
// Measuring
//===----------------------------------------------------------------------===//

Result<atlas_counters> Context::counters() {
  ATLAS_ASSIGN(atlas_counters counters, instruments.read());
  counters.memory_bytes = memory.counts().bytes;
  counters.peak_memory_bytes = memory.counts().peakBytes;
  counters.allocations = memory.counts().allocations;
  queue->addMembers(counters);
  return counters;
}

/// The host's share of a run with control flow counts too.
Result<atlas_timing> Context::timeOnHost(const BoundPlan &plan, size_t runs) {
  ATLAS_TRY(queue->synchronize());
  size_t launches = 0;
  auto start = std::chrono::steady_clock::now();
  for (size_t run = 0; run < runs; ++run)
    ATLAS_TRY(walk(plan, [&](const BoundPlan &part) {
      launches += part.work.launches;
      return queue->enqueue(part, addresses);
    }));
  ATLAS_TRY(queue->synchronize());
  std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  ATLAS_TRY(placement.collect());
  ATLAS_TRY(queue->synchronize());
  return atlas_timing{elapsed.count() / static_cast<double>(runs),
                      launches / runs};
}

Result<atlas_timing> Context::time(const Request &request, size_t runs) {
  if (runs == 0)
    return failure(Code::InvalidArgument, "cannot time 0 runs");
  ATLAS_ASSIGN(const BoundPlan *plan, prepare(request, /*pipelined=*/false));
  if (control)
    return timeOnHost(*plan, runs);
  atlas_counters before{}, after{};
  queue->addMembers(before);
  ATLAS_ASSIGN(double microseconds, queue->time(*plan, addresses, runs));
  queue->addMembers(after);
  ATLAS_TRY(placement.collect());
  ATLAS_TRY(queue->synchronize());
  return atlas_timing{microseconds,
                      plan->work.launches +
                          (after.launches - before.launches) / runs};
}

/// Starting a run and reading the clock take longer than a small kernel does,
/// so a step is timed as a chain of its own repetitions, joined as the plan's
/// steps are.
Result<StepProfile> Context::profileStep(const BoundStep &step) {
  constexpr double chainMicroseconds = 2000;
  constexpr double longestChain = 256;
  BoundPlan once = BoundPlan::repeat(step, 1);
  ATLAS_TRY(queue->enqueue(once, addresses));
  ATLAS_ASSIGN(double estimate, queue->time(once, addresses, 1));
  auto length = static_cast<size_t>(std::clamp(
      chainMicroseconds / std::max(estimate, 1.0), 1.0, longestChain));

  BoundPlan chain = BoundPlan::repeat(step, length);
  std::array<double, 5> rounds{};
  for (double &round : rounds) {
    ATLAS_ASSIGN(round, queue->time(chain, addresses, 2));
  }
  std::ranges::sort(rounds);
  const BoundLaunch *launch = step.asLaunch();
  return StepProfile{launch ? launch->source : nullptr,
                     rounds[rounds.size() / 2] / static_cast<double>(length),
                     step.work};
}

Result<std::vector<StepProfile>> Context::profile(const Request &request) {
  ATLAS_ASSIGN(const BoundPlan *plan, prepare(request, /*pipelined=*/false));
  // In the plan's order, so that each step finds its real operands.
  std::vector<StepProfile> profiles;
  // A loop's steps are timed once, and counted for each iteration.
  std::unordered_map<uint64_t, std::pair<size_t, std::vector<StepProfile>>>
      timed;
  ATLAS_TRY(walk(*plan, [&](const BoundPlan &part) -> Status {
    auto [entry, isNew] = timed.try_emplace(part.id);
    auto &[first, once] = entry->second;
    if (!isNew) {
      for (size_t i = 0; i < once.size(); ++i) {
        profiles[first + i].microseconds += once[i].microseconds;
        profiles[first + i].work += once[i].work;
      }
      return queue->enqueue(part, addresses);
    }
    first = profiles.size();
    for (const BoundStep &step : part.steps) {
      ATLAS_ASSIGN(once.emplace_back(), profileStep(step));
      profiles.push_back(once.back());
    }
    return {};
  }));
  // A step that works in place has spoiled its result by now.
  ATLAS_TRY(queue->synchronize());
  ATLAS_TRY(launch(*plan));
  ATLAS_TRY(placement.collect());
  ATLAS_TRY(queue->synchronize());
  return profiles;
}

} // namespace atlas::rt
