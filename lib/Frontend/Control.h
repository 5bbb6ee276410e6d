//===- Control.h - Building branches and loops ----------------------------===//
//
// A converter that needs a loop writes its body as a function:
//
//   Tensors last = repeat(graph, n, {x}, [&](const Tensor &i, const Tensors &v)
//   {
//     return Tensors{v[0] * 2 + rows.gather(i, 0)};
//   });
//
// The classes beneath that take one step at a time, for bodies that are graphs
// of the model's.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_CONTROL_H
#define ATLAS_LIB_FRONTEND_CONTROL_H

#include "lib/Dialect/ControlOps.h"
#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// Whether a Boolean scalar holds at the insertion point, if that is known:
/// from its value, or from a branch around that point.
std::optional<bool> decide(const Tensor &condition);

/// Builds the two sides of a branch, in any order, and in as many steps as it
/// takes. A branch that is never finished is erased as unused.
class BranchBuilder {
public:
  explicit BranchBuilder(const Tensor &condition);

  Tensor condition() const { return {*graph, IfOp(draft).getCondition()}; }

  /// Makes ops go to the end of the side where the condition is `side`.
  void enter(bool side);
  /// Makes them go before the branch, or after it.
  void precede();
  void leave();
  /// Moves the branch to the insertion point, so that its sides can use all
  /// that was built since.
  void resume();

  /// Returns what the sides give, which must agree in type and rank.
  Tensors finish(const Tensors &onTrue, const Tensors &onFalse);
  /// Puts one side's ops in the branch's place, whatever the condition.
  void keepOnly(bool side);
  /// Whether `size` has a value only inside the branch.
  bool defines(const Expr &size) const {
    return Graph::isDefinedIn(size, draft);
  }

private:
  mlir::Block &blockOf(bool side);
  bool isOneIfTrue(const Expr &onTrue, const Expr &onFalse);
  std::optional<Tensor> commonValue(const Tensor &onTrue,
                                    const Tensor &onFalse);

  Graph *graph;
  IfOp draft;
};

class LoopBuilder {
public:
  /// A loop goes on while this holds: before the first iteration, and after
  /// each.
  struct Condition {
    Tensor first, next;
  };

  /// Starts the body. The loop runs at most `trips` times.
  LoopBuilder(Graph &graph, std::optional<Expr> trips, Tensors initial);

  /// 0, 1, 2...
  Tensor iteration() const;
  Tensors variables() const;
  /// Whether a size of the body's may differ from one iteration to the next.
  bool varies(const Expr &size) const;

  /// Ends the body, which gives the variables' next values and then any slices
  /// to stack. Returns the last values and the stacks.
  ///
  /// If a variable turns out to change its shape, it returns none instead, and
  /// starts the body again with a dimension for each extent that changes.
  std::optional<Tensors> finish(const Tensors &yielded,
                                const std::optional<Condition> &condition = {});
  /// Makes ops go after the loop, which is left unfinished.
  void abandon();

private:
  void begin();
  bool generalize(llvm::ArrayRef<Tensor> next);
  int64_t usualTrips() const;

  Graph &graph;
  std::optional<Expr> trips;
  Tensors initial;
  llvm::SmallVector<Shape> shapes;
  Shape changing;
  LoopOp draft;
};

/// `body` takes the iteration's number and the variables, whose shapes it must
/// keep, and returns what LoopBuilder::finish takes.
Tensors
repeat(Graph &graph, const Expr &trips, const Tensors &initial,
       llvm::function_ref<Tensors(const Tensor &, const Tensors &)> body);

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_CONTROL_H
