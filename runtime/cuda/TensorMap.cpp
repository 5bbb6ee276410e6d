//===- TensorMap.cpp - TMA descriptors ------------------------------------===//

#include "runtime/cuda/TensorMap.h"

#include "runtime/format/ElementType.h"

#include <algorithm>

namespace atlas::rt {
namespace {

CUtensorMapDataType dataTypeOf(const fb::TensorMapArgT &layout) {
  switch (layout.type) {
  case fb::ElementType::F16:
    return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  case fb::ElementType::BF16:
    return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  case fb::ElementType::F32:
    return layout.round_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  case fb::ElementType::F64:
    return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
  default:
    break;
  }
  switch (traitsOf(layout.type).bytes) {
  case 1:
    return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  case 2:
    return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  case 4:
    return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  default:
    return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUtensorMapSwizzle swizzleOf(uint32_t bytes) {
  switch (bytes) {
  case 32:
    return CU_TENSOR_MAP_SWIZZLE_32B;
  case 64:
    return CU_TENSOR_MAP_SWIZZLE_64B;
  case 128:
    return CU_TENSOR_MAP_SWIZZLE_128B;
  default:
    return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

CUtensorMapL2promotion promotionOf(uint32_t bytes) {
  switch (bytes) {
  case 64:
    return CU_TENSOR_MAP_L2_PROMOTION_L2_64B;
  case 128:
    return CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  case 256:
    return CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
  default:
    return CU_TENSOR_MAP_L2_PROMOTION_NONE;
  }
}

std::string listed(const auto &numbers) {
  std::string text;
  for (auto number : numbers)
    text += concat(text.empty() ? "" : ", ", number);
  return concat("[", text, "]");
}

Status encode(const BoundTensorMap &map, Address base, CUtensorMap &encoded) {
  const fb::TensorMapArgT &layout = *map.layout;
  auto rank = static_cast<cuuint32_t>(layout.extents.size());
  auto *address = reinterpret_cast<void *>(base);
  std::array<cuuint32_t, 5> steps = {1, 1, 1, 1, 1};
  std::ranges::copy(layout.element_strides, steps.begin());
  CUtensorMapSwizzle swizzle = swizzleOf(layout.swizzle_bytes);
  CUtensorMapL2promotion promotion = promotionOf(layout.l2_promotion_bytes);
  if (layout.lower_corner.empty())
    return ATLAS_CUDA(cuTensorMapEncodeTiled, &encoded, dataTypeOf(layout),
                      rank, address, map.extents.data(), map.strides.data(),
                      layout.box.data(), steps.data(),
                      CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return ATLAS_CUDA(cuTensorMapEncodeIm2col, &encoded, dataTypeOf(layout), rank,
                    address, map.extents.data(), map.strides.data(),
                    layout.lower_corner.data(), layout.upper_corner.data(),
                    layout.box[0], layout.box[1], steps.data(),
                    CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

} // namespace

Status encodeTensorMap(const BoundTensorMap &map, Address base,
                       CUtensorMap &encoded) {
  encoded = {};
  auto extents = std::span(map.extents).first(map.layout->extents.size());
  if (std::ranges::count(extents, 0U) != 0)
    return {};
  Status status = encode(map, base, encoded);
  if (status.ok())
    return status;
  return status.within("tensor map with extents ", listed(extents),
                       ", strides ",
                       listed(std::span(map.strides).first(extents.size() - 1)),
                       " and box ", listed(map.layout->box));
}

} // namespace atlas::rt
