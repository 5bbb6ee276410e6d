//===- RandomSource.h - Random numbers, as arithmetic on counters ---------===//
//
// A number is a hash of the seed, the runs so far, the node, the iterations of
// the loops around it, and the element's position. So it is made of elementwise
// ops that fuse like any others, and has the same bits on every device. The
// count of runs is the function's only addition: a tensor of state.
//
// With no seed, from the user or from the node, the runs are counted from a
// start that the runtime draws. So a compile stays reproducible.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_RANDOMSOURCE_H
#define ATLAS_LIB_IMPORT_RANDOMSOURCE_H

#include "lib/Import/Node.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas::importer {

class RandomSource {
public:
  RandomSource(mlir::func::FuncOp function, std::optional<uint64_t> seed)
      : function(function), seed(seed) {}

  /// A u64 for each element of `shape`, new for each call. Nodes that have the
  /// same `seed` attribute get the same ones.
  Tensor draw(const Node &node, Sizes shape);

  /// Once the function has its results, adds those that count the run.
  void finish(Graph &graph);

private:
  void addCounter(Graph &graph, mlir::BlockArgument counter, std::string name);

  mlir::func::FuncOp function;
  std::optional<uint64_t> seed;
  uint64_t draws = 0;
  /// The runs, counted from 0 and from a random start. Each is null until a
  /// node needs it.
  mlir::BlockArgument runs, key;
};

/// Other random bits, that follow from these.
Tensor scramble(const Tensor &bits);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_RANDOMSOURCE_H
