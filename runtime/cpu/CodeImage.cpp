//===- CodeImage.cpp - CPU code, mapped and callable ----------------------===//

#include "runtime/cpu/CodeImage.h"

#include "runtime/support/System.h"

#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <sys/mman.h>
#include <xmmintrin.h>

namespace atlas::rt {
namespace {

/// The jump target for a failed index check. Generated code has nothing to
/// unwind.
struct Escape {
  std::jmp_buf target;
  char message[512];
};
thread_local Escape escape;

[[noreturn]] void indexFailure(const char *message) {
  std::snprintf(escape.message, sizeof escape.message, "%s", message);
  std::longjmp(escape.target, 1);
}

/// A caller may flush subnormals, or round another way. Its own tasks must
/// still get the same bits as the workers'.
class DefaultArithmetic {
public:
  DefaultArithmetic() {
    if (differs())
      _mm_setcsr(_MM_MASK_MASK);
  }
  ~DefaultArithmetic() {
    if (differs())
      _mm_setcsr(callers);
  }

private:
  bool differs() const { return (callers & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK; }

  const unsigned callers = _mm_getcsr();
};

Result<void *> resolveImport(const std::string &name) {
  if (name == "atlas_index_failure")
    return reinterpret_cast<void *>(&indexFailure);
  // A search of libm covers libc, which it depends on. libgcc_s has the
  // conversions that LLVM calls where there is no instruction.
  for (const char *file : {"libm.so.6", "libgcc_s.so.1"})
    if (auto library = SharedLibrary::open(file); library.ok())
      if (void *function = library->find(name.c_str()))
        return function;
  return failure(Code::Unavailable, "the CPU code calls '", name,
                 "', which the system's C library lacks");
}

} // namespace

Result<CodeImage> CodeImage::load(const fb::CpuCodeT &code) {
  CodeImage image;
  if (code.image.empty())
    return image;
  ATLAS_ASSIGN(image.pages, Mapping::anonymous(code.image.size()));
  std::byte *start = image.pages.data();
  std::memcpy(start, code.image.data(), code.image.size());
  for (const auto &import : code.imports) {
    ATLAS_ASSIGN(void *function, resolveImport(import->name));
    std::memcpy(start + import->slot, &function, sizeof function);
  }
  if (mprotect(start, code.image.size(), PROT_READ | PROT_EXEC) != 0)
    return failure(Code::Unavailable,
                   "cannot make the CPU code executable: ", lastSystemError());
  return image;
}

const char *CodeImage::call(const fb::CpuKernelT &kernel, const int64_t *args,
                            int64_t begin, int64_t end, void *scratch) const {
  using Entry = void(const int64_t *, int64_t, int64_t, void *);
  DefaultArithmetic arithmetic;
  if (setjmp(escape.target) != 0)
    return escape.message;
  reinterpret_cast<Entry *>(pages.data() + kernel.entry)(args, begin, end,
                                                         scratch);
  return nullptr;
}

} // namespace atlas::rt
