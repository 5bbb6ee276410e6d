//===- Functions.h - Transcendental functions on the CPU ------------------===//
//
// The common functions of an f32 are polynomials, a vector at a time. They are
// within four units in the last place over the whole range, and treat zeros,
// infinities and NaNs as C does. An element's result never depends on its
// neighbours, nor on whether it fell into a vector. The other functions, and
// all those of an f64, call the C library for each lane.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_CPU_FUNCTIONS_H
#define ATLAS_LIB_CODEGEN_CPU_FUNCTIONS_H

#include "lib/Codegen/Arithmetic.h"

namespace atlas::cpu {

/// Whether `op` is a `math` op that the processor has no instruction for.
bool isTranscendental(mlir::Operation *op);
/// Emits what such an op computes.
mlir::Value emitTranscendental(CodeBuilder &b, mlir::Operation *op,
                               bool hasAvx512);

/// e^x for an f32 that is not positive, with 0 in place of the subnormals.
mlir::Value emitDecay(CodeBuilder &b, mlir::Value x);

/// Calls a function that the loader supplies. A null `result` stands for void.
mlir::Value emitImportCall(CodeBuilder &b, llvm::StringRef name,
                           mlir::Type result, mlir::ValueRange arguments);

} // namespace atlas::cpu

#endif // ATLAS_LIB_CODEGEN_CPU_FUNCTIONS_H
