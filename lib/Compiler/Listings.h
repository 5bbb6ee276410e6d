//===- Listings.h - What atlas-compile prints -----------------------------===//

#ifndef ATLAS_LIB_COMPILER_LISTINGS_H
#define ATLAS_LIB_COMPILER_LISTINGS_H

#include "lib/Compiler/Partition.h"

namespace atlas {

void printCudaListing(llvm::raw_ostream &os, const Variant &variant);
void printPtxListing(llvm::raw_ostream &os, const Variant &variant);
void printPlanListing(llvm::raw_ostream &os, const Variant &variant);
void printDotListing(llvm::raw_ostream &os, const Variant &variant);

struct Summary {
  llvm::StringRef model, output;
  int64_t nodes;
  uint64_t artifactBytes;
  double seconds;
  /// Of the last part, if there are several.
  llvm::ArrayRef<Variant> variants;
  llvm::ArrayRef<PartEstimate> parts;
  /// It has the signature.
  mlir::func::FuncOp whole;
  /// All that the compile read, besides the model's own file.
  llvm::ArrayRef<std::string> filesRead;

  void print(llvm::raw_ostream &os) const;
  void printJson(llvm::raw_ostream &os) const;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_LISTINGS_H
