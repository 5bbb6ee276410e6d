//===- DimensionRange.h - What a user says of a dimension -----------------===//

#ifndef ATLAS_LIB_FRONTEND_DIMENSIONRANGE_H
#define ATLAS_LIB_FRONTEND_DIMENSIONRANGE_H

#include <cstdint>
#include <optional>

namespace atlas {

struct DimensionRange {
  /// `max` is `unbounded` for an open dimension.
  int64_t min, max;
  /// The value to choose schedules for, if it isn't `max`.
  std::optional<int64_t> hint;
};

} // namespace atlas

#endif // ATLAS_LIB_FRONTEND_DIMENSIONRANGE_H
