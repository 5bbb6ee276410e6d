//===- CustomSource.cpp - The user's device code --------------------------===//
//
// A kernel of the user's becomes a device function, so that the real kernel can
// wait for its producers first. Its adapter is never inlined: that keeps loads
// through `__restrict__` pointers from being moved above the wait.
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "lib/Codegen/CustomCode.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace atlas {

static std::string replaceAll(std::string text, StringRef pattern,
                              StringRef replacement) {
  for (llvm::Regex regex(pattern); regex.match(text);)
    text = regex.sub(replacement, text);
  return text;
}

void declareCustomCode(KernelWriter &writer) {
  for (const CustomCode &code : CustomCode::in(writer.fusion())) {
    std::string source =
        replaceAll(code.cuda.str(), "__global__", "__device__");
    source = replaceAll(source, R"(__launch_bounds__ *\([^)]*\))", "");
    std::string scope = "source_of_" + code.symbol;
    writer.addDeclaration(llvm::formatv(
        "namespace {0} {{\n{1}\n}\n\n{2} {3}", scope, StringRef(source).trim(),
        isa<CustomOp>(code.op) ? "__device__ __noinline__" : "ATLAS_DEVICE",
        code.adapter(scope)));
  }
}

} // namespace atlas
