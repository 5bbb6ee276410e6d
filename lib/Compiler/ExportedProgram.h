//===- ExportedProgram.h - Reads the .pt2 files of torch.export -----------===//
//
// Only PyTorch can read such a file, and decompose its operators. So a child
// process runs atlas/torch/_pt2.py, which writes the graph as bytecode.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_EXPORTEDPROGRAM_H
#define ATLAS_LIB_COMPILER_EXPORTEDPROGRAM_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/MemoryBuffer.h"

namespace atlas {

inline bool isExportedProgram(llvm::StringRef path) {
  return path.ends_with_insensitive(".pt2");
}

/// The program as MLIR's bytecode. Null after an error.
std::unique_ptr<llvm::MemoryBuffer>
translateExportedProgram(mlir::MLIRContext &context, llvm::StringRef path);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_EXPORTEDPROGRAM_H
