//===- ElementIndices.cpp - The indices of Gather- and ScatterElements ----===//

#include "lib/Import/Operators/ElementIndices.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

/// Whether `x` is a view that is the same all along `axis`, and isn't empty.
static bool repeatsAlong(const Tensor &x, int64_t axis) {
  Index point = identityIndex(x.shape());
  return x.extent(axis) != 0 &&
         !resolveViews(x.value(), point).offset().dependsOn(point[axis]);
}

ElementIndices ElementIndices::of(const Tensor &data, Tensor indices,
                                  int64_t axis, Leading leading) {
  int64_t rank = data.rank();
  require(indices.rank() == rank, "its data and indices differ in rank");
  for (int64_t other : range(0, rank))
    if (other != axis)
      requireWithin(indices, data, other);

  Shape shape = data.shape(), given = indices.shape();
  auto dropRepeats = [&](int64_t other) {
    if (given[other] != shape[other] || !repeatsAlong(indices, other))
      return false;
    indices = indices.slice(other, 0, 1);
    return true;
  };
  int64_t first = 0, limit = rank;
  while (first < axis &&
         (leading == Leading::Batches ? given[first] == shape[first]
                                      : dropRepeats(first)))
    ++first;
  while (limit - 1 > axis && dropRepeats(limit - 1))
    --limit;

  auto coordinate = [&](int64_t indexed) {
    return indexed == axis
               ? checkedIndices(indices, shape[axis])
               : data.graph().iota(given[indexed]).along(indexed, rank);
  };
  Tensor offsets = coordinate(first);
  for (int64_t indexed : range(first + 1, limit))
    offsets = offsets * shape[indexed] + coordinate(indexed);
  return {first, limit, offsets};
}

} // namespace atlas::importer
