//===- BoundPlan.h - A plan for given dimensions ----------------*- C++ -*-===//
//
// A run resolves the artifact's plan in two steps. Binding it to the
// dimensions' values turns every size into a checked number, and drops the
// steps that have nothing to do. What is left is independent of the device and
// of where the buffers are; Addresses supplies that.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_BOUNDPLAN_H
#define ATLAS_RUNTIME_CORE_BOUNDPLAN_H

#include "runtime/core/MemoryPool.h"
#include "runtime/core/Shapes.h"

#include <array>
#include <variant>

namespace atlas::rt {

struct BoundBuffer {
  fb::BufferKind kind;
  uint32_t index;
  int64_t offset;
};

/// Where the buffers of one run start.
struct Addresses {
  std::vector<Address> inputs;
  std::vector<Address> outputs;
  Address workspace = 0;
  Address persistent = 0;
  std::vector<Address> states;
  std::vector<Address> nextStates;
  Address errorWord = 0;
  std::vector<Address> intermediates;
  std::span<const Address> parameters, prepared;

  Address resolve(const BoundBuffer &buffer,
                  std::span<const Address> constants) const;
};

struct BoundTensorMap {
  const fb::TensorMapArgT *layout;
  BoundBuffer base;
  std::array<uint64_t, 5> extents{};
  std::array<uint64_t, 4> strides{};
};

using BoundArg = std::variant<BoundBuffer, int64_t, BoundTensorMap>;

struct BoundLaunch {
  const fb::LaunchT *source;
  std::array<int64_t, 3> grid = {1, 1, 1};
  std::vector<BoundArg> args;
  /// For each thread of a CPU kernel.
  int64_t scratchBytes = 0;
};

struct BoundCopy {
  BoundBuffer source;
  BoundBuffer destination;
  int64_t bytes;
};

/// A lower bound on some steps' arithmetic and memory traffic.
struct Work {
  Work &operator+=(const Work &other);

  uint64_t launches = 0;
  double flops = 0;
  double tensorCoreFlops = 0;
  double bytes = 0;
};

struct BoundStep {
  std::variant<BoundLaunch, BoundCopy> action;
  /// Indices into BoundPlan.steps. No edge is implied by the others.
  std::vector<uint32_t> after;
  Work work;

  const BoundLaunch *asLaunch() const {
    return std::get_if<BoundLaunch>(&action);
  }
};

struct BoundPlan {
  /// Of a plan with control flow, this binds only the steps of `segment`.
  static Result<BoundPlan> bind(const fb::ModuleT &module,
                                const fb::VariantT &variant,
                                Dimensions dimensions,
                                const fb::SegmentT *segment = nullptr);

  /// A plan of one step, `count` times in a chain.
  static BoundPlan repeat(const BoundStep &step, size_t count);

  /// The steps as two plans: those that check the data, with all that they wait
  /// for, and the rest. Empty unless the rest is most of them.
  std::span<const BoundPlan> splitAfterChecks() const;

  /// No two plans share one, so executors may key their caches on it.
  uint64_t id = nextId();
  std::vector<int64_t> dimensions;
  std::vector<BoundStep> steps;
  /// Each buffer that the steps use, less the weights, with the furthest
  /// offset that they are known to reach.
  std::vector<BoundBuffer> buffers;
  /// Of all the steps.
  Work work;
  std::vector<int64_t> inputBytes;
  /// Some may be `unknownBytes`.
  std::vector<int64_t> outputBytes;
  int64_t workspaceBytes = 0;
  int64_t persistentBytes = 0;
  /// The state tensors before and after the run, and the dimensions after it.
  std::vector<int64_t> stateBytes;
  std::vector<int64_t> nextStateBytes;
  std::vector<int64_t> nextDimensions;

private:
  static uint64_t nextId();

  mutable std::optional<std::vector<BoundPlan>> parts;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_BOUNDPLAN_H
