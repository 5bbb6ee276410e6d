//===- DeviceHeaders.cpp - The embedded files of device/ ------------------===//

#include "lib/Codegen/CUDA/CudaKernel.h"

#include <array>

using namespace mlir;

namespace atlas {

static constexpr auto allHeaders = std::to_array<DeviceHeader>({
#include "DeviceHeaders.inc"
});

SmallVector<DeviceHeader> deviceHeadersOf(ArrayRef<CudaKernel> kernels) {
  SmallVector<StringRef> texts;
  for (const CudaKernel &kernel : kernels)
    texts.push_back(kernel.source);
  SmallVector<DeviceHeader> unused(allHeaders.begin(), allHeaders.end()), used;
  while (!texts.empty()) {
    StringRef text = texts.pop_back_val();
    llvm::erase_if(unused, [&](const DeviceHeader &header) {
      if (!text.contains(("#include \"" + header.name + "\"").str()))
        return false;
      used.push_back(header);
      texts.push_back(header.text);
      return true;
    });
  }
  llvm::sort(used, [](auto &a, auto &b) { return a.name < b.name; });
  return used;
}

} // namespace atlas
