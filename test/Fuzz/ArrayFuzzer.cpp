//===- ArrayFuzzer.cpp - Feeds the readers of .npy and .pb files ----------===//

#include "runtime/arrays/Npy.h"
#include "runtime/arrays/TensorProto.h"

#include <stdexcept>

using namespace atlas;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's spelling
extern "C" int LLVMFuzzerTestOneInput(const std::byte *data, size_t size) {
  rt::Bytes file(data, size);
  try {
    run::Array array = run::looksLikeNpy(file) ? run::parseNpy(file)
                                               : run::parseTensorProto(file);
    // The summary reads every element.
    (void)array.summary();
    (void)run::npyHeader(array);
  } catch (const std::runtime_error &) {
    return 0;
  }
  return 0;
}
