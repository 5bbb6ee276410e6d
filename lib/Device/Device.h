//===- Device.h - What the compiler knows of a device ---------------------===//
//
// A target is data, never a live device, so a model compiles to the same bytes
// on any machine.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DEVICE_DEVICE_H
#define ATLAS_LIB_DEVICE_DEVICE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace atlas {

struct Device {
  /// As `--target` spells it.
  llvm::StringRef name;
  /// As NVRTC spells it; empty for the CPU and for portable source.
  llvm::StringRef architecture;
  /// The compute capability: 75, 80...; 0 for the CPU and for portable source.
  int capability = 0;

  // The figures are those of the generation's leading card, but for the shared
  // memory of a block, which every card that runs the code must have.
  int64_t multiprocessors = 1;
  int64_t blockSharedBytes = 0;
  int64_t multiprocessorSharedBytes = 0;
  int64_t l2Bytes = 0;
  double bytesPerSecond = 0;
  /// With dense f16 operands.
  double tensorFlopsPerSecond = 0;

  bool isCpu() const { return name.starts_with("cpu"); }
  /// Whether there are TMA, wgmma and clusters: sm_90a.
  bool isHopper() const { return capability == 90; }

  static llvm::ArrayRef<Device> all();
  /// Null if there is no such target. `cpu` is the first of the CPU's, which
  /// come best first.
  static const Device *lookup(llvm::StringRef name);
};

} // namespace atlas

#endif // ATLAS_LIB_DEVICE_DEVICE_H
