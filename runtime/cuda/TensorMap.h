//===- TensorMap.h - TMA descriptors ----------------------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CUDA_TENSORMAP_H
#define ATLAS_RUNTIME_CUDA_TENSORMAP_H

#include "runtime/core/BoundPlan.h"
#include "runtime/cuda/Driver.h"

namespace atlas::rt {

/// The hardware cannot describe an empty tensor, so its map is all zeros, and
/// the kernel must not copy through it.
Status encodeTensorMap(const BoundTensorMap &map, Address base,
                       CUtensorMap &encoded);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_TENSORMAP_H
