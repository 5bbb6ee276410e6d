//===- Context.cpp - Runs a model -----------------------------------------===//

#include "runtime/core/Context.h"

#include "runtime/core/Nvtx.h"
#include "runtime/core/Parameters.h"
#include "runtime/format/Validate.h"
#include "runtime/support/Cancellation.h"

#include <algorithm>
#include <chrono>
#include <set>

namespace atlas::rt {

Context::Context(std::shared_ptr<const Model> model,
                 std::unique_ptr<Executor> executor)
    : owner(std::move(model)),
      own(owner->program(), *executor, Allocator::Return::WhenIdle),
      queue(std::move(executor)), plans(owner->profile().cached_plans) {
  const fb::ModuleT &module = owner->module();
  dimensions.resize(module.dimensions.size());
  addresses.inputs.resize(module.inputs.size());
  addresses.outputs.resize(module.outputs.size());
  if (const fb::RegionT &plan = *owner->variant().plan; hasControlFlow(plan)) {
    control.emplace(*owner, *queue, *errors);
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
    ATLAS_TRY(own.releaseWorkspace());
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
  ATLAS_TRY(own.releaseWorkspace());
  ATLAS_TRY(states.releaseIfFresh());
  return own.placement.release();
}

Status Context::checkCallersWorkspace(size_t bytes) const {
  if (callersWorkspace.address && bytes > callersWorkspace.capacity)
    return failure(Code::OutOfMemory, "the run needs a workspace of ", bytes,
                   " bytes, and was given ", callersWorkspace.capacity);
  return {};
}

Status Context::reserveWorkspace(const BoundPlan &plan, RunMemory &memory) {
  Address callers = callersWorkspace.address;
  if (control) {
    // The context's own memory is spent only on the branches that are taken.
    using enum SegmentPlans::Branches;
    ATLAS_ASSIGN(std::span<const int64_t> forecast,
                 control->forecast(dimensions, callers ? Included : Skipped));
    ATLAS_TRY(checkCallersWorkspace(totalBytes(forecast)));
    return memory.intermediates.begin(forecast, callers).within("workspace");
  }
  addresses.workspace = callers;
  if (callers)
    return checkCallersWorkspace(plan.workspaceBytes);
  ATLAS_ASSIGN(addresses.workspace,
               memory.reserveWorkspace(plan.workspaceBytes));
  return {};
}

Result<Request> Context::allocateOutputs(const Request &request) {
  const fb::ModuleT &module = owner->module();
  auto deferred = std::ranges::find(request.outputs, ATLAS_DEFERRED_MEMORY,
                                    &atlas_buffer::memory);
  // Preparing the run refuses a wrong number of outputs.
  if (deferred == request.outputs.end() ||
      request.outputs.size() != module.outputs.size())
    return request;
  if (!outputAllocator.function)
    return failure(Code::InvalidArgument, "output '",
                   module.outputs[deferred - request.outputs.begin()]->name,
                   "' is deferred, but the context has no output allocator");
  ATLAS_TRY(bindInputs(request.inputs));
  ATLAS_ASSIGN(TensorBytes bytes, TensorBytes::evaluate(module, dimensions));
  allocatedOutputs.assign(request.outputs.begin(), request.outputs.end());
  for (size_t i = 0; i < allocatedOutputs.size(); ++i)
    if (bytes.outputs[i] != unknownBytes)
      ATLAS_TRY(
          outputAllocator.fill(allocatedOutputs[i], module, i, dimensions));
  return Request{request.inputs, allocatedOutputs};
}

Status Context::placeLateOutputs(RunMemory &memory) {
  if (std::ranges::count(tensorBytes.outputs, unknownBytes) == 0)
    return {};
  const fb::ModuleT &module = owner->module();
  for (size_t i = 0; i < outputs.size(); ++i) {
    int64_t &bytes = tensorBytes.outputs[i];
    ATLAS_ASSIGN(bytes, evaluateKnownBytes(*module.outputs[i], dimensions));
    if (bytes != unknownBytes)
      ATLAS_TRY(outputAllocator.fill(outputs[i], module, i, dimensions));
  }
  Request request{inputs, outputs};
  ATLAS_TRY(
      checker.check(module, request, tensorBytes.inputs, tensorBytes.outputs));
  ATLAS_TRY(memory.allocator.expectOutputs(request, tensorBytes.outputs));
  return memory.placement.placeLate(request, tensorBytes.outputs, addresses);
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

Status Context::bindInputs(std::span<const atlas_tensor> given) {
  if (boundShapes.matches(given))
    return {};
  boundShapes.clear();
  ATLAS_TRY(bindDimensions(owner->module(), given, dimensions,
                           states.heldDimensions()));
  auto moves = [](const auto &dimension) {
    return dimension->next || dimension->from_data;
  };
  if (!control && std::ranges::none_of(owner->module().dimensions, moves))
    boundShapes.assign(given);
  return {};
}

Result<const BoundPlan *> Context::prepare(const Request &request,
                                           bool pipelined, RunMemory &memory) {
  const fb::ModuleT &module = owner->module();
  ATLAS_TRY(bindInputs(request.inputs));
  auto bind = [&]() -> Result<BoundPlan> {
    ATLAS_TRY(checkIndices(module, dimensions));
    return BoundPlan::bind(module, owner->variant(), dimensions);
  };
  ATLAS_ASSIGN(const BoundPlan *plan, plans.get(dimensions, bind));
  ATLAS_TRY(
      checker.check(module, request, plan->inputBytes, plan->outputBytes));

  if (const Parameters *parameters = owner->parameters())
    ATLAS_TRY(parameters->place(addresses));
  ATLAS_TRY(memory.allocator.expectOutputs(request, plan->outputBytes));
  ATLAS_ASSIGN(addresses.errorWord, errors->reserve());
  ATLAS_TRY(reserveWorkspace(*plan, memory));
  ATLAS_ASSIGN(addresses.persistent,
               memory.reservePersistent(plan->persistentBytes));
  ATLAS_TRY(states.place(*plan, addresses));
  ATLAS_TRY(memory.placement.place(request, *plan, pipelined, addresses));
  if (control) {
    inputs = request.inputs;
    outputs.assign(request.outputs.begin(), request.outputs.end());
    tensorBytes.inputs = plan->inputBytes;
    tensorBytes.outputs = plan->outputBytes;
  }
  return plan;
}

Status Context::launch(const BoundPlan &plan) {
  return instruments.enqueue(plan, addresses);
}

Status Context::launchRun(const BoundPlan &plan, bool pipelined) {
  areChecksMarked = false;
  // Confirming a state takes a finished run.
  bool checksFirst = std::exchange(callerChecksRuns, false) && pipelined &&
                     !control && !queue->sharesHostMemory() &&
                     owner->variant().states.empty();
  if (!checksFirst || plan.splitAfterChecks().empty())
    return walk(plan, own,
                [this](const BoundPlan &part) { return launch(part); });
  ATLAS_TRY(launch(plan.splitAfterChecks().front()));
  ATLAS_TRY(queue->mark());
  areChecksMarked = true;
  return launch(plan.splitAfterChecks().back());
}

Status Context::walk(const BoundPlan &plan, RunMemory &memory,
                     const ControlFlow::Launch &each) {
  if (!control)
    return each(plan);
  return control->perform({addresses, dimensions, memory.intermediates, each,
                           [&] { return placeLateOutputs(memory); }});
}

Status Context::enqueue(const Request &request, bool pipelined) {
  NvtxRange range(owner->module().name);
  ATLAS_TRY(CancellableCall::poll());
  ATLAS_ASSIGN(Executor::Capture capture, queue->capture());
  if (capture && !pipelined)
    return failure(Code::InvalidArgument,
                   "a run on a stream that is being captured cannot be waited "
                   "for: enqueue it, with device buffers alone");
  if (capture)
    return enqueueCaptured(request, capture);

  ATLAS_TRY(own.trim());
  ATLAS_ASSIGN(const BoundPlan *plan, prepare(request, pipelined, own));
  isUnchecked = addresses.errorWord != 0;
  ATLAS_TRY(launchRun(*plan, pipelined));
  instruments.countRun(own.placement.transfers());
  ATLAS_TRY(own.placement.collect());
  states.commit(*plan);
  return {};
}

Context::Captured::Captured(const Context &context)
    : model(context.owner), errors(context.errors),
      memory(model->program(), *context.queue, Allocator::Return::AtEnd) {}

/// Capturing runs nothing, so nothing is counted, timed or traced.
Status Context::enqueueCaptured(const Request &request,
                                Executor::Capture capture) {
  if (!owner->variant().states.empty())
    return failure(Code::InvalidArgument,
                   "a model with state or random numbers cannot be captured in "
                   "a CUDA graph, as every replay would repeat the same step; "
                   "run it outside the capture");
  std::shared_ptr<Captured> captured = lastCaptured.lock();
  if (!captured || capture != lastCapture) {
    captured = std::make_shared<Captured>(*this);
    ATLAS_TRY(queue->retainInCapture(captured));
    lastCaptured = captured;
    lastCapture = capture;
  }
  RunMemory &memory = captured->memory;
  ATLAS_ASSIGN(const BoundPlan *plan,
               prepare(request, /*pipelined=*/true, memory));
  ATLAS_TRY(walk(*plan, memory, [this](const BoundPlan &part) {
    return queue->enqueue(part, addresses);
  }));
  return memory.placement.collect();
}

//===----------------------------------------------------------------------===//
// Waiting
//===----------------------------------------------------------------------===//

Status Context::synchronize() {
  ATLAS_TRY(queue->synchronize());
  isUnchecked = false;
  if (uint32_t error = errors->take()) {
    states.rollBack();
    return describeRunError(owner->module(), error);
  }
  states.confirm();
  return {};
}

Status Context::check() {
  callerChecksRuns |= isUnchecked;
  if (isUnchecked && areChecksMarked) {
    ATLAS_TRY(queue->awaitMark());
    isUnchecked = false;
  }
  return isUnchecked || !errors->peek().ok() ? synchronize() : Status();
}

Status Context::checkEarlierRuns() {
  if (owner->variant().states.empty() && errors->peek().ok())
    return {};
  Status outcome = check();
  if (outcome.code() != Code::InvalidArgument)
    return outcome;
  return failure(outcome.code(), outcome.message(),
                 "; that was in an earlier run, and this one has not started");
}

Status Context::abandon(Status failure) noexcept {
  Status earlier = catchExceptions([&] { return synchronize(); });
  return std::move(earlier.code() == Code::InvalidArgument ? earlier : failure);
}

//===----------------------------------------------------------------------===//
// Measuring
//===----------------------------------------------------------------------===//

Result<atlas_counters> Context::counters() {
  ATLAS_ASSIGN(atlas_counters counters, instruments.read());
  counters.memory_bytes = own.allocator.counts().bytes;
  counters.peak_memory_bytes = own.allocator.counts().peakBytes;
  counters.allocations = own.allocator.counts().allocations;
  queue->addMembers(counters);
  return counters;
}

Result<const BoundPlan *> Context::prepareMeasurement(const Request &request) {
  ATLAS_ASSIGN(Executor::Capture capture, queue->capture());
  if (capture)
    return failure(Code::InvalidArgument,
                   "nothing can be timed on a stream that is being captured");
  return prepare(request, /*pipelined=*/false, own);
}

/// The host's share of a run with control flow counts too.
Result<atlas_timing> Context::timeOnHost(const BoundPlan &plan, size_t runs) {
  ATLAS_TRY(queue->synchronize());
  size_t launches = 0;
  auto start = std::chrono::steady_clock::now();
  for (size_t run = 0; run < runs; ++run)
    ATLAS_TRY(walk(plan, own, [&](const BoundPlan &part) {
      launches += part.work.launches;
      return queue->enqueue(part, addresses);
    }));
  ATLAS_TRY(queue->synchronize());
  std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  ATLAS_TRY(own.placement.collect());
  ATLAS_TRY(synchronize());
  return atlas_timing{elapsed.count() / static_cast<double>(runs),
                      launches / runs};
}

Result<atlas_timing> Context::time(const Request &request, size_t runs) {
  if (runs == 0)
    return failure(Code::InvalidArgument, "cannot time 0 runs");
  ATLAS_ASSIGN(const BoundPlan *plan, prepareMeasurement(request));
  if (control)
    return timeOnHost(*plan, runs);
  atlas_counters before{}, after{};
  queue->addMembers(before);
  ATLAS_ASSIGN(double microseconds, queue->time(*plan, addresses, runs));
  queue->addMembers(after);
  ATLAS_TRY(own.placement.collect());
  ATLAS_TRY(synchronize());
  return atlas_timing{microseconds,
                      plan->work.launches +
                          (after.launches - before.launches) / runs};
}

/// Starting a run and reading the clock take longer than a small kernel does,
/// so a step is timed as a chain of its own repetitions, joined as the plan's
/// steps are.
/// Whether `step` is given one buffer twice, as it is for a tied result.
static bool worksInPlace(const BoundStep &step) {
  if (!step.asLaunch())
    return false;
  std::set<std::tuple<fb::BufferKind, uint32_t, int64_t>> seen;
  return std::ranges::any_of(step.asLaunch()->args, [&](const BoundArg &arg) {
    const auto *buffer = std::get_if<BoundBuffer>(&arg);
    return buffer &&
           !seen.emplace(buffer->kind, buffer->index, buffer->offset).second;
  });
}

Result<StepProfile> Context::profileStep(const BoundStep &step) {
  constexpr double chainMicroseconds = 2000;
  constexpr double maxChain = 256;
  BoundPlan once = BoundPlan::repeat(step, 1);
  ATLAS_TRY(queue->enqueue(once, addresses));
  ATLAS_ASSIGN(double estimate, queue->time(once, addresses, 1));
  auto length = static_cast<size_t>(
      std::clamp(chainMicroseconds / std::max(estimate, 1.0), 1.0, maxChain));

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
  ATLAS_ASSIGN(const BoundPlan *plan, prepareMeasurement(request));
  // In the plan's order, so that each step finds its real operands.
  std::vector<StepProfile> profiles;
  // A loop's steps are timed once, and counted for each iteration.
  std::unordered_map<uint64_t, std::pair<size_t, std::vector<StepProfile>>>
      timed;
  ATLAS_TRY(walk(*plan, own, [&](const BoundPlan &part) -> Status {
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
      // Its repeats have spoilt its result, which later steps read.
      if (worksInPlace(step))
        for (const BoundStep &again : std::span(part.steps).first(once.size()))
          ATLAS_TRY(queue->enqueue(BoundPlan::repeat(again, 1), addresses));
    }
    return {};
  }));
  ATLAS_TRY(queue->synchronize());
  ATLAS_TRY(launch(*plan));
  ATLAS_TRY(own.placement.collect());
  ATLAS_TRY(synchronize());
  return profiles;
}

} // namespace atlas::rt
