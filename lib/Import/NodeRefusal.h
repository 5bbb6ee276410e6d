//===- NodeRefusal.h - A refusal that has been put down to a node ---------===//

#ifndef ATLAS_LIB_IMPORT_NODEREFUSAL_H
#define ATLAS_LIB_IMPORT_NODEREFUSAL_H

#include "lib/Frontend/Refusal.h"
#include "mlir/IR/Location.h"

namespace atlas::importer {

struct NodeRefusal : Refusal {
  mlir::Location node;
  /// The node that the import got to, in each body that it was in.
  std::vector<int> progress;
  /// Whether the node is well formed, but its operands don't fit it, whatever
  /// the flags. That is a fault only of the runs that reach it.
  bool isMisfit;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_NODEREFUSAL_H
