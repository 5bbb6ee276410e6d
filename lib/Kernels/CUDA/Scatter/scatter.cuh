// Scatters by atomic instructions on integers, whose order changes nothing. The
// result starts as the data. Op has:
//
//   batches()
//   updates(), places()   the elements of a batch's updates, and of its result
//   target(batch, i)      the place of an update's element; -1 if it is dropped
//   update(batch, i)
//   width()               to replace: the elements of a slice
#pragma once

#include "reduce.cuh"

namespace atlas {

template <typename Combiner, typename T>
ATLAS_DEVICE void combineAtomically(T *address, T value) {
  if constexpr (isSame<Combiner, Sum>)
    atomicAdd(reinterpret_cast<Unsigned<T> *>(address), asUnsigned(value));
  else if constexpr (isSame<Combiner, Maximum>)
    atomicMax(address, value);
  else
    atomicMin(address, value);
}

/// A thread for each element of the updates.
template <typename Combiner, typename T, typename Op>
ATLAS_DEVICE void scatterDirectly(const Op &op, T *result) {
  using Index = typename Op::Index;
  releaseConsumers();
  waitForProducers();
  Index thread = globalThread<Index>();
  if (thread >= op.batches() * op.updates())
    return;
  Index batch = thread / op.updates(), i = thread % op.updates();
  if (i64 place = op.target(batch, i); place >= 0)
    combineAtomically<Combiner>(result + batch * op.places() + place,
                                op.update(batch, i));
}

/// For few places, where the atomics of all blocks would queue at the same few
/// cache lines. A block combines a chunk of a batch's updates in shared memory.
template <typename Combiner, int Threads, int Items, typename T, typename Op>
ATLAS_DEVICE void scatterPrivately(const Op &op, T *result) {
  using Index = typename Op::Index;
  constexpr Index chunk = Threads * Items;
  T *own = reinterpret_cast<T *>(sharedMemory());
  for (int place = threadIdx.x; place < op.places(); place += Threads)
    own[place] = op.identity();
  releaseConsumers();
  __syncthreads();
  waitForProducers();

  Index chunks = ceilDiv(op.updates(), chunk);
  Index batch = blockIndex<Index>() / chunks;
  Index first = blockIndex<Index>() % chunks * chunk + threadIndex<Index>();
  int places[Items];
  T values[Items];
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    Index i = first + item * Threads;
    places[item] = i < op.updates() ? op.target(batch, i) : -1;
    values[item] = i < op.updates() ? op.update(batch, i) : 0;
  }
#pragma unroll
  for (int item = 0; item < Items; ++item)
    if (places[item] >= 0)
      combineAtomically<Combiner>(own + places[item], values[item]);
  __syncthreads();

  for (int place = threadIdx.x; place < op.places(); place += Threads)
    if (own[place] != op.identity())
      combineAtomically<Combiner>(result + batch * op.places() + place,
                                  own[place]);
}

/// A block for each batch. Shared memory gets the number of the last update of
/// each slice that has any, and only those updates are written.
template <int Threads, typename T, typename Op>
ATLAS_DEVICE void replaceInBlock(const Op &op, T *result) {
  using Index = typename Op::Index;
  int *last = reinterpret_cast<int *>(sharedMemory());
  Index batch = blockIndex<Index>(), thread = threadIndex<Index>();
  Index width = op.width(), slices = op.updates() / width;
  releaseConsumers();
  waitForProducers();
  for (Index slice = thread; slice < slices; slice += Threads)
    if (Index place = op.target(batch, slice * width); place >= 0)
      atomicExch(&last[place / width], 0);
  __syncthreads();
  for (Index slice = thread; slice < slices; slice += Threads)
    if (Index place = op.target(batch, slice * width); place >= 0)
      atomicMax(&last[place / width], int(slice));
  __syncthreads();
  for (Index i = thread; i < op.updates(); i += Threads)
    if (Index place = op.target(batch, i);
        place >= 0 && last[place / width] == i / width)
      result[batch * op.places() + place] = op.update(batch, i);
}

} // namespace atlas
