//===- Measure.h - Timing a model -------------------------------*- C++ -*-===//

#ifndef ATLAS_RUN_MEASURE_H
#define ATLAS_RUN_MEASURE_H

#include "Inputs.h"

#include <functional>

namespace atlas::run {

/// Calls `body`, and unless `path` is empty, writes a trace of it there.
void traced(const std::string &path, const std::function<void()> &body);

struct Measurements {
  /// Measures what the options ask for, with every tensor on the device.
  static Measurements take(const runtime::Model &model,
                           runtime::Context &context, const InputSet &inputs,
                           const Options &options);

  /// The median of 9 rounds of back-to-back runs, about 20 ms a round.
  atlas_timing latency{};
  std::optional<runtime::Profile> profile;
  std::vector<atlas_member_counters> members;
};

} // namespace atlas::run

#endif // ATLAS_RUN_MEASURE_H
