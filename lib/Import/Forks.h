//===- Forks.h - Importing a body whose values have several cases ---------===//
//
// A node that leaves a branch open (see Cases.h) starts a fork. Each later node
// that reads one of the fork's values joins it, and is imported once for each
// case. Other nodes are imported once, outside it. The fork ends as soon as its
// cases agree on the values that are still to be read.
//
// So forks that follow one another, or lie side by side, cost only their sum.
// Where a node reads from two, the nodes of one are imported again inside the
// other.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_FORKS_H
#define ATLAS_LIB_IMPORT_FORKS_H

#include "lib/Import/Cases.h"

#include <list>

namespace onnx {
class NodeProto;
} // namespace onnx

namespace atlas::importer {

using NodeRef = std::shared_ptr<const onnx::NodeProto>;
/// A body's values by name. One that a caller left out is empty.
using Values = llvm::StringMap<std::optional<Tensor>>;

/// Refuses a name that is taken.
void defineValue(Values &values, llvm::StringRef name,
                 std::optional<Tensor> value);

class Forks {
public:
  using Names = llvm::SmallVector<llvm::StringRef>;
  /// Imports the node at a position, from the `values` as they stand. It gives
  /// a tensor for each of the node's outputs that has a name.
  using Importer = llvm::function_ref<Cases(size_t)>;

  Forks(Values &values, llvm::ArrayRef<NodeRef> nodes,
        llvm::ArrayRef<llvm::StringRef> outputs, Importer importer);

  /// Call this for each position in turn.
  void import(size_t position);

  /// After the last node: what `read` finds in the `values`, in each case.
  Cases finish(llvm::function_ref<Tensors()> read);
  /// Or else, ends each fork by itself. `unify` gives one value for each name.
  void settle(llvm::function_ref<Tensors(const Names &, Cases)> unify);

private:
  struct Fork {
    /// Of the values that the cases hold.
    Names names;
    Cases cases;
    /// The positions of the nodes that have joined it.
    std::vector<size_t> nodes;
  };

  Fork take(llvm::ArrayRef<llvm::StringRef> wanted);
  void advance(Fork &fork, size_t position);
  void assign(const Names &names, const Tensors &tensors);

  Values &values;
  llvm::ArrayRef<NodeRef> nodes;
  llvm::ArrayRef<llvm::StringRef> outputs;
  Importer importer;
  /// What each node reads, itself or in its subgraphs.
  std::vector<Names> reads;
  /// How often each name has yet to be read.
  llvm::DenseMap<llvm::StringRef, int64_t> pendingReads;
  std::list<Fork> open;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_FORKS_H
