//===- Tuning.h - Schedules as text, and the tuning file ------------------===//
//
// A tuning file remembers which schedule was fastest for each fusion on each
// target, so that a machine with no GPU can compile with what one measured:
//
//   {"format": 1, "entries": [{"target": "sm_90", "fusion": "1F0C...",
//                              "schedule": "reduction:team=64,vector=8"}]}
//
// `fusion` is a hash of the fingerprint, so an entry serves any model that has
// the same fusion.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_TUNING_H
#define ATLAS_LIB_KERNELS_TUNING_H

#include "lib/Device/Device.h"
#include "lib/Dialect/Schedules.h"
#include "llvm/Support/Error.h"

#include <map>

namespace atlas {

class TuningFile {
public:
  static llvm::Expected<TuningFile> read(llvm::StringRef path);
  std::string text() const;

  /// The schedule as text; empty if there is no entry.
  llvm::StringRef lookup(const Device &target, FusionOp fusion) const;
  /// Enters the fusion's own schedule.
  void record(const Device &target, FusionOp fusion);

private:
  /// By target and hash.
  std::map<std::pair<std::string, std::string>, std::string> schedules;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_TUNING_H
