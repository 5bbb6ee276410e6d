//===- StateTensors.cpp - What a context keeps between runs ---------------===//

#include "runtime/core/StateTensors.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <numeric>

#include <unistd.h>

namespace atlas::rt {
namespace {

/// The model sees a tensor as [outer, rows, inner], where `rows` is its growing
/// axis and `inner` counts bytes. It is stored as [rows, outer, inner].
struct Layout {
  /// `bytes` must not be 0.
  Layout(const fb::StateTensorT &state, std::span<const int64_t> extents,
         size_t bytes) {
    if (state.growing_axis >= 0) {
      rows = extents[state.growing_axis];
      outer = std::reduce(extents.begin(), extents.begin() + state.growing_axis,
                          int64_t{1}, std::multiplies());
    }
    inner = bytes / rows / outer;
  }

  size_t outer = 1;
  size_t rows = 1;
  size_t inner = 0;
};

/// Copies [major, minor, inner] bytes to [minor, major, inner].
void transpose(std::byte *to, const std::byte *from, size_t major, size_t minor,
               size_t inner) {
  for (size_t i = 0; i < major; ++i)
    for (size_t j = 0; j < minor; ++j)
      std::memcpy(to + (j * major + i) * inner, from + (i * minor + j) * inner,
                  inner);
}

} // namespace

Result<std::span<const std::byte>>
StateTensors::firstValue(size_t index) const {
  const fb::StateTensorT &state = *model.variant().states[index];
  if (!state.random)
    return state.initial < 0 ? std::span<const std::byte>()
                             : model.constant(state.initial);
  std::optional<Entropy> &drawn = entropy[index];
  if (!drawn || drawn->origin.isInherited()) {
    Entropy fresh;
    if (getentropy(&fresh.bits, sizeof fresh.bits) != 0)
      return failure(Code::IoError, "cannot get random bits from the system: ",
                     std::strerror(errno));
    drawn = fresh;
  }
  return std::span<const std::byte>(std::as_bytes(std::span(&drawn->bits, 1)));
}

Status StateTensors::initialize(size_t index, size_t bytes) {
  Arena &arena = buffers[index].current;
  ATLAS_TRY(allocator.reserve(arena, std::max(bytes, bufferAlignment)));
  if (bytes == 0)
    return {};
  ATLAS_ASSIGN(std::span<const std::byte> first, firstValue(index));
  return first.empty() ? executor.zero(arena.address, bytes)
                       : executor.upload(arena.address, first.data(), bytes);
}

Status StateTensors::place(const BoundPlan &plan, Addresses &addresses) {
  addresses.states.resize(buffers.size());
  addresses.nextStates.resize(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    auto &[current, next] = buffers[i];
    size_t bytes = plan.stateBytes[i], nextBytes = plan.nextStateBytes[i];
    bool isInherited = entropy[i] && entropy[i]->origin.isInherited();
    Status status = isFresh || isInherited ? initialize(i, bytes) : Status();
    if (status.ok())
      status =
          model.variant().states[i]->growing_axis >= 0
              ? allocator.extend(current, bytes, nextBytes)
              : allocator.reserve(next, std::max(nextBytes, bufferAlignment));
    ATLAS_TRY(
        status.within("state '", model.variant().states[i]->tensor->name, "'"));
    addresses.states[i] = current.address;
    addresses.nextStates[i] = next.address;
  }
  return {};
}

void StateTensors::swapBuffers() noexcept {
  for (size_t i = 0; i < buffers.size(); ++i)
    if (model.variant().states[i]->growing_axis < 0)
      std::swap(buffers[i].current, buffers[i].next);
}

void StateTensors::commit(const BoundPlan &plan) noexcept {
  swapBuffers();
  std::swap(held, heldBefore);
  std::ranges::copy(plan.nextDimensions, held.begin());
  wasFresh = std::exchange(isFresh, false);
  canRollBack = true;
}

void StateTensors::rollBack() noexcept {
  if (!std::exchange(canRollBack, false))
    return;
  swapBuffers();
  std::swap(held, heldBefore);
  isFresh = wasFresh;
}

void StateTensors::reset() noexcept {
  for (size_t i = 0; i < held.size(); ++i)
    held[i] = model.module().dimensions[i]->min;
  std::ranges::fill(entropy, std::nullopt);
  isFresh = true;
  canRollBack = false;
}

Status StateTensors::releaseIfFresh() {
  if (isFresh)
    for (auto &[current, next] : buffers) {
      ATLAS_TRY(allocator.release(current));
      ATLAS_TRY(allocator.release(next));
    }
  return {};
}

Result<std::vector<int64_t>> StateTensors::shape(size_t index) const {
  if (index >= buffers.size())
    return failure(Code::InvalidArgument, "there is no state tensor ", index,
                   " among ", buffers.size());
  const fb::TensorT &tensor = *model.variant().states[index]->tensor;
  std::vector<int64_t> extents(tensor.shape.size());
  ATLAS_TRY(evaluateShape(tensor, held, extents));
  return extents;
}

Status StateTensors::read(size_t index, std::span<std::byte> to) const {
  ATLAS_ASSIGN(std::vector<int64_t> extents, shape(index));
  const fb::StateTensorT &state = *model.variant().states[index];
  ATLAS_ASSIGN(size_t bytes, evaluateBytes(*state.tensor, held));
  if (to.size() < bytes)
    return failure(Code::InvalidArgument, "state '", state.tensor->name,
                   "' needs ", bytes, " bytes, but its buffer has ", to.size());
  if (bytes == 0)
    return {};
  std::vector<std::byte> stored(bytes);
  if (!isFresh) {
    Status outcome =
        executor.download(stored.data(), buffers[index].current.address, bytes);
    outcome.update(executor.synchronize());
    ATLAS_TRY(outcome);
  } else {
    ATLAS_ASSIGN(std::span<const std::byte> first, firstValue(index));
    std::ranges::copy(first, stored.begin());
  }
  Layout layout(state, extents, bytes);
  transpose(to.data(), stored.data(), layout.rows, layout.outer, layout.inner);
  return {};
}

Status StateTensors::upload(size_t index, const atlas_tensor &tensor,
                            Dimensions dimensions, Arena &to) {
  const fb::StateTensorT &state = *model.variant().states[index];
  ATLAS_ASSIGN(size_t bytes, evaluateBytes(*state.tensor, dimensions));
  if (bytes != 0 && (!tensor.data || tensor.memory != ATLAS_HOST_MEMORY))
    return failure(Code::InvalidArgument, "input '", state.tensor->name,
                   "' must have its data in host memory");
  ATLAS_TRY(allocator.reserve(to, std::max(bytes, bufferAlignment)));
  if (bytes == 0)
    return {};
  std::vector<std::byte> stored(bytes);
  Layout layout(state, {tensor.shape, tensor.rank}, bytes);
  transpose(stored.data(), static_cast<const std::byte *>(tensor.data),
            layout.outer, layout.rows, layout.inner);
  Status outcome = executor.upload(to.address, stored.data(), bytes);
  outcome.update(executor.synchronize());
  return outcome;
}

Status StateTensors::write(std::span<const atlas_tensor> tensors) {
  ATLAS_ASSIGN(
      std::vector<int64_t> dimensions,
      bindStateDimensions(model.module(), model.variant(), tensors, held));
  std::vector<Arena> spare(buffers.size());
  Status outcome = catchExceptions([&]() -> Status {
    for (size_t i = 0; i < spare.size(); ++i)
      ATLAS_TRY(upload(i, tensors[i], dimensions, spare[i]));
    return {};
  });
  if (outcome.ok()) {
    for (size_t i = 0; i < spare.size(); ++i)
      std::swap(buffers[i].current, spare[i]);
    held = std::move(dimensions);
    std::ranges::fill(entropy, std::nullopt);
    isFresh = canRollBack = false;
  }
  for (Arena &arena : spare)
    outcome.update(allocator.release(arena));
  return outcome;
}

} // namespace atlas::rt
