//===- TuningKey.h - A fusion's name in a tuning file ---------------------===//
//
// The key is a hash of a list of numbers that describes the work: each op's
// code, operands, parameters and result shapes. No name and no printed text
// goes into it, so ops, attributes and dimensions can be renamed, and the
// printer changed, without losing anyone's tuning. Whatever cannot change the
// fastest schedule is left out, such as a constant's value, or how a gather
// treats a bad index.
//
// The numbers are part of the file format. Append to them, and when an op gains
// a parameter, add nothing for its default. test/workloads pins some keys.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_TUNINGKEY_H
#define ATLAS_LIB_KERNELS_TUNINGKEY_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Hexadecimal. It is the same in every process and release.
std::string tuningKey(FusionOp fusion);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_TUNINGKEY_H
