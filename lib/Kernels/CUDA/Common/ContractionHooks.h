//===- ContractionHooks.h - The hooks that contractions share -------------===//
//
// device/contraction.cuh says what each of them means.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_CONTRACTIONHOOKS_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_CONTRACTIONHOOKS_H

#include "lib/Analysis/Contraction.h"
#include "lib/Codegen/CUDA/KernelWriter.h"

namespace atlas {

/// Adds `static constexpr` members of one type to `Op`.
void addConstants(KernelWriter &writer, llvm::StringRef type,
                  llvm::ArrayRef<ScheduleAttr::Parameter> constants);

/// The device code's spelling: `Axis::N`.
llvm::StringRef spell(Axis axis);

/// Adds the types, the tile and the extents. Tiles are numbered in stacks of
/// `stacked`, one above another.
void addProblem(KernelWriter &writer, const Contraction &contraction,
                int64_t tileM, int64_t tileN, int64_t stacked = 1);

/// Whether `index` is in `shape`.
mlir::Value emitIsInside(ElementEmitter &emitter, llvm::ArrayRef<Expr> index,
                         llvm::ArrayRef<Expr> shape);

/// Adds an operand's Access, and a hook for its address or else for its value.
void addOperand(KernelWriter &writer, const Contraction &contraction, Side side,
                VectorAccess access, bool byAddress = false);

/// Adds `term`, once for each reduction of the stage that computes A, for
/// vectors of `lanes`.
void addPrologue(KernelWriter &writer, const Contraction &contraction,
                 int64_t lanes);

/// Adds `fetch` and `finish`. `finish` returns the elements of `returned`, one
/// of the stage's results, if that is given, and `stores` those that the fusion
/// yields.
void addEpilogue(KernelWriter &writer, const Contraction &contraction,
                 VectorAccess access, mlir::Value returned = {},
                 bool stores = true);
/// The same, but `finish` passes the elements of `edge` to `consume`, with its
/// own indices, and returns nothing.
void addEpilogueInto(KernelWriter &writer, const Contraction &contraction,
                     VectorAccess access, mlir::Value edge,
                     llvm::function_ref<void(ElementEmitter &,
                                             llvm::ArrayRef<Expr>, mlir::Value)>
                         consume);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_CONTRACTIONHOOKS_H
