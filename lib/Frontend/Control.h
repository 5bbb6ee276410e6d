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

/// Between these calls, ops go into the first branch, and then the second.
class BranchBuilder {
public:
  explicit BranchBuilder(const Tensor &condition);
  void endFirst(const Tensors &results);
  Tensors finish(const Tensors &results);

private:
  Graph &graph;
  IfOp draft;
  Tensors first;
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

  /// Ends the body, which gives the variables' next values and then any slices
  /// to stack. Returns the last values and the stacks.
  ///
  /// If a variable turns out to change its shape, it returns none instead, and
  /// starts the body again with a dimension for each extent that changes.
  std::optional<Tensors> finish(const Tensors &yielded,
                                const std::optional<Condition> &condition = {});

private:
  void begin();
  bool generalize(llvm::ArrayRef<Tensor> next);
  Expr guessDimension(const Expr &first, const Expr &growth);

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
