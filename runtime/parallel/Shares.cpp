//===- Shares.cpp - How many rows each device gets ------------------------===//

#include "runtime/parallel/Shares.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace atlas::rt {

/// A device that is too slow for a single row gets one after this many runs, in
/// case it has recovered.
constexpr uint64_t runsBetweenProbes = 64;
/// The weight of a new measurement, and the most that it may change a rate by
/// once the rate has settled: one hiccup shouldn't move many rows.
constexpr double newWeight = 0.35, maxStep = 1.25;
constexpr uint64_t settlingRuns = 5;

std::vector<int64_t> Shares::split(int64_t rows,
                                   std::span<const int64_t> room) const {
  std::vector<int64_t> shares(speeds.size());
  bool fits = std::accumulate(room.begin(), room.end(), int64_t{0}) >= rows;
  auto limit = [&, all = rows](size_t device) {
    return fits || room[device] == 0 ? room[device] : all;
  };
  for (size_t device = 0; device < speeds.size(); ++device)
    if (rows > 1 && limit(device) > 0 &&
        speeds[device].idleRuns >= runsBetweenProbes) {
      shares[device] = 1;
      --rows;
    }

  // Each lot goes to the device that would finish it first.
  while (rows > 0) {
    int64_t lot = rows / (16 * std::ssize(speeds)) + 1;
    auto finish = [&](size_t device) {
      return shares[device] < limit(device)
                 ? static_cast<double>(shares[device] + lot) /
                       speeds[device].rate
                 : HUGE_VAL;
    };
    size_t best = 0;
    for (size_t device = 1; device < speeds.size(); ++device)
      if (finish(device) < finish(best))
        best = device;
    lot = std::min(lot, limit(best) - shares[best]);
    shares[best] += lot;
    rows -= lot;
  }
  return shares;
}

void Shares::learn(std::span<const int64_t> rows,
                   std::span<const double> seconds) {
  auto rateOf = [&](size_t device) {
    return static_cast<double>(rows[device]) / std::max(seconds[device], 1e-9);
  };
  double measured = 0, expected = 0;
  for (size_t device = 0; device < speeds.size(); ++device) {
    measured += rateOf(device);
    expected += rows[device] > 0 ? speeds[device].rate : 0;
  }
  for (size_t device = 0; device < speeds.size(); ++device) {
    Speed &speed = speeds[device];
    bool wasIdle = speed.idleRuns >= runsBetweenProbes;
    speed.idleRuns = rows[device] > 0 ? 0 : speed.idleRuns + 1;
    // A first run also allocates memory and builds graphs.
    if (rows[device] == 0 || speed.measurements++ == 0)
      continue;
    double change = rateOf(device) / measured * expected / speed.rate;
    speed.rate *=
        wasIdle || speed.measurements <= settlingRuns
            ? change
            : std::clamp(std::pow(change, newWeight), 1 / maxStep, maxStep);
  }
}

} // namespace atlas::rt
