//===- CustomCode.h - How generated code reaches the user's ---------------===//
//
// On either device, kernels call an adapter that is compiled with the user's
// source. Its name is unique to that source, and its parameters are plain:
//
//   void sort_5f3a1c(const void *in0, void *out0, i64 size0) {
//     return sort((const float *)in0, (float *)out0, size0);
//   }
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_CUSTOMCODE_H
#define ATLAS_LIB_CODEGEN_CUSTOMCODE_H

#include "lib/Codegen/Arithmetic.h"

namespace atlas {

/// A view of an `atlas.custom` or an `atlas.custom_elementwise`.
class CustomCode {
public:
  explicit CustomCode(mlir::Operation *op);

  /// Those in a fusion, each adapter's once.
  static llvm::SmallVector<CustomCode, 0> in(FusionOp fusion);

  /// The adapter's definition, which finds the user's function in `scope`.
  std::string adapter(llvm::StringRef scope) const;

  /// One element of an elementwise op. The operands have the same lanes.
  mlir::Value emitElement(CodeBuilder &b, mlir::ValueRange operands) const;

  mlir::Operation *op;
  llvm::StringRef callee, cuda;
  std::optional<llvm::StringRef> cpu;
  /// The adapter's name.
  std::string symbol;
};

/// The sizes that a kernel takes after its tensors.
llvm::ArrayRef<Expr> sizesOf(CustomOp op);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_CUSTOMCODE_H
