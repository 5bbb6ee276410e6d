//===- Device.h - What the compiler knows of a card or a CPU --------------===//
//
// A device is a file of devices/, never live hardware, so a model compiles to
// the same bytes on any machine. Kernel families test its features and limits,
// never its name or generation. They count time in cycles and bytes, and its
// costs turn those into seconds.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DEVICE_DEVICE_H
#define ATLAS_LIB_DEVICE_DEVICE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace atlas {

struct Device {
  /// The file's stem, such as `h200`.
  std::string name;
  /// The word in the name that the driver gives the card; empty for no card.
  std::string driverName;
  /// The code that it runs, as an artifact names it: `sm_90`.
  std::string target;
  /// The same as NVRTC spells it; empty for a CPU and for portable source.
  std::string architecture;
  /// The compute capability: 75, 80...; 0 for a CPU and for portable source.
  int capability = 0;
  /// LLVM's name for a CPU's instruction set, such as `x86-64-v3`, and the
  /// extensions to x86-64 that its code uses.
  std::string processor;
  std::vector<std::string> cpuExtensions;
  /// The other names that select this device, such as its target.
  std::vector<std::string> defaultFor;

  /// `mma.sync` with these operand types.
  bool hasF16Mma = false, hasBf16Mma = false, hasTf32Mma = false,
       hasInt8Mma = false;
  /// `cp.async`, `cp.async.bulk.prefetch`, `cp.async.bulk.tensor` and `wgmma`.
  bool hasAsyncCopy = false, hasBulkPrefetch = false, hasTma = false,
       hasWgmma = false;
  /// Programmatic dependent launch.
  bool hasDependentLaunch = false;
  /// A CPU's fused multiply-add, and its dot products of bytes.
  bool hasFma = false, hasVnni = false;

  int64_t multiprocessors = 1;
  /// The shared memory of a block on every card that runs the target's code,
  /// that of one SM, and what the driver reserves of it for each block.
  int64_t blockSharedBytes = 0, multiprocessorSharedBytes = 0,
          reservedSharedBytes = 0;
  int64_t maxClusterSize = 1;
  int64_t l2Bytes = 0;
  /// The width and the number of a CPU's vector registers; 0 for a GPU.
  int64_t vectorBits = 0, vectorRegisters = 0;

  double clockHz = 0;
  /// The bandwidths of memory, of L2, and of the link to another device.
  double bytesPerSecond = 0, l2BytesPerSecond = 0, linkBytesPerSecond = 0;
  /// With dense f16 operands on tensor cores, and with f32 ones without.
  double tensorFlopsPerSecond = 0, scalarFlopsPerSecond = 0;
  /// From a kernel's first load to its last store, if it does nothing between.
  double memoryLatencySeconds = 0;
  /// What an empty kernel adds to a chain of launches, without and with
  /// clusters.
  double plainLaunchSeconds = 0, clusterLaunchSeconds = 0;

  bool isCpu() const { return vectorBits > 0; }
  /// The f32 elements in a CPU's vector register.
  int64_t vectorLanes() const { return vectorBits / 32; }
  /// Whether its code runs on this compute capability alone, as sm_90a's does.
  bool isArchitectureSpecific() const { return architecture.ends_with('a'); }

  double seconds(double cycles) const { return cycles / clockHz; }
  double launchSeconds(int64_t clusterSize = 1) const {
    return clusterSize > 1 ? clusterLaunchSeconds : plainLaunchSeconds;
  }
  /// The SMs that clusters of this size can occupy. The rest are left over in
  /// their GPCs.
  int64_t usableMultiprocessors(int64_t clusterSize) const {
    return clusterSize > 8   ? multiprocessors / 2
           : clusterSize > 2 ? multiprocessors * 10 / 11
                             : multiprocessors;
  }

  /// Reads the text of a file. An unknown or a missing field is an error.
  static llvm::Expected<Device> parse(llvm::StringRef name,
                                      llvm::StringRef text);
  /// The files of devices/: the CPUs, best first, then the GPUs, oldest first.
  static llvm::ArrayRef<Device> all();
  /// The device of that name, or the default for it; null if there is none.
  static const Device *lookup(llvm::StringRef name);
};

} // namespace atlas

#endif // ATLAS_LIB_DEVICE_DEVICE_H
