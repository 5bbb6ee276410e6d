//===- TensorProto.h - ONNX's tensor files ----------------------*- C++ -*-===//
//
// One flat message needs only the wire format, which spares a deployed tool
// protobuf's libraries.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_ARRAYS_TENSORPROTO_H
#define ATLAS_RUNTIME_ARRAYS_TENSORPROTO_H

#include "runtime/arrays/Array.h"

namespace atlas::run {

/// Reads raw_data, or the typed field that the element type uses.
Array parseTensorProto(rt::Bytes file);

} // namespace atlas::run

#endif // ATLAS_RUNTIME_ARRAYS_TENSORPROTO_H
