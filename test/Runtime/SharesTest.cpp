//===- SharesTest.cpp - How a batch's rows are shared out -----------------===//

#include "runtime/parallel/Shares.h"

#include <gtest/gtest.h>
#include <random>

namespace atlas::rt {
namespace {

using Rows = std::vector<int64_t>;

/// Devices that take a fixed time and a time for each row, give or take 5%.
struct Simulation {
  Rows run(int64_t rows, int batches) {
    Rows split, room(rowSeconds.size(), rows);
    std::uniform_real_distribution<double> noise(0.95, 1.05);
    for (int batch = 0; batch < batches; ++batch) {
      split = shares.split(rows, room);
      std::vector<double> seconds;
      seconds.reserve(split.size());
      for (size_t i = 0; i < split.size(); ++i)
        seconds.push_back(
            noise(generator) *
            (fixedSeconds + rowSeconds[i] * static_cast<double>(split[i])));
      shares.learn(split, seconds);
    }
    return split;
  }

  std::vector<double> rowSeconds;
  double fixedSeconds = 5;
  Shares shares{rowSeconds.size()};
  std::mt19937 generator{rowSeconds.size()};
};

void expectNear(const Rows &actual, const Rows &ideal) {
  for (size_t i = 0; i < ideal.size(); ++i)
    EXPECT_NEAR(actual[i], ideal[i], ideal[i] / 10.0) << "device " << i;
}

TEST(Shares, SettleWhereTheDevicesFinishTogether) {
  expectNear(Simulation{{1, 3}}.run(256, 20), {192, 64});
  expectNear(Simulation{{1, 1, 2, 8}}.run(420, 20), {160, 160, 80, 20});
}

TEST(Shares, FollowADeviceThatSlowsDown) {
  Simulation simulation{{1, 1}};
  expectNear(simulation.run(250, 30), {125, 125});
  simulation.rowSeconds[0] = 4;
  expectNear(simulation.run(250, 20), {50, 200});
}

TEST(Shares, LeaveOutAHopelessDeviceUntilItRecovers) {
  Simulation simulation{{1, 1000}};
  EXPECT_EQ(simulation.run(16, 20), (Rows{16, 0}));
  simulation.rowSeconds[1] = 1;
  EXPECT_NEAR(simulation.run(16, 100)[1], 8, 1);
}

TEST(Shares, StayWithinEachDevicesMemory) {
  Shares shares(3);
  EXPECT_EQ(shares.split(90, Rows{10, 90, 0}), (Rows{10, 80, 0}));
  // Where nothing fits at once, those that can run at all do so in parts.
  EXPECT_EQ(shares.split(8, Rows{1, 2, 0}), (Rows{4, 4, 0}));
  for (int64_t rows = 4; rows < 600; ++rows) {
    Rows split = shares.split(rows, Rows{1, 0, rows % 3});
    ASSERT_EQ(split[0] + split[2], rows);
  }
  EXPECT_EQ(shares.split(0, Rows{1, 1, 1}), (Rows{0, 0, 0}));
}

} // namespace
} // namespace atlas::rt
