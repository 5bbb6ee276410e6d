//===- KernelName.h - A name for what a fusion computes -------------------===//
//
// A name is a few words in the order of the computation, as in
// `conv3x3_bias_silu` or `rms_norm_matmul`. It is for people who read profiles
// and emitted code: nothing else depends on it.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_KERNELNAME_H
#define ATLAS_LIB_CODEGEN_KERNELNAME_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// A C identifier. The only text of the user's in it is the function name of a
/// custom op, which the verifier holds to be an identifier.
std::string describeFusion(FusionOp fusion);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_KERNELNAME_H
