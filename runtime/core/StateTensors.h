//===- StateTensors.h - What a context keeps between runs -------*- C++ -*-===//
//
// A tensor that grows has one buffer, which runs append to. Any other has two:
// a run reads one and writes the other, and then they change places. Either
// way a run destroys nothing, and counts only once it is committed. So a run
// that fails, or is only being timed, leaves the state as it was. A run is
// committed when it is enqueued, and can be rolled back until the next is
// placed.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_STATETENSORS_H
#define ATLAS_RUNTIME_CORE_STATETENSORS_H

#include "runtime/core/Allocator.h"
#include "runtime/core/Model.h"
#include "runtime/support/Fork.h"

#include <optional>

namespace atlas::rt {

class StateTensors {
public:
  StateTensors(const Model &model, Executor &executor, Allocator &allocator)
      : model(model), executor(executor), allocator(allocator),
        buffers(model.variant().states.size()), entropy(buffers.size()),
        held(model.module().dimensions.size()), heldBefore(held) {
    reset();
  }

  /// What the next run's dimensions must be, for bindDimensions.
  Dimensions heldDimensions() const { return isFresh ? Dimensions() : held; }

  /// Makes room for a run, and fills in its addresses.
  Status place(const BoundPlan &plan, Addresses &addresses);
  /// Makes the outcome of the run that was placed last the state.
  void commit(const BoundPlan &plan) noexcept;
  /// Undoes the last commit, unless confirm() or reset() has followed it.
  void rollBack() noexcept;
  void confirm() noexcept { canRollBack = false; }
  void reset() noexcept;
  /// Frees the buffers if they hold nothing.
  Status releaseIfFresh();

  Result<std::vector<int64_t>> shape(size_t index) const;
  /// Copies a tensor to the host, in the model's order of axes, and waits.
  Status read(size_t index, std::span<std::byte> to) const;
  /// Replaces every tensor by one on the host, and waits. They go to new
  /// buffers, so a failure leaves the state as it was.
  Status write(std::span<const atlas_tensor> tensors);

private:
  struct Buffers {
    Arena current;
    Arena next;
  };
  /// The first value of a random tensor.
  struct Entropy {
    uint64_t bits = 0;
    ProcessTag origin;
  };

  void swapBuffers() noexcept;
  /// Empty for zeros.
  Result<std::span<const std::byte>> firstValue(size_t index) const;
  Status initialize(size_t index, size_t bytes);
  Status upload(size_t index, const atlas_tensor &tensor, Dimensions dimensions,
                Arena &to);

  const Model &model;
  Executor &executor;
  Allocator &allocator;
  std::vector<Buffers> buffers;
  /// Drawn when it is first needed.
  mutable std::vector<std::optional<Entropy>> entropy;
  /// The dimensions that give the tensors their present shapes.
  std::vector<int64_t> held;
  /// Whether nothing has been committed or written since the last reset.
  bool isFresh = true;

  // As they were before the last commit.
  std::vector<int64_t> heldBefore;
  bool wasFresh = true;
  bool canRollBack = false;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_STATETENSORS_H
