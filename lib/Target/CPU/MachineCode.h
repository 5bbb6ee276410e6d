//===- MachineCode.h - From LLVM IR to an image that can be run -----------===//

#ifndef ATLAS_LIB_TARGET_CPU_MACHINECODE_H
#define ATLAS_LIB_TARGET_CPU_MACHINECODE_H

#include "atlas/Target/CPU/Emitter.h"
#include "llvm/Support/Error.h"

namespace llvm {
class Module;
} // namespace llvm

namespace atlas::cpu {

/// Optimises `module`, and compiles it to a position-independent ELF object for
/// the instruction set that LLVM calls `processor`.
llvm::Expected<std::string> compileToObject(llvm::Module &module,
                                            llvm::StringRef processor);

/// Appends `object` to the program's image, and returns the offset there of its
/// function `entry`. The functions that it calls become the program's imports.
llvm::Expected<uint64_t> linkInto(CpuProgram &program, llvm::StringRef object,
                                  llvm::StringRef entry);

} // namespace atlas::cpu

#endif // ATLAS_LIB_TARGET_CPU_MACHINECODE_H
