//===- Shares.h - How many rows each device gets ----------------*- C++ -*-===//
//
// Rows go to the devices in proportion to the rates that they have shown. A
// rate includes a run's fixed costs, so it depends on the share; the shares
// stop moving where the devices finish together, which is the best split.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_PARALLEL_SHARES_H
#define ATLAS_RUNTIME_PARALLEL_SHARES_H

#include <cstdint>
#include <span>
#include <vector>

namespace atlas::rt {

class Shares {
public:
  explicit Shares(size_t devices) : speeds(devices) {}

  /// `room` is the rows that each device has the memory for, and at least one
  /// has some. A device gets more, to run in parts, only if all are full.
  std::vector<int64_t> split(int64_t rows, std::span<const int64_t> room) const;

  /// Takes the time that each device needed for its rows.
  void learn(std::span<const int64_t> rows, std::span<const double> seconds);

private:
  struct Speed {
    /// Relative to the other devices', so that it holds for any shape.
    double rate = 1;
    uint64_t measurements = 0;
    uint64_t idleRuns = 0;
  };

  std::vector<Speed> speeds;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_PARALLEL_SHARES_H
