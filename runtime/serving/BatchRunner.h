//===- BatchRunner.h - Runs several requests as one -------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SERVING_BATCHRUNNER_H
#define ATLAS_RUNTIME_SERVING_BATCHRUNNER_H

#include "runtime/serving/Recovery.h"

namespace atlas::rt {

/// Whether two requests differ only in their rows.
bool canMerge(const fb::ModuleT &module, const CheckedRequest &a,
              const CheckedRequest &b);

/// A context, and buffers in which it stacks requests' rows. Host rows are
/// stacked in pinned memory, which the device copies with no more staging.
class BatchRunner {
public:
  BatchRunner(const std::shared_ptr<const Model> &model,
              std::unique_ptr<Executor> executor, int64_t maxRows);

  /// These two wait, unless they fail.
  Status runAlone(const CheckedRequest &request);
  Status runMerged(std::span<const CheckedRequest *const> requests);

  /// Copies a request's host outputs out of the last merged run, in which it
  /// started at `firstRow`.
  void deliver(const CheckedRequest &request, int64_t firstRow) const;

  Context &context() { return own; }

private:
  /// One tensor's buffers, in host and in device memory.
  using Stack = std::array<Arena, 2>;

  Result<Address> reserve(Stack &stack, atlas_memory memory, size_t rowBytes,
                          int64_t rows);
  Status copy(Address to, Address from, size_t bytes, atlas_memory memory);

  const fb::ModuleT &module;
  Context own;
  Recovery recovery{own};
  int64_t maxRows;
  std::vector<Stack> inputs;
  std::vector<Stack> outputs;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SERVING_BATCHRUNNER_H
