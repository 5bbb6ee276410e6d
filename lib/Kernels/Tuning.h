//===- Tuning.h - The tuning file -----------------------------------------===//
//
// A tuning file remembers which schedule was fastest for each fusion on each
// target, so that a machine with no GPU can compile with what one measured:
//
//   {"format": 2,
//    "entries": [{"target": "sm_90", "card": "h100", "fusion": "1F0C...",
//                 "schedule": "loop:threads=256,vector=8"}]}
//
// `fusion` is a key from TuningKey.h, so an entry serves any model that has the
// same fusion. docs/tuning.md has the whole format.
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
  /// Takes format 2, or format 1.
  static llvm::Expected<TuningFile> read(llvm::StringRef path);
  /// Format 2, with every entry that was read.
  std::string text() const;

  /// The schedule as text; empty if there is none. An entry for another card of
  /// the device's target will do, if there is no better one.
  llvm::StringRef lookup(const Device &device, FusionOp fusion) const;
  /// Likewise, but not from another card.
  llvm::StringRef lookupOwn(const Device &device, FusionOp fusion) const;

  void record(const Device &device, FusionOp fusion, ScheduleAttr schedule);
  /// Gives the fusion's entry from format 1, if it has one, its present key.
  void migrateKey(const Device &device, FusionOp fusion);

private:
  struct Key {
    std::string target, fusion;
    /// Empty for any card of the target.
    std::string card = {};
    auto operator<=>(const Key &) const = default;
  };
  using Schedules = std::map<Key, std::string>;

  Schedules::const_iterator findUnmigrated(const Device &device,
                                           FusionOp fusion) const;

  Schedules schedules;
  /// Those that still have the keys of format 1, which names no card.
  Schedules unmigrated;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_TUNING_H
