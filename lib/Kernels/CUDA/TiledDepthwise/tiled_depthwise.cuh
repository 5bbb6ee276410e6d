// The depthwise convolution, on tiles of the input in shared memory.
//
// A block takes some channels of one image, and goes through every `parts`-th
// tile of its pixels. It copies the next tile's input, with its halo, while it
// computes this one. A thread keeps the filters of a few channels in registers,
// and computes a patch of pixels, so that an input that it converts serves many
// windows. Op has `output`, fetch and finish as in contraction.cuh, with the
// image for b and the pixel for m, and:
//
//   Element, channels
//   y, x                       a SpatialAxis for each of the two
//   tileChannels, threads      those of a block
//   parts                      the blocks that share out an image's tiles
//   address(image, y, x, n)    16 bytes of the input
//   weight(tapY, tapX, n)      a vector of the filter
//
// If the kernel also sums each channel over the pixels, finish returns its
// results, and Op has:
//
//   term(image, m, n, result)  what a pixel adds
//   storeSum(image, n, sum)    stores what is made of the sum
#pragma once

#include "contraction.cuh"
#include "mma.cuh"

namespace atlas {

struct SpatialAxis {
  /// The pixels of the input and of the result.
  int input, extent;
  int taps, stride, dilation, padding;
  /// The result's pixels in a block's tile, and in a thread's patch.
  int tile, patch;

  /// The input's pixels under that many windows.
  __host__ __device__ constexpr int span(int windows) const {
    return (windows - 1) * stride + (taps - 1) * dilation + 1;
  }
  __host__ __device__ constexpr int tiles() const {
    return ceilDiv(extent, tile);
  }
  __host__ __device__ constexpr int patches() const {
    return ceilDiv(tile, patch);
  }
};

/// Where a thread's patch lies along one axis. One that would overhang the
/// image shifts back, and computes some of its neighbour's pixels again.
template <SpatialAxis Along>
struct PatchPlace {
  int wanted, first, inTile;

  static ATLAS_DEVICE int originOf(int tile) {
    return smaller(tile * Along.tile, Along.extent - Along.patch);
  }

  ATLAS_DEVICE PatchPlace(int tile, int patch)
      : wanted(tile * Along.tile + patch * Along.patch),
        first(smaller(wanted, Along.extent - Along.patch)),
        inTile(first - originOf(tile)) {}

  ATLAS_DEVICE bool exists() const { return wanted < Along.extent; }

  /// Whether no other patch counts this one's i-th pixel as its own.
  ATLAS_DEVICE bool owns(int i) const {
    return i >= Along.patch - 1 - (Along.extent - 1) % Along.patch ||
           first == wanted;
  }
};

template <typename Op>
class DepthwiseBlock {
  using Element = typename Op::Element;
  static constexpr SpatialAxis y = Op::y, x = Op::x;
  static constexpr int lanes = Op::output.width;
  static constexpr int vectors = Op::tileChannels / lanes;
  static constexpr int patches = y.patches() * x.patches();
  static constexpr int tiles = y.tiles() * x.tiles();
  /// The elements in a row of the input's tile, and in all of it.
  static constexpr int pitch = x.span(x.tile) * Op::tileChannels;
  static constexpr int bufferSize = y.span(y.tile) * pitch;
  static constexpr bool pools = requires { &Op::storeSum; };
  using Floats = Vec<float, lanes>;

  const Op &op;
  static constexpr u32 slices = Op::channels / Op::tileChannels;
  u32 block = blockIndexFromEnd<u32>();
  int firstChannel = block % slices * Op::tileChannels;
  int part = block / slices % Op::parts;
  int image = block / slices / Op::parts;
  u32 patch = threadIdx.x / vectors;
  int inSlice = threadIdx.x % vectors * lanes, n = firstChannel + inSlice;
  Floats weights[y.taps][x.taps];
  Floats sum = {};

  /// A thread keeps to one column of 16 bytes, and goes down the rows.
  ATLAS_DEVICE void startCopy(u32 tile, Element *buffer) const {
    constexpr int width = 16 / sizeof(Element), columns = pitch / width;
    constexpr u32 perPixel = Op::tileChannels / width;
    constexpr u32 across = smaller(columns, Op::threads);
    constexpr int down = Op::threads / across, rows = y.span(y.tile);
    int top = PatchPlace<y>::originOf(tile / x.tiles()) * y.stride - y.padding;
    int left = PatchPlace<x>::originOf(tile % x.tiles()) * x.stride - x.padding;
    int firstRow = threadIdx.x / across;
    if (firstRow >= down)
      return;
#pragma unroll 1
    for (u32 column = threadIdx.x % across; column < columns;
         column += across) {
      int atX = left + int(column / perPixel);
      int channel = firstChannel + column % perPixel * width;
#pragma unroll
      for (int i = 0; i < rows; i += down) {
        int row = firstRow + i, atY = top + row;
        if (i + down > rows && row >= rows)
          break;
        Element *to = buffer + row * pitch + column * width;
        if (u32(atY) < y.input && u32(atX) < x.input)
          copyAsync<16>(sharedAddress(to),
                        op.address(image, atY, atX, channel));
        else
          store(to, Vec<Element, width>{});
      }
    }
  }

  ATLAS_DEVICE void addRow(Floats (&totals)[x.patch], const Element *row,
                           int tapY) const {
#pragma unroll
    for (int tapX = 0; tapX < x.taps; ++tapX)
#pragma unroll
      for (int j = 0; j < x.patch; ++j) {
        int column = j * x.stride + tapX * x.dilation;
        Floats pixel =
            convert<float>(load<lanes>(row + column * Op::tileChannels));
        totals[j] = tapY + tapX == 0
                        ? mulRN(weights[0][0], pixel)
                        : exact::fma(weights[tapY][tapX], pixel, totals[j]);
      }
  }

  /// Goes down the input's rows, and finishes each row of results as soon as it
  /// has all its taps. The compiler loads and converts each element once.
  ATLAS_DEVICE void computePatch(u32 tile, const Element *buffer) {
    PatchPlace<y> down(tile / x.tiles(), patch / x.patches());
    PatchPlace<x> across(tile % x.tiles(), patch % x.patches());
    if (patch >= patches || !down.exists() || !across.exists())
      return;
    const Element *corner = buffer + down.inTile * y.stride * pitch +
                            across.inTile * x.stride * Op::tileChannels +
                            inSlice;
    int first = down.first * x.extent + across.first;
    typename Op::Fetched fetched[y.patch][x.patch];
#pragma unroll
    for (int i = 0; i < y.patch; ++i)
#pragma unroll
      for (int j = 0; j < x.patch; ++j)
        fetched[i][j] = op.fetch(image, first + i * x.extent + j, n);

    Floats totals[y.patch][x.patch];
#pragma unroll
    for (int row = 0; row < y.span(y.patch); ++row) {
#pragma unroll
      for (int i = 0; i < y.patch; ++i)
        if (int below = row - i * y.stride;
            below >= 0 && below < y.span(1) && below % y.dilation == 0)
          addRow(totals[i], corner + row * pitch, below / y.dilation);
      int lastTop = row + 1 - y.span(1), i = lastTop / y.stride;
      if (lastTop >= 0 && lastTop % y.stride == 0)
#pragma unroll
        for (int j = 0; j < x.patch; ++j)
          finish(first + i * x.extent + j, totals[i][j], fetched[i][j],
                 down.owns(i) && across.owns(j));
    }
  }

  ATLAS_DEVICE void finish(int m, Floats totals,
                           const typename Op::Fetched &fetched, bool isOwn) {
    if constexpr (pools) {
      auto result = op.finish(image, m, n, fromVec(totals), fetched);
      Floats term = toVec(op.term(image, m, n, result));
      sum = isOwn ? sum + term : sum;
    } else {
      op.finish(image, m, n, fromVec(totals), fetched);
    }
  }

  template <int Count>
  static ATLAS_DEVICE Floats addInOrder(const float *first, int distance) {
    Floats total = load<lanes>(first);
#pragma unroll 16
    for (int i = 1; i < Count; ++i)
      total = total + load<lanes>(first + i * distance);
    return total;
  }

public:
  ATLAS_DEVICE explicit DepthwiseBlock(const Op &op) : op(op) {}

  ATLAS_DEVICE void convolve() {
    auto *buffers = reinterpret_cast<Element *>(sharedMemory());
    waitForProducers();
    releaseConsumers();
    startCopy(part, buffers);
    commitCopies();
#pragma unroll
    for (int tapY = 0; tapY < y.taps; ++tapY)
#pragma unroll
      for (int tapX = 0; tapX < x.taps; ++tapX)
        weights[tapY][tapX] = convert<float>(toVec(op.weight(tapY, tapX, n)));

#pragma unroll 1
    for (int tile = part, turn = 0;; tile += Op::parts, turn ^= 1) {
      waitForCopies<0>();
      __syncthreads();
      bool isLast = Op::parts == tiles || tile + Op::parts >= tiles;
      if (!isLast) {
        startCopy(tile + Op::parts, buffers + (turn ^ 1) * bufferSize);
        commitCopies();
      }
      computePatch(tile, buffers + turn * bufferSize);
      if (isLast)
        break;
    }
  }

  /// Adds the threads' sums, and then the parts'. A counter for each vector
  /// finds the last part to arrive, which adds them all in their order.
  ATLAS_DEVICE void pool(u8 *scratch = nullptr, u32 *counters = nullptr) const {
    auto *sums = reinterpret_cast<float *>(sharedMemory());
    __syncthreads();
    store(sums + threadIdx.x * lanes, sum);
    __syncthreads();
    if (patch > 0)
      return;
    Floats total = addInOrder<patches>(sums + inSlice, Op::tileChannels);
    if constexpr (Op::parts > 1) {
      float *ofParts = reinterpret_cast<float *>(scratch) +
                       i64(image) * Op::parts * Op::channels + n;
      store(ofParts + part * Op::channels, total);
      __threadfence();
      if (atomicInc(counters + (image * Op::channels + n) / lanes,
                    Op::parts - 1) != Op::parts - 1)
        return;
      __threadfence();
      total = addInOrder<Op::parts>(ofParts, Op::channels);
    }
    op.storeSum(image, n, fromVec(total));
  }
};

} // namespace atlas
