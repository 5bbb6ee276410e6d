//===- Printer.h - Element code as CUDA C++ -------------------------------===//
//
// Prints what ElementEmitter builds. Floats and indices use C++'s operators,
// and all else the functions of device/math.cuh. A `func.call` prints its
// callee as it is, and a `func.return` with the attribute `aggregate` a braced
// list.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_CUDA_PRINTER_H
#define ATLAS_LIB_CODEGEN_CUDA_PRINTER_H

#include "mlir/IR/Block.h"

#include <string>

namespace atlas {

/// `float`, `Vec<f16, 8>`, `Index`, `const i64 *`...
std::string cudaType(mlir::Type type);

/// The statements of a function's body, whose arguments have the given names.
std::string printCuda(mlir::Block &body, llvm::ArrayRef<std::string> names,
                      bool wideIndex, unsigned indent);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_CUDA_PRINTER_H
