//===- Evaluator.h - How constant folding runs ops ------------------------===//
//
// Folding needs a back end and the runtime, which sit above the passes. The
// driver attaches this interface to the dialect.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_EVALUATOR_H
#define ATLAS_LIB_TRANSFORMS_EVALUATOR_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectInterface.h"

namespace atlas {

class Evaluator : public mlir::DialectInterface::Base<Evaluator> {
public:
  explicit Evaluator(mlir::Dialect *dialect) : Base(dialect) {}

  /// Runs `function`, whose shapes are static and which it may rewrite. There
  /// is an array of the right size for each argument and each result.
  virtual mlir::LogicalResult
  evaluate(mlir::func::FuncOp function,
           llvm::ArrayRef<llvm::ArrayRef<char>> arguments,
           llvm::ArrayRef<llvm::MutableArrayRef<char>> results) const = 0;
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_EVALUATOR_H
