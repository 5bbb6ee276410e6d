//===- StructuralEquality.h - Telling which fusions are alike -------------===//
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
/// the same schedule. It leaves out the attributes that are `ignored`.
std::string fingerprint(FusionOp fusion,
                        llvm::ArrayRef<llvm::StringRef> ignored = {});

/// Gives equal lists of words one number, counting from 0.
class ListNumbering {
public:
  unsigned numberOf(llvm::ArrayRef<uintptr_t> list);

private:
  llvm::BumpPtrAllocator storage;
  llvm::DenseMap<llvm::ArrayRef<uintptr_t>, unsigned> numbers;
};

/// Gives fusions one number, counting from 0, if they have the same
/// `fingerprint`. It is much the quicker, but its numbers mean nothing outside
/// it.
class FusionNumbering {
public:
  unsigned numberOf(FusionOp fusion);

private:
  ListNumbering lists;
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_STRUCTURALEQUALITY_H
