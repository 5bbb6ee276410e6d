//===- Cases.h - Values whose rank depends on a branch --------------------===//
//
// A tensor has one rank, so a branch whose sides give different ranks cannot be
// finished. It stays open instead, and what follows is built on both sides,
// until they agree again:
//
//   i = Squeeze(found)       if n == 1:                 else:
//   v = Gather(x, i)           i: []     v: [4]           i: [n]    v: [n, 4]
//   y = Reshape(v, [-1])       y: [4]                     y: [n * 4]
//
// Cases is a tree of such open branches, with a list of values at each leaf. A
// side on which a node's operands don't fit is dropped, and the runs that would
// have taken it fail. Often that leaves one case, and no branch at all.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_CASES_H
#define ATLAS_LIB_IMPORT_CASES_H

#include "lib/Frontend/Control.h"

namespace atlas::importer {

/// Its functions leave the insertion point after the tree's root.
class Cases {
public:
  /// The most cases that one node may be imported for.
  static constexpr size_t limit = 16;

  /// One case, which always holds.
  Cases(Tensors values = {});
  Cases(Cases &&) noexcept;
  Cases &operator=(Cases &&) noexcept;
  ~Cases();

  /// What `build` gives where a Boolean scalar is true, and where it is false.
  static Cases branch(const Tensor &condition,
                      llvm::function_ref<Cases(bool)> build);
  /// Replaces each case by what `build` makes of its values.
  Cases then(llvm::function_ref<Cases(const Tensors &)> build) &&;
  /// Finishes each branch whose sides have come to agree.
  Cases merged() &&;
  /// Finishes every branch, or refuses.
  Tensors finish() &&;

  bool isSingle() const { return !split; }
  /// The values of each case.
  llvm::SmallVector<Tensors, 2> leaves() const;
  /// Those of the open branches.
  Tensors conditions() const;

private:
  struct Split;

  static Cases fill(BranchBuilder branch,
                    llvm::function_ref<Cases(bool)> build);
  Cases
  close(llvm::function_ref<bool(const Tensor &, const Tensor &)> agree) &&;

  Tensors values;
  std::unique_ptr<Split> split;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_CASES_H
