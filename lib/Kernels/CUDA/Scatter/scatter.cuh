// A scatter of integers by atomic instructions, whose order changes nothing.
// The result starts as the data. Op has:
//
//   updates()   the number of their elements
//   target(i)   the offset in the result of one of them; -1 if it is dropped
//   update(i)
#pragma once

#include "reduce.cuh"

namespace atlas {

template <typename Combiner, typename T, typename Op>
ATLAS_DEVICE void scatterAtomically(const Op &op, T *result) {
  releaseConsumers();
  waitForProducers();
  auto i = globalThread<typename Op::Index>();
  i64 offset = i < op.updates() ? op.target(i) : -1;
  if (offset < 0)
    return;
  if constexpr (isSame<Combiner, Sum>)
    atomicAdd(reinterpret_cast<Unsigned<T> *>(result + offset),
              asUnsigned(op.update(i)));
  else if constexpr (isSame<Combiner, Maximum>)
    atomicMax(result + offset, op.update(i));
  else
    atomicMin(result + offset, op.update(i));
}

} // namespace atlas
