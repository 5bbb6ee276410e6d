//===- Preparation.h - The work on parameters alone -----------------------===//
//
// What constant folding does at compile time to constants, `prepare` does to
// parameters: on loading, and after each swap. A pass hands such work over, and
// gets a prepared parameter in its place. So all later passes see what they
// would have seen of a constant, but for its elements:
//
//   @main     %w = parameter "w"            @main     %p = parameter "w#1"
//             %t = transpose %w                       %y = matmul %x, %p
//             %p = materialize %t    =>     @prepare  %w = parameter "w"
//             %y = matmul %x, %p                      ...
//                                                     return %p as "w#1"
//
// A model is compiled as many functions, for its targets, segments and size
// classes. They all hand their work to this one interface, which the driver
// attaches to the dialect, and equal work gets one name.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_PREPARATION_H
#define ATLAS_LIB_ANALYSIS_PREPARATION_H

#include "lib/Dialect/Constants.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectInterface.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/ADT/DenseSet.h"

namespace atlas {

namespace rt {
class Mapping;
} // namespace rt

constexpr llvm::StringLiteral prepareName = "prepare";

class Preparation : public mlir::DialectInterface::Base<Preparation> {
public:
  explicit Preparation(mlir::Dialect *dialect) : Base(dialect) {}
  static Preparation &of(mlir::MLIRContext *context);

  /// Notes the parameters of a model. Fails if two of one name differ.
  mlir::LogicalResult declare(mlir::func::FuncOp function);
  /// Takes over a function that functionFor() has made.
  mlir::LogicalResult adopt(mlir::func::FuncOp prepare);

  /// The caller's parameters, which leave out the prepared ones.
  llvm::ArrayRef<ParameterOp> parameters() const { return declared; }
  /// None for a prepared one.
  std::optional<size_t> positionOf(ParameterOp parameter) const;

  // The values that the next five take are computed from parameters and
  // constants alone, and have static shapes.

  /// Gives the uses of each value a prepared parameter. Its ops stay, unused.
  void hoist(llvm::ArrayRef<mlir::Value> values);
  /// A prepared parameter for `value`, where `builder` inserts.
  mlir::Value hoist(mlir::OpBuilder &builder, mlir::Value value);
  /// Has `prepare` refuse weights unless a condition holds everywhere. The
  /// error is located as the condition is, and ends with `complaint`. If a
  /// `precision` is given, only code of that precision needs it.
  void require(mlir::Value condition, const llvm::Twine &complaint,
               llvm::StringRef precision = {});
  /// A function that computes them from the caller's parameters.
  mlir::OwningOpRef<mlir::func::FuncOp>
  functionOf(llvm::ArrayRef<mlir::Value> values);
  /// The caller's parameters that `value` is computed from.
  llvm::SmallVector<ParameterOp> sourcesOf(mlir::Value value);

  /// The `prepare` of some functions: it returns the prepared parameters that
  /// they read, by name. Null if it would have nothing to do.
  mlir::OwningOpRef<mlir::func::FuncOp>
  functionFor(llvm::ArrayRef<mlir::func::FuncOp> readers,
              llvm::StringRef precision) const;

  /// Set if the parameters' first values are in a file. Returns one's bytes, or
  /// else reports an error and returns null.
  std::function<std::shared_ptr<const rt::Mapping>(ParameterOp)> readValue;

private:
  struct Check {
    mlir::Value condition;
    mlir::Location location;
    std::string cause, precision;
  };

  struct SameWork : llvm::DenseMapInfo<mlir::Operation *> {
    static unsigned getHashValue(mlir::Operation *op);
    static bool isEqual(mlir::Operation *a, mlir::Operation *b);
  };

  /// Copies the ops behind `values` into `work`, unless they are there.
  llvm::SmallVector<mlir::Value> copyIn(llvm::ArrayRef<mlir::Value> values);
  mlir::Operation *intern(mlir::Operation *copy);
  mlir::StringAttr nameFor(mlir::Value result);
  mlir::OwningOpRef<mlir::func::FuncOp>
  copyOut(llvm::ArrayRef<mlir::Value> results,
          llvm::ArrayRef<Check> conditions) const;

  mlir::Block work;
  llvm::DenseSet<mlir::Operation *, SameWork> distinct;
  std::vector<ParameterOp> declared;
  llvm::DenseMap<mlir::StringAttr, size_t> positions;
  /// The prepared parameters, both ways.
  llvm::DenseMap<mlir::StringAttr, mlir::Value> prepared;
  llvm::DenseMap<mlir::Value, mlir::StringAttr> names;
  std::vector<Check> checks;
};

/// Read access to a parameter's first value.
ConstantData dataOf(mlir::ElementsAttr value);

/// Makes each parameter of `function` a further argument, of the same name.
void makeParametersArguments(mlir::func::FuncOp function);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_PREPARATION_H
