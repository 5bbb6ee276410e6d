//===- Needs.h - What a refused node must know of the inputs --------------===//
//
// Some nodes cannot be compiled for every input at once, but can for any one:
//
//   y = ReduceSum(x, axes)      needs the value of the input `axes`
//   y = Conv(x, t[1,4,h,w])     needs the dimensions h and w
//
// Their refusal says so in these terms. lib/Compiler/Remedy.h turns that into
// flags, which a user gives, or a session for the feed at hand.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_NEEDS_H
#define ATLAS_LIB_FRONTEND_NEEDS_H

#include "lib/Support/Expr.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>
#include <set>
#include <string>

namespace atlas {

struct Needs {
  /// Dimensions that must be numbers.
  std::set<std::string> dimensions;
  /// Inputs whose rank must be given.
  std::set<std::string> shapes;
  /// Inputs that must be constants.
  std::set<std::string> values;

  bool empty() const {
    return dimensions.empty() && shapes.empty() && values.empty();
  }
  void add(const Needs &more);
  bool operator==(const Needs &) const = default;
};

/// What would make all of `sizes` numbers.
Needs needsFixed(llvm::ArrayRef<Expr> sizes);
/// What would make the elements of `tensor` known at compile time. Nothing, if
/// they come from an input that is too large to evaluate then.
Needs needsKnown(mlir::Value tensor);
/// `needs`, with each dimension that an op of `function` defines replaced by
/// what would make that op's operands known. Nothing, if there is no such
/// thing.
Needs traceToInputs(const Needs &needs, mlir::func::FuncOp function);

/// Null unless `value` is an input of the model.
mlir::StringAttr inputName(mlir::Value value);

/// Where a run reads a dimension's value.
struct InputAxis {
  std::string input;
  int64_t axis = 0;
  Expr dimension;
};
/// The first such place of each of the inputs' dimensions, by its name.
std::map<std::string, InputAxis> inputAxes(mlir::func::FuncOp function);

} // namespace atlas

#endif // ATLAS_LIB_FRONTEND_NEEDS_H
