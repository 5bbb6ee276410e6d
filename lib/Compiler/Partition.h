//===- Partition.h - A model split between devices ------------------------===//
//
// Each part is compiled as a model of its own. The artifact has the whole
// model's signature, no code, and the parts' artifacts as its constants.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_PARTITION_H
#define ATLAS_LIB_COMPILER_PARTITION_H

#include "lib/Artifact/Variant.h"
#include "lib/Compiler/CompileRequest.h"

namespace atlas {

class ArtifactContents;

/// Calls `visit` on each of the parts that `request` asks for, or on `model` if
/// it asks for none.
mlir::LogicalResult
forEachPart(mlir::func::FuncOp model, const CompileRequest &request,
            llvm::function_ref<mlir::LogicalResult(mlir::func::FuncOp)> visit);

/// Makes `whole`, a signature alone, hold the parts.
void addParts(ArtifactContents &whole, const CompileRequest &request,
              llvm::ArrayRef<std::vector<std::byte>> parts);

/// What the cost model knows of a part, at the largest sizes.
struct PartEstimate {
  static PartEstimate of(const Variant &variant);

  double seconds = 0;
  int64_t launches = 0, weightBytes = 0;
  int64_t inputBytes = 0, outputBytes = 0;
  int64_t collectives = 0, collectiveBytes = 0;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_PARTITION_H
