//===- Inputs.h - An array for each of the model's inputs -------*- C++ -*-===//

#ifndef ATLAS_RUN_INPUTS_H
#define ATLAS_RUN_INPUTS_H

#include "Options.h"
#include "runtime/arrays/Array.h"

namespace atlas::run {

struct InputSet {
  /// Reads the files that the options name. When measuring, random arrays stand
  /// in for the rest. The result fits the model.
  static InputSet gather(const runtime::Model &model, const Options &options);

  std::vector<atlas_tensor> tensors() const;

  std::vector<Array> arrays;
  /// The file of each; empty where it is random.
  std::vector<std::string> paths;
  /// The positions of the random arrays of integers.
  std::vector<size_t> randomIntegers;
  /// Empty for a tiled run, where each tile has its own.
  runtime::Dimensions dimensions;
};

} // namespace atlas::run

#endif // ATLAS_RUN_INPUTS_H
