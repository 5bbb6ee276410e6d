//===- StructuralEquality.h - Numbers equal fusions alike -----------------===//
//
// A deep model repeats a few fusions thousands of times. Whatever is costly to
// work out for one of them is worked out once, and kept under its number.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_STRUCTURALEQUALITY_H
#define ATLAS_LIB_ANALYSIS_STRUCTURALEQUALITY_H

#include "lib/Dialect/Ops.h"
#include "llvm/Support/Allocator.h"

namespace atlas {

/// A text that two fusions share exactly when one kernel can serve both, given
/// the same schedule.
std::string fingerprint(FusionOp fusion);

/// Gives equal lists of words one number, counting from 0.
class ListNumbering {
public:
  unsigned numberOf(llvm::ArrayRef<uintptr_t> list);

private:
  llvm::BumpPtrAllocator storage;
  llvm::DenseMap<llvm::ArrayRef<uintptr_t>, unsigned> numbers;
};

/// Gives structurally equal fusions one number, counting from 0. They have the
/// same maps and body, and agree on what kernels ask of their operands: which
/// are read-only, and whether they make a result symmetric. So they have the
/// same `fingerprint`, which is slower to compute.
class FusionNumbering {
public:
  unsigned numberOf(FusionOp fusion);

private:
  ListNumbering lists;
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_STRUCTURALEQUALITY_H
