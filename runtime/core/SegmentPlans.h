//===- SegmentPlans.h - The bound segments of a plan ------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_SEGMENTPLANS_H
#define ATLAS_RUNTIME_CORE_SEGMENTPLANS_H

#include "runtime/core/BoundPlan.h"
#include "runtime/support/LruCache.h"

#include <unordered_map>

namespace atlas::rt {

/// Binds the segments of a plan with control flow, and keeps the last few plans
/// of each.
class SegmentPlans {
public:
  enum class Branches : bool { Skipped, Included };

  SegmentPlans(const fb::ModuleT &module, const fb::VariantT &variant)
      : module(module), variant(variant) {}

  Result<const BoundPlan *> bind(const fb::SegmentT &segment,
                                 Dimensions dimensions);

  /// The aligned bytes of each intermediate buffer, and last of the segments'
  /// workspace, as far as `dimensions` decide them. A size that comes from
  /// data, or cannot be evaluated, is left to the run that reaches it.
  std::vector<int64_t> forecast(Dimensions dimensions, Branches branches);

private:
  void forecast(const fb::RegionT &region, Dimensions dimensions,
                Branches branches, std::span<int64_t> bytes);

  const fb::ModuleT &module;
  const fb::VariantT &variant;
  /// By the values of the segment's own dimensions.
  std::unordered_map<const fb::SegmentT *,
                     LruCache<std::vector<int64_t>, BoundPlan>>
      plans;
  /// A member, so that it keeps its storage.
  std::vector<int64_t> key;
};

/// The bytes of a workspace that holds all of `forecast`. It saturates.
size_t totalBytes(std::span<const int64_t> forecast);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_SEGMENTPLANS_H
