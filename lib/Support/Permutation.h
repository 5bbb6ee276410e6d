//===- Permutation.h - Orders of axes -------------------------------------===//

#ifndef ATLAS_LIB_SUPPORT_PERMUTATION_H
#define ATLAS_LIB_SUPPORT_PERMUTATION_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace atlas {

using Permutation = llvm::SmallVector<int64_t, 4>;

/// `list[permutation[0]], list[permutation[1]]...`
template <typename List>
auto permute(const List &list, llvm::ArrayRef<int64_t> permutation) {
  return llvm::map_to_vector<4>(permutation,
                                [&](int64_t axis) { return list[axis]; });
}

/// The positions of `values`, from that of the least to that of the greatest.
/// For a permutation, that is its inverse.
inline Permutation sortingOrder(llvm::ArrayRef<int64_t> values) {
  auto order = llvm::to_vector<4>(llvm::seq<int64_t>(std::ssize(values)));
  llvm::sort(order,
             [&](int64_t a, int64_t b) { return values[a] < values[b]; });
  return order;
}

} // namespace atlas

#endif // ATLAS_LIB_SUPPORT_PERMUTATION_H
