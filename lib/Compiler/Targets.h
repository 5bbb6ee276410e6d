//===- Targets.h - From the names of targets to devices -------------------===//

#ifndef ATLAS_LIB_COMPILER_TARGETS_H
#define ATLAS_LIB_COMPILER_TARGETS_H

#include "lib/Device/Device.h"

#include <absl/status/statusor.h>

namespace atlas {

struct Targets {
  /// An artifact gets a variant for each, in this order.
  llvm::SmallVector<const Device *> devices;
  /// For the GPUs that `devices` leave out; or null. It gets no size classes,
  /// and a model that does not compile for it only gets a warning.
  const Device *fallback = nullptr;
};

/// Every name that resolveTargets takes.
std::vector<std::string> targetNames();

/// `gpus` are the ordinals of the cards that `cuda` and `cuda_native` mean; by
/// default, the first card.
///
/// An artifact has one variant for each instruction set. Of several devices
/// that share one, a card that is named is taken, and otherwise the first. Two
/// that are both named are an error.
absl::StatusOr<Targets> resolveTargets(llvm::ArrayRef<std::string> names,
                                       llvm::ArrayRef<int> gpus = {});

/// Whether another of `targets` runs wherever `device` does, and has the same
/// code for a model that multiplies no bytes.
bool onlyAddsVnni(const Device &device, const Targets &targets);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_TARGETS_H
