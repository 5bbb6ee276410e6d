//===- Preferences.h - The schedules that a user asks for -----------------===//

#ifndef ATLAS_LIB_TRANSFORMS_FUSION_PREFERENCES_H
#define ATLAS_LIB_TRANSFORMS_FUSION_PREFERENCES_H

#include "lib/Kernels/KernelFamily.h"

namespace atlas {

class Preferences {
public:
  /// Reads schedules, which may lack fields, that are separated by `;`.
  static llvm::Expected<Preferences> parse(mlir::MLIRContext *context,
                                           llvm::StringRef text);

  bool empty() const { return partials.empty(); }
  /// The first candidate that matches any of them, or null.
  const Candidate *pick(llvm::ArrayRef<Candidate> candidates) const;

private:
  llvm::SmallVector<ScheduleAttr> partials;
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_FUSION_PREFERENCES_H
