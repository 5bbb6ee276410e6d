//===- Subgraphs.cpp - If, Loop, Scan and SequenceMap ---------------------===//

#include "lib/Frontend/Agreement.h"
#include "lib/Import/GraphImporter.h"
#include "lib/Import/Loops.h"
#include "lib/Import/Sequence.h"

using llvm::ArrayRef;
using onnx::NodeProto;

namespace atlas::importer {

static Tensor always(Graph &graph) {
  return graph.scalar(graph.builder.getI1Type(), 1);
}

/// A body's `outputs`, which start with those of its `variables`.
static Loop::Step stepOf(const Tensor &condition, ArrayRef<Tensor> outputs,
                         size_t variables) {
  return {condition, Tensors(outputs.take_front(variables)),
          Tensors(outputs.drop_front(variables))};
}

/// A loop's `results`, with all that follow its variables as stacks.
static Tensors withStacks(Tensors results, size_t variables) {
  for (Tensor &result : llvm::drop_begin(results, variables))
    if (std::optional<Sequence> slices = Sequence::of(result))
      result = slices->stacked();
  return results;
}

Cases GraphImporter::importIf(const NodeProto &proto, const Node &node) {
  return Cases::branch(node.input(0).asScalar(), [&](bool side) {
    return importSubgraph(proto, side ? "then_branch" : "else_branch", {},
                          node.outputCount());
  });
}

Cases GraphImporter::importLoop(const NodeProto &proto, const Node &node) {
  // Exporters spell "no limit" as the largest int64.
  constexpr int64_t endless = std::numeric_limits<int32_t>::max();
  std::optional<Tensor> limit = node.optionalInput(0),
                        given = node.optionalInput(1);
  Tensor first = given.value_or(always(graph)).asScalar();
  Needs needs = limit ? needsKnown(limit->value()) : Needs();
  std::optional<Expr> trips;
  if (std::optional<Shape> known =
          limit ? limit->asScalar().knownSizes() : std::nullopt) {
    if (known->front().lowerBound() < endless)
      trips = max(known->front(), 0);
    if (trips || given)
      limit.reset();
  }
  if (limit)
    first = first & (limit->asScalar() > 0);

  Tensors initial = node.inputs(2);
  require(node.outputCount() >= std::ssize(initial),
          "it has fewer outputs than variables");
  auto body = [&](const Tensor &iteration, const Tensors &variables) {
    Tensors inputs{iteration, always(graph)};
    inputs.append(variables);
    Tensors outputs =
        importSubgraph(proto, "body", inputs, node.outputCount() + 1).finish();
    // As in ONNX Runtime, this counts even if the loop was given no condition.
    require(outputs.front().element().isInteger(1),
            "its body's condition is no Boolean");
    Tensor next = outputs.front().asScalar();
    if (limit)
      next = next & (iteration + 1 < limit->asScalar());
    return stepOf(next, ArrayRef(outputs).drop_front(), initial.size());
  };
  Loop loop{trips, first, initial, body, needs};

  if (loop.isShort()) {
    OnnxState &state = OnnxState::of(graph);
    if (state.unrolledLoops.contains(stack.back().nodeName))
      return withStacks(unrollLoop(loop), initial.size());
    state.shortLoops.push_back(stack.back().nodeName);
  }
  return buildLoop(loop).then([&](const Tensors &results) {
    return Cases(withStacks(results, initial.size()));
  });
}

/// An attribute with an entry for each of `count` tensors, 0 by default.
static Integers scanList(const Node &node, llvm::StringRef name, size_t count) {
  Integers list = node.integers(name);
  require(list.empty() || list.size() == count, "its {0} needs {1} entries",
          name, count);
  list.resize(count);
  return list;
}

/// The first of `lengths`, which the others must equal.
static Expr commonLength(Graph &graph, Sizes lengths) {
  for (const Expr &length : lengths) {
    require(mayBeEqual(length, lengths.front()),
            "its inputs have the lengths {0} and {1}", lengths.front(), length);
    checkEqual(graph, lengths.front(), length,
               {"needs inputs of one length, not {0} and {1}"});
  }
  return lengths.front();
}

static Expr commonLength(ArrayRef<Tensor> tensors) {
  return commonLength(tensors.front().graph(),
                      llvm::map_to_vector(tensors, [](const Tensor &tensor) {
                        return tensor.extent(0);
                      }));
}

Cases GraphImporter::importScan(const NodeProto &proto, const Node &node) {
  bool hasBatch = node.version() < 9;
  require(!hasBatch || !node.optionalInput(0),
          "sequence_lens is not supported");
  Tensors operands = node.inputs(hasBatch ? 1 : 0);
  int64_t scanned = node.integer("num_scan_inputs");
  require(scanned >= 1 && scanned <= std::ssize(operands) &&
              node.outputCount() >= std::ssize(operands) - scanned,
          "num_scan_inputs cannot be {0}", scanned);
  size_t states = operands.size() - scanned,
         stacks = node.outputCount() - states;

  auto orient = [&](const Tensors &results) {
    Tensors all = withStacks(results, states);
    for (auto [stack, axis, isBackward] :
         llvm::zip_equal(llvm::drop_begin(all, states),
                         scanList(node, "scan_output_axes", stacks),
                         scanList(node, "scan_output_directions", stacks)))
      stack =
          (isBackward ? stack.reverse(0) : stack).moveAxis(0, stack.axis(axis));
    return Cases(all);
  };
  auto scan = [&](ArrayRef<Tensor> inputs) {
    Tensors sequences(inputs.drop_front(states));
    for (auto [sequence, axis, isBackward] : llvm::zip_equal(
             sequences, scanList(node, "scan_input_axes", scanned),
             scanList(node, hasBatch ? "directions" : "scan_input_directions",
                      scanned))) {
      sequence = sequence.moveAxis(sequence.axis(axis), 0);
      if (isBackward)
        sequence = sequence.reverse(0);
    }
    auto body = [&](const Tensor &iteration, Tensors all) {
      for (const Tensor &sequence : sequences)
        all.push_back(sequence.gather(iteration, 0));
      return stepOf(
          always(graph),
          importSubgraph(proto, "body", all, node.outputCount()).finish(),
          states);
    };
    Expr length = commonLength(sequences);
    return buildLoop({length, always(graph), Tensors(inputs.take_front(states)),
                      body, needsFixed(length)})
        .then(orient);
  };
  if (!hasBatch)
    return scan(operands);

  // Opset 8 scans each member of a batch in turn.
  return repeat(graph, commonLength(operands), {},
                [&](const Tensor &member, const Tensors &) {
                  return scan(llvm::map_to_vector(operands,
                                                  [&](const Tensor &operand) {
                                                    return operand.gather(
                                                        member, 0);
                                                  }))
                      .finish();
                });
}

/// ONNX's own definition would hide the model's values from the body.
Cases GraphImporter::importSequenceMap(const NodeProto &proto,
                                       const Node &node) {
  Tensors inputs = node.inputs();
  Shape lengths;
  bool areRunsRagged = false;
  for (const Tensor &input : inputs)
    if (std::optional<Sequence> sequence = Sequence::of(input)) {
      lengths.push_back(sequence->length());
      areRunsRagged |= !sequence->packed && !sequence->isUniform();
    }
  auto body = [&](const Tensor &iteration, const Tensors &) {
    Tensors members = inputs;
    for (Tensor &member : members)
      if (std::optional<Sequence> sequence = Sequence::of(member))
        member = sequence->at(iteration);
    return stepOf(
        always(graph),
        importSubgraph(proto, "body", members, node.outputCount()).finish(), 0);
  };
  Loop loop{commonLength(graph, lengths), always(graph), {}, body};
  loop.needsLikeSlices = false;
  Cases results =
      areRunsRagged && loop.isShort() ? unrollLoop(loop) : buildLoop(loop);
  return std::move(results).then([&](Tensors all) {
    for (Tensor &result : all) {
      if (Sequence::isToken(result))
        continue;
      Sequence members(graph, result.element());
      members.extend(result);
      result = members.token();
    }
    return Cases(all);
  });
}

} // namespace atlas::importer
