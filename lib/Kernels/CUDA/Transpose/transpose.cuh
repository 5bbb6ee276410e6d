// An elementwise kernel whose input is contiguous along the rows of its domain,
// and whose results are contiguous along the columns. A block transposes a
// square tile in shared memory, so that both its loads and its stores coalesce.
//
//   Index rows(), columns()
//   Vec<T, ReadLanes> read(outer, row, column)          lanes along the rows
//   void write(outer, row, column, Vec<T, WriteLanes>)  lanes along the columns
#pragma once

#include "math.cuh"

namespace atlas {

template <typename T, int Side, int Threads, int ReadLanes, int WriteLanes,
          typename Op>
ATLAS_DEVICE void transposeTile(const Op &op) {
  using Index = typename Op::Index;
  // One word of padding avoids bank conflicts.
  __shared__ T tile[Side][Side + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];

  Index across = ceilDiv<Index>(op.columns(), Side);
  Index down = ceilDiv<Index>(op.rows(), Side);
  Index block = blockIdx.x;
  Index left = block % across * Side, top = block / across % down * Side;
  Index outer = block / across / down;
  auto exists = [&](int row, int column) {
    return top + row < op.rows() && left + column < op.columns();
  };

  releaseConsumers();
  waitForProducers();
#pragma unroll
  for (int first = 0; first < Side * Side; first += Threads * ReadLanes) {
    int position = first + threadIdx.x * ReadLanes;
    int row = position % Side, column = position / Side;
    if (!exists(row, column))
      continue;
    auto lanes = toVec(op.read(outer, top + row, left + column));
#pragma unroll
    for (int i = 0; i < ReadLanes; ++i)
      tile[column][row + i] = lanes[i];
  }
  __syncthreads();
#pragma unroll
  for (int first = 0; first < Side * Side; first += Threads * WriteLanes) {
    int position = first + threadIdx.x * WriteLanes;
    int row = position / Side, column = position % Side;
    if (!exists(row, column))
      continue;
    Vec<T, WriteLanes> lanes;
#pragma unroll
    for (int i = 0; i < WriteLanes; ++i)
      lanes[i] = tile[column + i][row];
    op.write(outer, top + row, left + column, fromVec(lanes));
  }
}

} // namespace atlas
