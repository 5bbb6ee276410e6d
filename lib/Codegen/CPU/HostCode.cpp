//===- HostCode.cpp - The user's host code --------------------------------===//
//
// The machine's C++ compiler makes an object of each custom op's source, which
// joins the image like any kernel's. So running the artifact needs no compiler.
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CPU/MachineCode.h"
#include "lib/Codegen/CustomCode.h"
#include "runtime/support/File.h"
#include "llvm/ADT/StringExtras.h"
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

static std::string contentsOf(const rt::Descriptor &file) {
  auto buffer = llvm::MemoryBuffer::getFileAsStream(file.path());
  return buffer ? buffer.get()->getBuffer().str() : "";
}

/// The prerequisites of the Makefile rule that `-MD` writes.
static std::vector<std::string> prerequisitesOf(StringRef rule) {
  std::vector<std::string> paths(1);
  for (rule = rule.split(':').second; !rule.empty(); rule = rule.drop_front()) {
    bool isEscaped = rule.starts_with("\\ ") || rule.starts_with("\\\t") ||
                     rule.starts_with("\\#") || rule.starts_with("$$");
    if (isEscaped || rule.starts_with("\\\n"))
      rule = rule.drop_front();
    if (isEscaped || !llvm::isSpace(rule.front()))
      paths.back() += rule.front();
    else
      paths.emplace_back();
  }
  llvm::erase(paths, "");
  return paths;
}

/// Returns the object file, and adds to `filesRead`. Every file between the two
/// processes is in memory, so an interruption leaves none behind.
static llvm::Expected<std::string>
compileSource(const CustomCode &code, std::vector<std::string> &filesRead) {
  llvm::Expected<std::string> compiler = findCompiler();
  if (!compiler)
    return compiler.takeError();
  std::string text =
      (prelude + "#line 1 \"" + code.callee + "\"\n" + code.cpu.value_or("") +
       "\nextern \"C\" " + code.adapter(""))
          .str();
  auto source = rt::Descriptor::inMemory(rt::asBytes(text));
  auto object = rt::Descriptor::inMemory();
  auto rule = rt::Descriptor::inMemory();
  auto log = rt::Descriptor::inMemory();
  for (const auto *file : {&source, &object, &rule, &log})
    if (!file->ok())
      return createStringError(file->status().message());

  // The image has no unwinder, no writable data and no table of addresses.
  SmallVector<StringRef> words{*compiler};
  llvm::SplitString("-std=c++17 -O2 -fPIC -fvisibility=hidden -fno-exceptions "
                    "-fno-rtti -fno-asynchronous-unwind-tables "
                    "-fno-stack-protector -fno-math-errno "
                    "-pipe -MD -MT object -c -x c++ -",
                    words);
  std::string objectPath = object->path(), rulePath = rule->path(), failure;
  words.append({"-o", objectPath, "-MF", rulePath});
  int status = llvm::sys::ExecuteAndWait(
      *compiler, words, std::nullopt,
      {source->path(), log->path(), log->path()}, 0, 0, &failure);
  if (status != 0)
    return createStringError(*compiler + " failed: " + failure + "\n" +
                             StringRef(contentsOf(*log)).rtrim());
  filesRead.push_back(*compiler);
  llvm::append_range(filesRead, prerequisitesOf(contentsOf(*rule)));
  return contentsOf(*object);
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
    llvm::Expected<std::string> object = compileSource(code, program.filesRead);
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
