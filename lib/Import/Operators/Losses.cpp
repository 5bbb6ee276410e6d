//===- Losses.cpp - Losses over classes -----------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

/// The loss, for log-probabilities of [N, C, ...] in f32 or f64.
static Tensor negativeLogLikelihood(const Node &node, const Tensor &logs) {
  Graph &graph = node.graph;
  Shape shape = logs.shape();
  Expr classes = shape[logs.axis(1)];
  shape.erase(shape.begin() + 1);
  Tensor labels =
      conform(node.input(1), shape, "its labels {0} do not fit its scores {1}",
              toString(node.input(1).shape()), toString(logs.shape()))
          .cast(graph.builder.getI64Type());

  Tensor counts = graph.scalar(graph.builder.getI1Type(), 1);
  if (node.has("ignore_index"))
    counts = labels.compare(CompareKind::Ne, node.integer("ignore_index"));
  labels = labels.where(counts, 0).assertBetween(0, classes - 1, "a label");

  Tensors coordinates;
  for (int64_t axis : range(0, labels.rank()))
    coordinates.push_back(graph.iota(shape[axis]).along(axis, labels.rank()));
  coordinates.insert(coordinates.begin() + 1, labels);
  Tensor weights = logs.like(1).broadcastTo(shape);
  if (std::optional<Tensor> given = node.optionalInput(2))
    weights = given->upcast().broadcastTo({classes}).gather(labels, 0);
  Tensor loss = (-gatherAt(logs, coordinates) * weights).where(counts, 0);

  llvm::StringRef reduction = node.choice("reduction", {"mean", "sum", "none"});
  auto total = [all = range(0, labels.rank())](const Tensor &x) {
    return x.reduce(ReduceKind::Sum, all).asScalar();
  };
  if (reduction != "none")
    loss = total(loss);
  if (reduction == "mean")
    loss = loss / total(weights.where(counts, 0));
  return loss.convert(node.input(0).element());
}

static Results likelihoodLoss(const Node &node) {
  return negativeLogLikelihood(node, node.input(0).upcast());
}

static Results crossEntropyLoss(const Node &node) {
  Tensor scores = node.input(0).upcast();
  Tensor logs = logSoftmaxOver(scores, {scores.axis(1)});
  return {negativeLogLikelihood(node, logs),
          logs.convert(node.input(0).element())};
}

OperatorTable lossOperators() {
  return {
      {"NegativeLogLikelihoodLoss", likelihoodLoss},
      {"SoftmaxCrossEntropyLoss", crossEntropyLoss},
  };
}

} // namespace atlas::importer
