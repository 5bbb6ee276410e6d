//===- BoundPlan.cpp - A plan for given dimensions ------------------------===//

#include "runtime/core/BoundPlan.h"

#include "runtime/core/Slots.h"
#include "runtime/format/Size.h"
#include "runtime/format/Validate.h"
#include "runtime/support/Precedence.h"

#include <algorithm>
#include <atomic>
#include <map>

namespace atlas::rt {
namespace {

/// Keeps only the edges that no path implies: each costs time on a GPU.
void removeImpliedEdges(std::vector<BoundStep> &steps) {
  Precedence order;
  for (BoundStep &step : steps)
    step.after = order.add(std::move(step.after));
}

std::vector<BoundBuffer> findBuffers(std::span<const BoundStep> steps) {
  std::map<std::pair<fb::BufferKind, uint32_t>, int64_t> reaches;
  auto note = [&](const BoundBuffer &buffer, int64_t bytes = 0) {
    if (isWeight(buffer.kind))
      return;
    // The index of a buffer in the workspace is its slot's.
    bool isSlot = buffer.kind == fb::BufferKind::Workspace;
    int64_t &reach = reaches[{buffer.kind, isSlot ? 0 : buffer.index}];
    reach = std::max(reach, buffer.offset + bytes);
  };
  for (const BoundStep &step : steps) {
    if (const auto *copy = std::get_if<BoundCopy>(&step.action)) {
      note(copy->source, copy->bytes);
      note(copy->destination, copy->bytes);
      continue;
    }
    for (const BoundArg &arg : step.asLaunch()->args)
      if (const auto *map = std::get_if<BoundTensorMap>(&arg))
        note(map->base);
      else if (const auto *buffer = std::get_if<BoundBuffer>(&arg))
        note(*buffer);
  }
  std::vector<BoundBuffer> buffers;
  for (auto [buffer, reach] : reaches)
    buffers.push_back({buffer.first, buffer.second, reach});
  return buffers;
}

/// The first guard that a run fails, if any. A size that overflows fails.
const fb::SizeLimitT *findFailedGuard(const fb::RegionT &region,
                                      Dimensions dimensions) {
  for (const auto &guard : region.guards)
    if (Result<int64_t> size = evaluate(guard->size.get(), dimensions);
        !size.ok() || *size > guard->limit)
      return guard.get();
  return nullptr;
}

/// Null where only the last plan holds `dimensions`.
const fb::SizeClassT *
findSizeClass(std::span<const std::unique_ptr<fb::SizeClassT>> classes,
              Dimensions dimensions) {
  for (const auto &sizeClass : classes)
    if (std::ranges::equal(dimensions.first(sizeClass->limits.size()),
                           sizeClass->limits, std::less_equal()) &&
        !findFailedGuard(*sizeClass->plan, dimensions))
      return sizeClass.get();
  return nullptr;
}

class Binder {
public:
  Binder(const fb::ModuleT &module, const fb::VariantT &variant,
         Dimensions dimensions)
      : module(module), variant(variant), dimensions(dimensions) {}

  Result<BoundPlan> run(const fb::SegmentT *segment) {
    ATLAS_TRY(bindBufferSizes());
    ATLAS_TRY(bindStateSizes());
    const fb::SizeClassT *sizeClass = findSizeClass(
        segment ? segment->size_classes : variant.size_classes, dimensions);
    const fb::RegionT &last = *(segment ? segment->region : variant.plan);
    const fb::RegionT &region = sizeClass ? *sizeClass->plan : last;
    ATLAS_ASSIGN(slots, PackedSlots::pack(module, region, dimensions));
    if (slots.bytes || hasControlFlow(*variant.plan)) {
      plan.workspaceBytes = slots.bytes.value_or(0);
    } else {
      ATLAS_ASSIGN(plan.workspaceBytes,
                   count(sizeClass ? sizeClass->workspace_bytes
                                   : variant.workspace_bytes));
    }
    if (!sizeClass)
      ATLAS_TRY(checkGuards(last));
    if (!hasControlFlow(region))
      ATLAS_TRY(bindSteps(region));
    removeImpliedEdges(plan.steps);
    plan.buffers = findBuffers(plan.steps);
    for (const BoundStep &step : plan.steps)
      plan.work += step.work;
    return std::move(plan);
  }

private:
  Result<int64_t> count(const std::unique_ptr<fb::SizeT> &size) const;
  int64_t capacity(const fb::BufferRefT &buffer) const;
  Result<BoundBuffer> bindBuffer(const fb::BufferRefT &buffer,
                                 int64_t bytes = 0) const;
  Result<BoundTensorMap> bindTensorMap(const fb::TensorMapArgT &map) const;
  Result<BoundArg> bindArg(const fb::ArgT &arg) const;
  Status addLaunch(const fb::LaunchT &launch);
  Status addCopy(const fb::CopyT &copy);
  Status checkGuards(const fb::RegionT &region) const;
  Status bindBufferSizes();
  Status bindStateSizes();
  Status bindSteps(const fb::RegionT &region);

  const fb::ModuleT &module;
  const fb::VariantT &variant;
  Dimensions dimensions;
  PackedSlots slots;
  BoundPlan plan;
};

Result<int64_t> Binder::count(const std::unique_ptr<fb::SizeT> &size) const {
  ATLAS_ASSIGN(int64_t value, evaluate(size.get(), dimensions));
  if (value < 0)
    return failure(Code::InvalidArgument, "the size ",
                   toString(size.get(), module), " is negative");
  return value;
}

int64_t Binder::capacity(const fb::BufferRefT &buffer) const {
  switch (buffer.kind) {
  case fb::BufferKind::Input:
    return plan.inputBytes[buffer.index];
  case fb::BufferKind::Output:
    return plan.outputBytes[buffer.index];
  case fb::BufferKind::Constant:
    return static_cast<int64_t>(
        module.blobs[module.constants[buffer.index]->blob].bytes());
  case fb::BufferKind::Workspace:
    return plan.workspaceBytes;
  case fb::BufferKind::Persistent:
    return plan.persistentBytes;
  case fb::BufferKind::CurrentState:
    return variant.states[buffer.index]->growing_axis < 0
               ? plan.stateBytes[buffer.index]
               : plan.nextStateBytes[buffer.index];
  case fb::BufferKind::NextState:
    return plan.nextStateBytes[buffer.index];
  case fb::BufferKind::ErrorWord:
    return sizeof(uint32_t);
  case fb::BufferKind::Intermediate:
    return INT64_MAX; // The run checks BoundPlan.buffers.
  case fb::BufferKind::Parameter:
    return static_cast<int64_t>(
        *fixedBytes(*module.parameters[buffer.index]->tensor));
  case fb::BufferKind::Prepared:
    return variant.prepared_bytes[buffer.index];
  }
  return 0;
}

Result<BoundBuffer> Binder::bindBuffer(const fb::BufferRefT &buffer,
                                       int64_t bytes) const {
  ATLAS_ASSIGN(int64_t offset, count(buffer.offset));
  if (buffer.kind == fb::BufferKind::Workspace && slots.bytes) {
    if (buffer.index >= slots.shifts.size() ||
        __builtin_sub_overflow(offset, slots.shifts[buffer.index], &offset) ||
        offset < 0)
      return failure(Code::InvalidArtifact, "a buffer lies outside its slot");
  }
  if (offset > capacity(buffer) - bytes)
    return failure(Code::InvalidArtifact, bytes, " bytes at offset ", offset,
                   " lie outside a buffer of ", capacity(buffer), " bytes");
  return BoundBuffer{buffer.kind, buffer.index, offset};
}

Result<BoundTensorMap>
Binder::bindTensorMap(const fb::TensorMapArgT &map) const {
  BoundTensorMap bound{&map};
  ATLAS_ASSIGN(bound.base, bindBuffer(*map.base));
  for (size_t i = 0; i < map.extents.size(); ++i) {
    ATLAS_ASSIGN(bound.extents[i], count(map.extents[i]));
  }
  for (size_t i = 0; i < map.strides.size(); ++i) {
    ATLAS_ASSIGN(bound.strides[i], count(map.strides[i]));
  }
  return bound;
}

Result<BoundArg> Binder::bindArg(const fb::ArgT &arg) const {
  if (const fb::BufferRefT *buffer = arg.value.AsBufferRef()) {
    ATLAS_ASSIGN(BoundBuffer bound, bindBuffer(*buffer));
    return bound;
  }
  if (const fb::TensorMapArgT *map = arg.value.AsTensorMapArg()) {
    ATLAS_ASSIGN(BoundTensorMap bound, bindTensorMap(*map));
    return bound;
  }
  const fb::ScalarArgT &scalar = *arg.value.AsScalarArg();
  ATLAS_ASSIGN(int64_t value, evaluate(scalar.value.get(), dimensions));
  if (variant.code.AsCudaCode() && scalar.bits == 32 &&
      !std::in_range<int32_t>(value) && !std::in_range<uint32_t>(value))
    return failure(Code::InvalidArgument, toString(scalar.value.get(), module),
                   " is ", value, ", which does not fit 32 bits");
  return value;
}

Status Binder::addLaunch(const fb::LaunchT &launch) {
  BoundLaunch bound{&launch};
  for (size_t axis = 0; axis < launch.grid.size(); ++axis) {
    ATLAS_ASSIGN(bound.grid[axis], count(launch.grid[axis]));
    if (bound.grid[axis] == 0)
      return {};
  }
  for (const auto &arg : launch.args) {
    ATLAS_ASSIGN(BoundArg value, bindArg(*arg));
    bound.args.push_back(value);
  }
  if (const auto *cpu = variant.kernels[launch.kernel]->code.AsCpuKernel()) {
    ATLAS_ASSIGN(bound.scratchBytes, count(cpu->scratch_bytes));
  }
  ATLAS_ASSIGN(double flops, count(launch.flops));
  ATLAS_ASSIGN(double bytes, count(launch.bytes));
  bool onTensorCores = launch.tensor_core_type != fb::ElementType::Undefined;
  Work work{1, flops, onTensorCores ? flops : 0, bytes};
  plan.steps.push_back({std::move(bound), {}, work});
  return {};
}

Status Binder::addCopy(const fb::CopyT &copy) {
  ATLAS_ASSIGN(int64_t bytes, count(copy.bytes));
  if (bytes == 0)
    return {};
  ATLAS_ASSIGN(BoundBuffer source, bindBuffer(*copy.source, bytes));
  ATLAS_ASSIGN(BoundBuffer destination, bindBuffer(*copy.destination, bytes));
  Work work{.bytes = 2 * static_cast<double>(bytes)};
  plan.steps.push_back({BoundCopy{source, destination, bytes}, {}, work});
  return {};
}

/// A run that is too large for the kernels counts as a shortage of memory: it
/// nearly always is one too, and the same remedies serve.
Status Binder::checkGuards(const fb::RegionT &region) const {
  const fb::SizeLimitT *guard = findFailedGuard(region, dimensions);
  if (!guard)
    return {};
  return failure(
      Code::OutOfMemory, "the input is too large: it needs a workspace of ",
      plan.workspaceBytes, " bytes, and ", toString(guard->size.get(), module),
      " is over the ", guard->limit, " that this device's kernels take");
}

Status Binder::bindBufferSizes() {
  plan.dimensions.assign(dimensions.begin(), dimensions.end());
  for (const auto &input : module.inputs) {
    ATLAS_ASSIGN(int64_t bytes, evaluateBytes(*input, dimensions));
    plan.inputBytes.push_back(bytes);
  }
  for (const auto &output : module.outputs) {
    ATLAS_ASSIGN(int64_t bytes, evaluateKnownBytes(*output, dimensions));
    plan.outputBytes.push_back(bytes);
  }
  ATLAS_ASSIGN(plan.persistentBytes, count(variant.persistent_bytes));
  return {};
}

Status Binder::bindStateSizes() {
  plan.nextDimensions.assign(dimensions.begin(), dimensions.end());
  for (size_t i = 0; i < dimensions.size(); ++i)
    if (const auto &next = module.dimensions[i]->next) {
      ATLAS_ASSIGN(plan.nextDimensions[i], count(next));
    }
  for (const auto &state : variant.states) {
    ATLAS_ASSIGN(plan.stateBytes.emplace_back(),
                 evaluateBytes(*state->tensor, dimensions));
    ATLAS_ASSIGN(plan.nextStateBytes.emplace_back(),
                 evaluateBytes(*state->tensor, plan.nextDimensions));
  }
  return {};
}

Status Binder::bindSteps(const fb::RegionT &region) {
  // For each of the artifact's steps, the bound steps whose end marks its end:
  // itself, or if it is dropped, those that it would have waited for.
  std::vector<std::vector<uint32_t>> completers;
  for (const auto &step : region.steps) {
    std::vector<uint32_t> after;
    for (uint32_t earlier : step->after)
      after.insert(after.end(), completers[earlier].begin(),
                   completers[earlier].end());
    std::ranges::sort(after);
    after.erase(std::ranges::unique(after).begin(), after.end());

    auto index = static_cast<uint32_t>(plan.steps.size());
    if (const fb::LaunchT *launch = step->action.AsLaunch())
      ATLAS_TRY(addLaunch(*launch).within(
          "kernel '", variant.kernels[launch->kernel]->name, "'"));
    else
      ATLAS_TRY(addCopy(*step->action.AsCopy()).within("copy"));
    if (plan.steps.size() > index)
      plan.steps.back().after = std::exchange(after, {index});
    completers.push_back(std::move(after));
  }
  return {};
}

} // namespace

Address Addresses::resolve(const BoundBuffer &buffer,
                           std::span<const Address> constants) const {
  switch (buffer.kind) {
  case fb::BufferKind::Input:
    return inputs[buffer.index] + buffer.offset;
  case fb::BufferKind::Output:
    return outputs[buffer.index] + buffer.offset;
  case fb::BufferKind::Constant:
    return constants[buffer.index] + buffer.offset;
  case fb::BufferKind::Workspace:
    return workspace + buffer.offset;
  case fb::BufferKind::Persistent:
    return persistent + buffer.offset;
  case fb::BufferKind::CurrentState:
    return states[buffer.index] + buffer.offset;
  case fb::BufferKind::NextState:
    return nextStates[buffer.index] + buffer.offset;
  case fb::BufferKind::ErrorWord:
    return errorWord;
  case fb::BufferKind::Intermediate:
    return intermediates[buffer.index] + buffer.offset;
  case fb::BufferKind::Parameter:
    return parameters[buffer.index] + buffer.offset;
  case fb::BufferKind::Prepared:
    return prepared[buffer.index] + buffer.offset;
  }
  return 0;
}

Result<BoundPlan> BoundPlan::bind(const fb::ModuleT &module,
                                  const fb::VariantT &variant,
                                  Dimensions dimensions,
                                  const fb::SegmentT *segment) {
  return Binder(module, variant, dimensions).run(segment);
}

BoundPlan BoundPlan::repeat(const BoundStep &step, size_t count) {
  BoundPlan plan;
  plan.steps.resize(count, {step.action});
  for (uint32_t i = 1; i < count; ++i)
    plan.steps[i].after = {i - 1};
  plan.buffers = findBuffers({&step, 1});
  return plan;
}

static bool checksData(const BoundStep &step) {
  auto isErrorWord = [](const BoundArg &arg) {
    const auto *buffer = std::get_if<BoundBuffer>(&arg);
    return buffer && buffer->kind == fb::BufferKind::ErrorWord;
  };
  return step.asLaunch() &&
         std::ranges::any_of(step.asLaunch()->args, isErrorWord);
}

std::span<const BoundPlan> BoundPlan::splitAfterChecks() const {
  if (parts)
    return *parts;
  std::vector<bool> isLate(steps.size(), true);
  for (size_t i = steps.size(); i-- > 0;)
    if (!isLate[i] || checksData(steps[i])) {
      isLate[i] = false;
      for (uint32_t earlier : steps[i].after)
        isLate[earlier] = false;
    }

  std::vector<BoundPlan> both(2);
  std::vector<uint32_t> positions;
  for (size_t i = 0; i < steps.size(); ++i) {
    BoundPlan &part = both[isLate[i] ? 1 : 0];
    positions.push_back(part.steps.size());
    part.steps.push_back({steps[i].action, {}, steps[i].work});
    part.work += steps[i].work;
    for (uint32_t earlier : steps[i].after)
      if (isLate[earlier] == isLate[i])
        part.steps.back().after.push_back(positions[earlier]);
  }
  for (BoundPlan &part : both)
    part.buffers = findBuffers(part.steps);
  if (both[0].steps.size() >= both[1].steps.size())
    both.clear();
  return parts.emplace(std::move(both));
}

Work &Work::operator+=(const Work &other) {
  launches += other.launches;
  flops += other.flops;
  tensorCoreFlops += other.tensorCoreFlops;
  bytes += other.bytes;
  return *this;
}

uint64_t BoundPlan::nextId() {
  static std::atomic<uint64_t> counter;
  return ++counter;
}

} // namespace atlas::rt
