//===- MachineCode.h - From LLVM IR to an image that can be run -----------===//

#ifndef ATLAS_LIB_CODEGEN_CPU_MACHINECODE_H
#define ATLAS_LIB_CODEGEN_CPU_MACHINECODE_H

#include "lib/Codegen/CPU/CpuProgram.h"
#include "llvm/Support/Error.h"

namespace llvm {
class Module;
} // namespace llvm

namespace atlas::cpu {

/// Optimises `module`, and compiles it to a position-independent ELF object for
/// the device's instruction set.
llvm::Expected<std::string> compileToObject(llvm::Module &module,
                                            const Device &device);

/// The offsets in the image of functions that objects may call.
using Symbols = llvm::StringMap<uint64_t>;

/// Appends `object` to the program's image, and returns the offset there of its
/// function `entry`. The other functions that it calls, unless `linked` has
/// them, become the program's imports.
llvm::Expected<uint64_t> linkInto(CpuProgram &program, llvm::StringRef object,
                                  llvm::StringRef entry, const Symbols &linked);

/// Compiles and links the fusion's custom ops, and adds them to `symbols`.
mlir::LogicalResult linkCustomCode(CpuProgram &program, FusionOp fusion,
                                   Symbols &symbols);

} // namespace atlas::cpu

#endif // ATLAS_LIB_CODEGEN_CPU_MACHINECODE_H
