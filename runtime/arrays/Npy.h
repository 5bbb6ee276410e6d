//===- Npy.h - NumPy's array files ------------------------------*- C++ -*-===//
//
// NumPy has no bfloat16. The ml_dtypes package saves it as two-byte void
// ("V2"), which is read as bfloat16 here.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_ARRAYS_NPY_H
#define ATLAS_RUNTIME_ARRAYS_NPY_H

#include "runtime/arrays/Array.h"

namespace atlas::run {

bool looksLikeNpy(rt::Bytes file);

/// Reads versions 1 to 3, in either byte order and either order of axes.
Array parseNpy(rt::Bytes file);

/// What precedes the array's bytes in its file.
std::string npyHeader(const Array &array);

} // namespace atlas::run

#endif // ATLAS_RUNTIME_ARRAYS_NPY_H
