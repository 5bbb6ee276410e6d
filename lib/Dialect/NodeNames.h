//===- NodeNames.h - Which of the model's nodes an op came from -----------===//

#ifndef ATLAS_LIB_DIALECT_NODENAMES_H
#define ATLAS_LIB_DIALECT_NODENAMES_H

#include "mlir/IR/Location.h"

namespace atlas {

/// The names of the model's nodes that went into `location`, each once.
llvm::SmallVector<llvm::StringRef> nodeNames(mlir::Location location);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_NODENAMES_H
