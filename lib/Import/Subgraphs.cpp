//===- Subgraphs.cpp - If, Loop, Scan and SequenceMap ---------------------===//

#include "lib/Frontend/Agreement.h"
#include "lib/Frontend/Control.h"
#include "lib/Import/GraphImporter.h"
#include "lib/Import/OnnxState.h"
#include "lib/Import/SequenceFlow.h"

namespace atlas::importer {

static bool isKnownTrue(const Tensor &condition) {
  std::optional<Reals> known = condition.knownReals();
  return known && known->front() != 0;
}

static Tensor conditionOf(const Tensor &yielded) {
  require(yielded.element().isInteger(1), "its body's condition is no Boolean");
  return yielded.asScalar();
}

/// A condition that is known picks its branch.
void GraphImporter::importIf(const NodeRef &proto, const Node &node) {
  Tensor condition = node.input(0).asScalar();
  auto define = [this, proto](const Tensors &results) {
    defineOutputs(*proto, results);
  };
  Subgraph onTrue{proto, "then_branch", node.outputCount()};
  Subgraph onFalse{proto, "else_branch", node.outputCount()};
  if (condition.knownReals())
    return enterSubgraph(isKnownTrue(condition) ? onTrue : onFalse, {}, define);

  auto branch = std::make_shared<BranchBuilder>(condition);
  enterSubgraph(onTrue, {}, [=, this](const Tensors &first) {
    branch->endFirst(flattened(first));
    enterSubgraph(onFalse, {}, [=](const Tensors &second) {
      requireSameStructure(first, second);
      define(unflattened(branch->finish(flattened(second)), second));
    });
  });
}

void GraphImporter::enterLoop(const Subgraph &body, const LoopForm &form) {
  enterSubgraph(body, form.arguments(), [=, this](const Tensors &yielded) {
    if (std::optional<Tensors> results = form.finish(yielded))
      defineOutputs(*body.node, *results);
    else
      enterLoop(body, form);
  });
}

/// Imports the body once for each of at least one iteration, whose number is
/// then a constant.
void GraphImporter::unrollLoop(const Subgraph &body, int64_t trips,
                               const Tensors &initial) {
  struct Progress {
    Tensors variables;
    /// For each stacked output, its slices so far.
    std::vector<Tensors> slices;
  };
  auto progress = std::make_shared<Progress>(
      initial, std::vector<Tensors>(body.outputs - 1 - initial.size()));
  Integers *iterations = &OnnxState::of(graph).unrolledIterations;
  iterations->push_back(0);

  auto arguments = [=, this] {
    Tensors all{graph.size(iterations->back()),
                graph.scalar(graph.builder.getI1Type(), 1)};
    all.append(progress->variables);
    return all;
  };
  auto finish = [=](const Tensors &yielded) -> std::optional<Tensors> {
    llvm::ArrayRef<Tensor> rest = yielded;
    Tensor next = conditionOf(rest.consume_front());
    for (Tensor &variable : progress->variables) {
      require(rest.front().element() == variable.element() &&
                  Sequence::isToken(rest.front()) ==
                      Sequence::isToken(variable),
              "its body changes the type of a variable");
      variable = rest.consume_front();
    }
    requireTensors(rest);
    for (auto [slices, slice] : llvm::zip_equal(progress->slices, rest))
      slices.push_back(slice.unsqueeze(0));
    if (++iterations->back() < trips &&
        next.asReals("the condition of an unrolled loop").front() != 0)
      return std::nullopt;
    iterations->pop_back();
    Tensors results = progress->variables;
    for (const Tensors &slices : progress->slices)
      results.push_back(concat(slices, 0));
    return results;
  };
  enterLoop(body, {arguments, finish});
}

void GraphImporter::importLoop(const NodeRef &proto, const Node &node) {
  // Exporters spell "no limit" as the largest int64.
  constexpr int64_t endless = std::numeric_limits<int32_t>::max();
  constexpr int64_t maxUnrolled = 64;
  Tensor always = graph.scalar(graph.builder.getI1Type(), 1);
  std::optional<Tensor> limit = node.optionalInput(0),
                        given = node.optionalInput(1);
  Tensor first = given.value_or(always).asScalar();
  std::optional<Expr> trips;
  if (std::optional<Shape> known =
          limit ? limit->asScalar().knownSizes() : std::nullopt) {
    if (known->front().upperBound() < endless)
      trips = max(known->front(), 0);
    if (trips || given)
      limit.reset();
  }
  if (limit)
    first = first & (limit->asScalar() > 0);

  Tensors initial = node.inputs(2);
  require(node.outputCount() >= std::ssize(initial),
          "it has fewer outputs than variables");
  Subgraph body{proto, "body", node.outputCount() + 1};
  if (int64_t count = trips.value_or(0).asConstant().value_or(0);
      count >= 1 && count <= maxUnrolled && isKnownTrue(first)) {
    if (OnnxState::of(graph).unrolledLoops.contains(nodeName))
      return unrollLoop(body, count, initial);
    OnnxState::of(graph).shortLoops.push_back(nodeName);
  }

  LoopVariables variables(initial);
  auto loop = std::make_shared<LoopBuilder>(graph, trips, variables.tensors());
  auto arguments = [=] {
    Tensors all{loop->iteration(), always};
    all.append(variables.arguments(loop->variables()));
    return all;
  };
  auto finish = [=](const Tensors &yielded) {
    // As in ONNX Runtime, this counts even if the loop was given no condition.
    Tensor next = conditionOf(yielded.front());
    if (limit)
      next = next & (loop->iteration() + 1 < limit->asScalar());
    std::optional<LoopBuilder::Condition> condition;
    if (!isKnownTrue(first) || !isKnownTrue(next))
      condition = {first, next};
    llvm::ArrayRef<Tensor> outputs = llvm::ArrayRef(yielded).drop_front();
    std::optional<Tensors> results =
        loop->finish(variables.toYield(outputs), condition);
    if (results)
      results = variables.results(*results, outputs);
    return results;
  };
  enterLoop(body, {arguments, finish});
}

/// An attribute with an entry for each of `count` tensors, 0 by default.
static Integers scanList(const Node &node, llvm::StringRef name, size_t count) {
  Integers list = node.integers(name);
  require(list.empty() || list.size() == count, "its {0} needs {1} entries",
          name, count);
  list.resize(count);
  return list;
}

/// The length that `tensors` share along their first axes.
static Expr commonLength(llvm::ArrayRef<Tensor> tensors) {
  Expr length = tensors.front().extent(0);
  for (const Tensor &tensor : tensors) {
    require(mayBeEqual(tensor.extent(0), length),
            "its inputs have the lengths {0} and {1}", length,
            tensor.extent(0));
    checkEqual(tensor.graph(), length, tensor.extent(0),
               {"needs inputs of one length, not {0} and {1}"});
  }
  return length;
}

void GraphImporter::importScan(const NodeRef &proto, const Node &node) {
  bool hasBatch = node.version() < 9;
  require(!hasBatch || !node.optionalInput(0),
          "sequence_lens is not supported");
  Tensors inputs = node.inputs(hasBatch ? 1 : 0);
  int64_t scanned = node.integer("num_scan_inputs");
  require(scanned >= 1 && scanned <= std::ssize(inputs) &&
              node.outputCount() >= std::ssize(inputs) - scanned,
          "num_scan_inputs cannot be {0}", scanned);
  size_t states = inputs.size() - scanned, stacks = node.outputCount() - states;

  // Opset 8 scans each member of a batch in turn.
  std::shared_ptr<LoopBuilder> batch;
  if (hasBatch) {
    batch =
        std::make_shared<LoopBuilder>(graph, commonLength(inputs), Tensors());
    for (Tensor &input : inputs)
      input = input.gather(batch->iteration(), 0);
  }

  Tensors sequences(llvm::drop_begin(inputs, states));
  for (auto [sequence, axis, isBackward] : llvm::zip_equal(
           sequences, scanList(node, "scan_input_axes", scanned),
           scanList(node, hasBatch ? "directions" : "scan_input_directions",
                    scanned))) {
    sequence = sequence.moveAxis(sequence.axis(axis), 0);
    if (isBackward)
      sequence = sequence.reverse(0);
  }
  inputs.truncate(states);
  auto loop =
      std::make_shared<LoopBuilder>(graph, commonLength(sequences), inputs);

  auto arguments = [=] {
    Tensors all = loop->variables();
    for (const Tensor &sequence : sequences)
      all.push_back(sequence.gather(loop->iteration(), 0));
    return all;
  };
  auto finish = [=, axes = scanList(node, "scan_output_axes", stacks),
                 directions = scanList(node, "scan_output_directions", stacks)](
                    const Tensors &yielded) {
    requireTensors(yielded);
    std::optional<Tensors> results = loop->finish(yielded);
    if (!results)
      return results;
    for (auto [stack, axis, isBackward] :
         llvm::zip_equal(llvm::drop_begin(*results, states), axes, directions))
      stack =
          (isBackward ? stack.reverse(0) : stack).moveAxis(0, stack.axis(axis));
    return batch ? batch->finish(*results) : results;
  };
  enterLoop({proto, "body", node.outputCount()}, {arguments, finish});
}

/// ONNX's own definition would hide the model's values from the body.
void GraphImporter::importSequenceMap(const NodeRef &proto, const Node &node) {
  Tensors inputs = node.inputs(), stacks;
  for (const Tensor &input : inputs)
    if (std::optional<Sequence> sequence = Sequence::of(input))
      stacks.push_back(sequence->stacked());
  auto loop =
      std::make_shared<LoopBuilder>(graph, commonLength(stacks), Tensors());

  auto arguments = [=] {
    Tensors all = inputs;
    llvm::ArrayRef<Tensor> rest = stacks;
    for (Tensor &input : llvm::make_filter_range(all, Sequence::isToken))
      input = rest.consume_front().gather(loop->iteration(), 0);
    return all;
  };
  auto finish = [=](const Tensors &yielded) {
    requireTensors(yielded);
    std::optional<Tensors> results = loop->finish(yielded);
    if (!results)
      return results;
    for (Tensor &result : *results) {
      Sequence members(result.graph(), result.element());
      members.extend(result);
      result = members.token();
    }
    return results;
  };
  enterLoop({proto, "body", node.outputCount()}, {arguments, finish});
}

} // namespace atlas::importer
