//===- TensorMap.cpp - Encodes tensor maps, and walks their boxes ---------===//

#include "TensorMap.h"
#include "Device.h"
#include "Fault.h"

#include <algorithm>
#include <cstring>

using namespace standin;
using atlas::rt::concat;

static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

namespace standin {

TensorMap::Row TensorMap::rowAt(const Coordinates &at) const {
  int64_t first = std::max<int64_t>(at[0], 0);
  int64_t last = std::min<int64_t>(at[0] + box[0], extents[0]);
  if (first >= last)
    return {};
  std::byte *start = base + first * elementBytes;
  for (unsigned axis = 1; axis < rank; ++axis) {
    if (at[axis] < 0 || std::cmp_greater_equal(at[axis], extents[axis]))
      return {};
    start += at[axis] * strides[axis - 1];
  }
  return {{start, static_cast<size_t>(last - first) * elementBytes},
          static_cast<size_t>(first - at[0]) * elementBytes};
}

std::vector<TensorMap::Row> TensorMap::tiledRows(Coordinates corner) const {
  std::vector<Row> rows;
  Coordinates at = corner;
  for (unsigned axis = 0; axis < rank;) {
    rows.push_back(rowAt(at));
    for (axis = 1; axis < rank; ++axis) {
      at[axis] += steps[axis];
      if (at[axis] < corner[axis] + box[axis])
        break;
      at[axis] = corner[axis];
    }
  }
  return rows;
}

std::vector<TensorMap::Row>
TensorMap::im2colRows(Coordinates first, std::span<const uint16_t> tap) const {
  unsigned batchAxis = rank - 1;
  auto end = [&](unsigned axis) {
    return static_cast<int64_t>(extents[axis]) + upperCorner[axis - 1];
  };
  for (unsigned axis = 1; axis < batchAxis; ++axis)
    require(first[axis] >= lowerCorner[axis - 1] && first[axis] < end(axis),
            "coordinate ", axis, " is outside the map's bounding box");

  std::vector<Row> rows;
  for (Coordinates window = first; rows.size() < box[1];) {
    Coordinates pixel = window;
    for (unsigned axis = 1; axis < batchAxis; ++axis)
      pixel[axis] += tap[axis - 1];
    rows.push_back(rowAt(pixel));

    for (unsigned axis = 1; axis < rank; ++axis) {
      window[axis] += steps[axis];
      if (axis == batchAxis || window[axis] < end(axis))
        break;
      window[axis] = lowerCorner[axis - 1];
    }
  }
  return rows;
}

} // namespace standin

//===----------------------------------------------------------------------===//
// Encoding, with the checks that cuda.h documents
//===----------------------------------------------------------------------===//

namespace {

constexpr unsigned maxBoxExtent = 256, maxPixels = 1024, maxStep = 8;

/// The arguments that both kinds of map have.
struct Tensor {
  CUtensorMapDataType type;
  unsigned rank;
  void *address;
  const cuuint64_t *extents, *strides;
  const cuuint32_t *steps;
  CUtensorMapInterleave interleave;
  CUtensorMapSwizzle swizzle;
  CUtensorMapFloatOOBfill fill;
};

template <typename T>
std::string listed(const T *numbers, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i)
    text += concat(i == 0 ? "" : "x", numbers[i]);
  return text;
}

template <typename T>
bool allWithin(const T *numbers, size_t count, int64_t least, int64_t most) {
  return std::all_of(numbers, numbers + count, [&](T number) {
    return std::cmp_greater_equal(number, least) &&
           std::cmp_less_equal(number, most);
  });
}

uint8_t bytesOf(CUtensorMapDataType type) {
  switch (type) {
  case CU_TENSOR_MAP_DATA_TYPE_UINT8:
    return 1;
  case CU_TENSOR_MAP_DATA_TYPE_UINT16:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
  case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
    return 2;
  case CU_TENSOR_MAP_DATA_TYPE_UINT64:
  case CU_TENSOR_MAP_DATA_TYPE_INT64:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
    return 8;
  default:
    return 4;
  }
}

bool isValid(const Device &device, const Tensor &tensor) {
  auto start = reinterpret_cast<CUdeviceptr>(tensor.address);
  auto isAligned = [](cuuint64_t bytes) { return bytes % 16 == 0; };
  return device.holds(start, 1) && isAligned(start) &&
         std::all_of(tensor.strides, tensor.strides + tensor.rank - 1,
                     isAligned) &&
         allWithin(tensor.strides, tensor.rank - 1, 0, (1LL << 40) - 1) &&
         allWithin(tensor.extents, tensor.rank, 1, 1LL << 32) &&
         allWithin(tensor.steps, tensor.rank, 1, maxStep);
}

/// Completes `map`, which has its box. The trace gets `boxText`.
CUresult encode(CUtensorMap *encoded, const Tensor &tensor, TensorMap map,
                const std::string &boxText) {
  return enter(Call::Work, [&](Device &device) {
    if (tensor.type > CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 ||
        tensor.interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
        tensor.swizzle > CU_TENSOR_MAP_SWIZZLE_128B ||
        tensor.fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
      return CUDA_ERROR_NOT_SUPPORTED;
    map.base = static_cast<std::byte *>(tensor.address);
    map.rank = tensor.rank;
    std::copy_n(tensor.extents, tensor.rank, map.extents.begin());
    std::copy_n(tensor.strides, tensor.rank - 1, map.strides.begin());
    std::copy_n(tensor.steps, tensor.rank, map.steps.begin());
    map.elementBytes = bytesOf(tensor.type);
    map.roundsToTf32 = tensor.type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    map.swizzleBytes = tensor.swizzle ? 16 << tensor.swizzle : 0;
    if (!isValid(device, tensor) || map.rowBytes() % 16 != 0 ||
        (map.swizzleBytes != 0 && map.rowBytes() > map.swizzleBytes))
      return CUDA_ERROR_INVALID_VALUE;

    std::memcpy(encoded, &map, sizeof map);
    device.note("map type ", static_cast<int>(tensor.type), " extents ",
                listed(tensor.extents, tensor.rank), " strides ",
                listed(tensor.strides, tensor.rank - 1), " swizzle ",
                static_cast<int>(tensor.swizzle), " ", boxText);
    return CUDA_SUCCESS;
  });
}

} // namespace

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank,
    void *address, const cuuint64_t *extents, const cuuint64_t *strides,
    const cuuint32_t *box, const cuuint32_t *steps,
    CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  if (rank < 1 || rank > TensorMap::maxRank ||
      !allWithin(box, rank, 1, maxBoxExtent))
    return CUDA_ERROR_INVALID_VALUE;
  TensorMap map{};
  std::copy_n(box, rank, map.box.begin());
  return encode(
      encoded,
      {type, rank, address, extents, strides, steps, interleave, swizzle, fill},
      map, "box " + listed(box, rank));
}

CUresult cuTensorMapEncodeIm2col(
    CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank,
    void *address, const cuuint64_t *extents, const cuuint64_t *strides,
    const int *lower, const int *upper, cuuint32_t channels, cuuint32_t pixels,
    const cuuint32_t *steps, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
    CUtensorMapFloatOOBfill fill) {
  if (rank < 3 || rank > TensorMap::maxRank)
    return CUDA_ERROR_INVALID_VALUE;
  // A corner's signed offsets share 16 bits.
  unsigned spatial = rank - 2;
  int limit = 1 << (16 / spatial - 1);
  if (!allWithin(lower, spatial, -limit, limit - 1) ||
      !allWithin(upper, spatial, -limit, limit - 1) ||
      !allWithin(&channels, 1, 1, maxBoxExtent) ||
      !allWithin(&pixels, 1, 1, maxPixels))
    return CUDA_ERROR_INVALID_VALUE;
  TensorMap map{};
  map.isIm2col = true;
  map.box = {static_cast<uint16_t>(channels), static_cast<uint16_t>(pixels)};
  std::copy_n(lower, spatial, map.lowerCorner.begin());
  std::copy_n(upper, spatial, map.upperCorner.begin());
  return encode(
      encoded,
      {type, rank, address, extents, strides, steps, interleave, swizzle, fill},
      map,
      concat("im2col ", channels, "x", pixels, " from ", listed(lower, spatial),
             " to ", listed(upper, spatial)));
}
