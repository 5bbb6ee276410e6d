//===- CustomKernel.cpp - The user's host code ----------------------------===//
//
// The machine's C++ compiler makes an object of each custom op's source, which
// joins the image like any kernel's. So running the artifact needs no compiler.
//
//===----------------------------------------------------------------------===//

#include "KernelEmitter.h"
#include "MachineCode.h"
#include "atlas/Target/Codegen/CustomCode.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using llvm::createStringError;

namespace atlas::cpu {

/// What device code has without including anything.
constexpr llvm::StringLiteral prelude = R"(#include <math.h>
#define __host__
#define __device__
#define __forceinline__ inline
using i8 = signed char; using i16 = short; using i32 = int; using i64 = long long;
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned;
using u64 = unsigned long long;
#ifdef __FLT16_MAX__
using f16 = _Float16;
#endif
#if defined(__BFLT16_MAX__) || __clang_major__ >= 17
using bf16 = __bf16;
#endif
template <typename To, typename From> To convert(From x) { return (To)x; }
)";

void emitCustomKernel(KernelEmitter &e, FusionOp fusion) {
  auto op = cast<CustomOp>(kernelOwner(fusion));
  CodeBuilder &b = e.builder();
  e.forEachTask({1}, [&](ArrayRef<Expr>) {
    Values words;
    for (Value buffer : e.buffersOf(op))
      words.push_back(b.create<memref::ExtractAlignedPointerAsIndexOp>(buffer));
    for (const Expr &size : sizesOf(op))
      words.push_back(e.emit(size));
    for (Value &word : words)
      word = b.create<arith::IndexCastOp>(b.getI64Type(), word);
    b.create<func::CallOp>(CustomCode(op).symbol, TypeRange(), words);
  });
}

static llvm::Expected<std::string> findCompiler() {
  std::string chosen = llvm::sys::Process::GetEnv("CXX").value_or("");
  SmallVector<StringRef> names{"c++", "g++", "clang++"};
  if (!chosen.empty())
    names = {chosen};
  for (StringRef name : names)
    if (auto path = llvm::sys::findProgramByName(name))
      return *path;
  return createStringError("it needs a C++ compiler, and there is no " +
                           llvm::join(names, " or ") + "; CXX can name one");
}

static std::string contentsOf(const Twine &path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  return file ? file.get()->getBuffer().str() : "";
}

static llvm::Expected<std::string> compileSource(const CustomCode &code) {
  llvm::Expected<std::string> compiler = findCompiler();
  if (!compiler)
    return compiler.takeError();
  SmallString<128> folder;
  if (auto error = llvm::sys::fs::createUniqueDirectory("atlas", folder))
    return createStringError("cannot make a temporary folder: " +
                             error.message());
  auto cleanUp = llvm::make_scope_exit(
      [&] { (void)llvm::sys::fs::remove_directories(folder); });
  std::string source = (folder + "/op.cpp").str(), object = source + ".o",
              log = source + ".log";
  if (llvm::Error error = llvm::writeToOutput(source, [&](raw_ostream &os) {
        os << prelude << "#line 1 \"" << code.callee << "\"\n"
           << code.cpu.value_or("") << "\nextern \"C\" " << code.adapter("");
        return llvm::Error::success();
      }))
    return error;

  // The image has no unwinder, no writable data and no table of addresses.
  std::string failure;
  int status = llvm::sys::ExecuteAndWait(
      *compiler,
      {*compiler, "-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden",
       "-fno-exceptions", "-fno-rtti", "-fno-asynchronous-unwind-tables",
       "-fno-stack-protector", "-fno-math-errno", "-c", source, "-o", object},
      std::nullopt, {StringRef(), StringRef(log), StringRef(log)}, 0, 0,
      &failure);
  if (status != 0)
    return createStringError(*compiler + " failed: " + failure + "\n" +
                             StringRef(contentsOf(log)).rtrim());
  return contentsOf(object);
}

LogicalResult linkCustomCode(CpuProgram &program, FusionOp fusion,
                             Symbols &symbols) {
  for (const CustomCode &code : CustomCode::in(fusion)) {
    if (symbols.contains(code.symbol))
      continue;
    if (!code.cpu) {
      InFlightDiagnostic error = emitError(code.op->getLoc())
                                 << "the custom op '" << code.callee
                                 << "' has no CPU version";
      error.attachNote() << "give it one, or compile with --target cuda";
      return error;
    }
    llvm::Expected<std::string> object = compileSource(code);
    llvm::Expected<uint64_t> entry =
        object ? linkInto(program, *object, code.symbol, {})
               : object.takeError();
    if (!entry)
      return emitError(code.op->getLoc())
             << "cannot compile the CPU version of '" << code.callee
             << "': " << llvm::toString(entry.takeError());
    symbols[code.symbol] = *entry;
  }
  return success();
}

} // namespace atlas::cpu
