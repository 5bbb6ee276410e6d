//===- Context.h - Runs a model ---------------------------------*- C++ -*-===//
//
// A context turns a caller's tensors into what an Executor takes: a plan bound
// to their dimensions, and the addresses of aligned device buffers. It keeps
// recent plans, and its memory only grows, so that a run like an earlier one
// allocates nothing.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_CONTEXT_H
#define ATLAS_RUNTIME_CORE_CONTEXT_H

#include "runtime/core/Model.h"
#include "runtime/support/LruCache.h"

namespace atlas::rt {

/// The caller's side of a run.
struct Request {
  std::span<const atlas_tensor> inputs;
  std::span<const atlas_buffer> outputs;
};

struct StepProfile {
  /// Null for a copy.
  const fb::LaunchT *launch = nullptr;
  double microseconds = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
};

class Context {
public:
  Context(std::shared_ptr<const Model> model,
          std::unique_ptr<Executor> executor);

  Status enqueue(const Request &request);
  Result<atlas_timing> time(const Request &request, size_t runs);
  Result<std::vector<StepProfile>> profile(const Request &request);

  const std::shared_ptr<const Model> &model() const { return owner; }
  Executor &executor() const { return *queue; }

private:
  /// Device memory that grows on demand.
  struct Arena {
    Address address = 0;
    size_t capacity = 0;
  };

  /// The bytes of one of the caller's buffers.
  struct Extent {
    Address begin;
    Address end;
    const fb::TensorT *tensor;
    bool isOutput;
  };

  /// Checks a request, fills in `addresses` and uploads host inputs.
  Result<const BoundPlan *> prepare(const Request &request);
  Status checkBuffers(const Request &request, const BoundPlan &plan);
  Status checkOverlap();
  Result<Address> place(const void *data, atlas_memory memory, size_t bytes,
                        Arena &staging);
  Status downloadOutputs(const Request &request, const BoundPlan &plan);
  bool needsStaging(const void *data, atlas_memory memory) const;

  Status reserve(Arena &arena, size_t bytes);
  Status reserveState(size_t bytes);
  Result<StepProfile> profileStep(const BoundStep &step);

  std::shared_ptr<const Model> owner;
  std::unique_ptr<Executor> queue;
  LruCache<std::vector<int64_t>, BoundPlan, 16> plans;
  Arena workspace;
  Arena state;
  std::vector<Arena> stagedInputs;
  std::vector<Arena> stagedOutputs;

  // Of the current run.
  std::vector<int64_t> dimensions;
  std::vector<Extent> extents;
  Addresses addresses;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_CONTEXT_H
