//===- ElementIndices.h - The indices of Gather- and ScatterElements ------===//
//
// These operators take an index for every element, so models expand theirs to
// move whole rows, or to treat each sample alike. Undoing that lets a kernel
// read one index, and then move a slice in vectors.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_OPERATORS_ELEMENTINDICES_H
#define ATLAS_LIB_IMPORT_OPERATORS_ELEMENTINDICES_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// The data's axes from `first` to before `limit` are indexed, as one.
struct ElementIndices {
  /// What the leading axes that are not indexed must be.
  enum class Leading : uint8_t {
    /// Spanned whole. Each place in them has its own offsets.
    Batches,
    /// Also expanded along. The offsets have extent 1 there.
    Repeats,
  };

  /// Checks `indices`, which are along `axis` of `data`.
  static ElementIndices of(const Tensor &data, Tensor indices, int64_t axis,
                           Leading leading);

  int64_t first, limit;
  /// Row-major, within the indexed axes. They have the data's rank, and extent
  /// 1 from `limit` on.
  Tensor offsets;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_OPERATORS_ELEMENTINDICES_H
