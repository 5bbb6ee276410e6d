//===- DeviceTest.cpp - Device files, good and bad ------------------------===//

#include "lib/Device/Device.h"

#include <gtest/gtest.h>
#include <set>

using atlas::Device;

namespace {

constexpr std::string_view goodFile = R"({
  "description": "A card", "driver_name": "X1", "target": "sm_80",
  "architecture": "sm_80", "capability": 80, "features": ["f16_mma"],
  "limits": {"multiprocessors": 10, "block_shared_bytes": 65536,
             "multiprocessor_shared_bytes": 65536, "l2_bytes": 1048576},
  "measured_costs": {"clock_hz": 1e9, "bytes_per_second": 2e11},
  "estimated_costs": {
    "l2_bytes_per_second": 1e12, "link_bytes_per_second": 1e10,
    "tensor_flops_per_second": 1e13, "scalar_flops_per_second": 1e12,
    "memory_latency_seconds": 1e-6, "launch_seconds": 1e-6,
    "cluster_launch_seconds": 1e-6}})";

/// The error for the good file with `from` replaced by `to`.
std::string faultWith(std::string_view from, std::string_view to) {
  std::string text(goodFile);
  text.replace(text.find(from), from.size(), to);
  return llvm::toString(Device::parse("x1", text).takeError());
}

TEST(DeviceTest, ReadsBothKindsOfCost) {
  Device device = llvm::cantFail(Device::parse("x1", goodFile));
  EXPECT_TRUE(device.hasF16Mma);
  EXPECT_FALSE(device.hasTma);
  EXPECT_EQ(device.multiprocessors, 10);
  EXPECT_EQ(device.bytesPerSecond, 2e11);
  EXPECT_EQ(device.l2BytesPerSecond, 1e12);
}

TEST(DeviceTest, RefusesAMalformedFileByNameAndField) {
  struct Case {
    std::string_view from, to, culprit;
  };
  for (auto [from, to, culprit] : std::initializer_list<Case>{
           {"}}", "}", "Expected , or }"},
           {"driver_name", "driver", "unknown field 'driver'"},
           {"f16_mma", "f17_mma", "unknown field 'f17_mma'"},
           {"\"l2_bytes\"", "\"l3_bytes\"", "unknown field 'l3_bytes'"},
           {R"("target": "sm_80",)", "", "target"},
           {": 80", ": \"80\"", "capability"},
           {R"("clock_hz": 1e9,)", "", "the cost 'clock_hz' is missing"},
           {"1e9", "0", "the cost 'clock_hz' must be positive"},
           {"1e9", "1e9, \"launch_seconds\": 1",
            "'launch_seconds' is both measured and estimated"},
           {R"("multiprocessors": 10,)", "",
            "'multiprocessors' must be positive"},
           {R"("block_shared_bytes": 65536,)", "",
            "the limit 'block_shared_bytes' must be positive"}}) {
    std::string fault = faultWith(from, to);
    EXPECT_TRUE(fault.starts_with("devices/x1.json: ")) << culprit << fault;
    EXPECT_NE(fault.find(culprit), std::string::npos) << fault;
  }
}

TEST(DeviceTest, EachNameSelectsOneFile) {
  std::set<std::string> names;
  for (const Device &device : Device::all()) {
    EXPECT_TRUE(names.insert(device.name).second) << device.name;
    for (const std::string &name : device.defaultFor)
      EXPECT_TRUE(names.insert(name).second) << name;
  }
  for (const Device &device : Device::all())
    EXPECT_TRUE(names.contains(device.target))
        << "no file is the default for " << device.target;
}

} // namespace
