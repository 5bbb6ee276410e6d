//===- SizeLadder.h - Hints and size classes for open dimensions ----------===//
//
// An open dimension has no range to divide, so its plans are chosen by work.
// The foot of the ladder is one modest input: a batch of 1, and the lengths
// that leave about 128 positions after the model's strides. That is 128 tokens
// for BERT, 256 by 256 pixels for ResNet, and 40,960 samples for wav2vec 2.0.
// The top is the least multiple of it that fills a large GPU. For BERT:
//
//   hints                  takes a run if
//   batch 1, seq 128       batch <= 1, and it is at most 2.5 times that work
//   batch 4, seq 128       it is at most 2.5 times that work
//   batch 32, seq 128      its offsets fit 32 bits
//
// So 50 sentences of 10 tokens take the same plan as one of 500.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_SIZELADDER_H
#define ATLAS_LIB_COMPILER_SIZELADDER_H

#include "lib/Compiler/DimensionRoles.h"

namespace atlas {

/// The top of the ladder, for each dimension that was given no hint. Empty
/// unless some dimension is open.
Limits chooseHints(mlir::func::FuncOp function);

/// The rungs from the foot up to the function's hints.
std::vector<SizeRange> chooseLadder(mlir::func::FuncOp function,
                                    const DimensionRoles &roles,
                                    const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_SIZELADDER_H
