//===- Ports.h - Inputs and outputs that are not plain tensors ------------===//
//
// An artifact takes and gives only tensors, each of one rank. Any other value
// keeps its name and its place for one tensor, and has companions, which follow
// all of the model's own inputs or outputs:
//
//   value                 x               x#...
//   a sequence            its elements    shapes: see PackedSequence.h
//   an optional tensor    its elements    shape: the same, with one row or none
//   an optional sequence  its elements    shapes, and present: a Boolean
//   of a rank that        with leading    rank: the real one
//   data decides          1s added
//
// python/atlas/_containers.py turns those into lists and arrays.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_PORTS_H
#define ATLAS_LIB_IMPORT_PORTS_H

#include "lib/Import/Cases.h"
#include "lib/Import/Forks.h"
#include "lib/Import/Onnx.h"

namespace onnx {
class GraphProto;
} // namespace onnx

namespace atlas::importer {

/// A graph with no nodes, whose inputs are the tensors that hold those of
/// `graph`. It gives `options` the ranges of their dimensions.
onnx::GraphProto declarePorts(const onnx::GraphProto &graph,
                              ImportOptions &options);
/// Replaces those tensors among `values` by what they hold.
void unpackInputs(const onnx::GraphProto &graph, Values &values);

/// One value for each of the outputs `names`. Where their ranks differ between
/// `cases`, it adds those to `ranks`; or refuses, if fixing a size would do.
Tensors unifyRanks(const Forks::Names &names, Cases cases, Values &ranks);

struct Port {
  std::string name;
  Tensor tensor;
};

/// The tensors that hold the `outputs` of `graph`.
std::vector<Port> packOutputs(const onnx::GraphProto &graph,
                              const Tensors &outputs, const Values &ranks);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_PORTS_H
