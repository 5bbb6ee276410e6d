//===- DimensionRoles.h - What each dimension is to a model ---------------===//

#ifndef ATLAS_LIB_COMPILER_DIMENSIONROLES_H
#define ATLAS_LIB_COMPILER_DIMENSIONROLES_H

#include "lib/Artifact/Variant.h"

namespace atlas {

struct DimensionRole {
  int64_t min, max, hint;
  bool isOpen;
  /// Whether it only ever stands first in an input, as a batch does. A
  /// recurrence's batch takes this role from its steps.
  bool isLeading = false;
  /// Whether weights are applied once for each of its elements. They are not
  /// for a cache's length. Where there are no weights, this holds for all.
  bool countsRows = false;
};

struct DimensionRoles {
  /// Looks inside branches and loops too.
  explicit DimensionRoles(mlir::func::FuncOp function);

  bool anyIsOpen() const;

  std::map<std::string, DimensionRole> dimensions;
  /// The matmuls and convolutions whose right operand has a fixed shape, and
  /// whose result doesn't.
  llvm::SmallVector<mlir::Operation *> layers;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_DIMENSIONROLES_H
