//===- Compatibility.cpp - Loading beside an older C++ library ------------===//
//
// A process has one libstdc++, and in Python that is often the system's, which
// NumPy or PyTorch loaded first. GCC 13 added one function that the compiler
// calls. With a copy of its own, it loads beside that of GCC 12 too.
//
//===----------------------------------------------------------------------===//

#include <string>

#if _GLIBCXX_RELEASE >= 13
template void std::string::_M_replace_cold(pointer, size_type, const char *,
                                           size_type, size_type);
#endif
