//===- Partitioner.h - Chooses the nodes that ATLAS takes -------*- C++ -*-===//
//
// Nodes without an obstacle are put into as few groups as the others allow. In
//
//   Cast -> Gather -> TreeEnsemble -> Mul
//                 \-> Relu ---------/
//
// that is {Cast, Gather} and {Relu, Mul}. The compiler then checks each group.
// A node that it refuses gets an obstacle, and the groups are formed again.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_PARTITIONER_H
#define ATLAS_PLUGINS_ONNXRUNTIME_PARTITIONER_H

#include "plugins/onnxruntime/Compiler.h"

namespace atlas::ort {

struct Partition {
  /// Its nodes' places in the whole graph.
  std::vector<size_t> positions;
  /// Its inputs and outputs are tensors of the runtime's types.
  GraphRef graph;
};

/// Every node of `graph` ends up in a partition, or with an obstacle. No path
/// leads from a partition back into it, or into an earlier one.
std::vector<Partition> partition(Graph &graph, const Compiler &compiler);

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_PARTITIONER_H
