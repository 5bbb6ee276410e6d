//===- RandomSource.cpp - Random numbers, as arithmetic on counters -------===//
//
// The generator is SplitMix64, by Steele, Lea and Flood.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/RandomSource.h"

#include "lib/Analysis/State.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Import/OnnxState.h"

#include <bit>

using namespace mlir;

namespace atlas::importer {

constexpr uint64_t increment = 0x9e3779b97f4a7c15;

static Tensor word(Graph &graph, uint64_t value) {
  Type u64 = graph.builder.getIntegerType(64, /*isSigned=*/false);
  return {graph, graph.builder.constant(
                     DenseElementsAttr::get(tensorType({}, u64), value))};
}

Tensor scramble(const Tensor &bits) {
  auto folded = [](const Tensor &x, int shift) {
    return x.apply(BinaryKind::Xor, x.apply(BinaryKind::Shr, shift));
  };
  Graph &graph = bits.graph();
  Tensor x = folded(bits + word(graph, increment), 30);
  x = folded(x * word(graph, 0xbf58476d1ce4e5b9), 27);
  return folded(x * word(graph, 0x94d049bb133111eb), 31);
}

/// The number at `position` in the stream that starts at `key`.
static Tensor numberAt(const Tensor &key, const Tensor &position) {
  return scramble(key +
                  position.cast(key.element()) * word(key.graph(), increment));
}

Tensor RandomSource::draw(const Node &node, Sizes shape) {
  Graph &graph = node.graph;
  TensorBuilder &b = graph.builder;
  BlockArgument &counter = seed || node.has("seed") ? runs : key;
  if (!counter) {
    // Until it has a name, it is not taken for an input that could be frozen.
    unsigned last = function.getNumArguments();
    (void)function.insertArgument(last, tensorType({}, b.getI64Type()),
                                  b.getDictionaryAttr({}),
                                  NameLoc::get(b.getStringAttr("random")));
    counter = function.getArgument(last);
  }

  Tensor stream =
      numberAt(scramble(word(graph, seed.value_or(0))), {graph, counter});
  stream = numberAt(stream,
                    word(graph, node.has("seed")
                                    ? std::bit_cast<uint64_t>(node.real("seed"))
                                    : ~draws++));
  // While a loop is being built, its last argument is the iteration's number.
  for (Operation *op = b.getBlock()->getParentOp(); op != function;
       op = op->getParentOp())
    if (auto loop = dyn_cast<LoopOp>(op))
      stream = numberAt(stream, {graph, loop.getBody().getArguments().back()});
  for (int64_t copy : OnnxState::of(graph).bodyCopies)
    stream = numberAt(stream, word(graph, copy));
  checkShape(shape);
  return numberAt(stream, graph.iota(product(shape)).reshape(shape));
}

void RandomSource::finish(Graph &graph) {
  if (runs)
    addCounter(graph, runs, "random.runs");
  if (key) {
    addCounter(graph, key, "random.key");
    function.setArgAttr(key.getArgNumber(), randomAttribute,
                        graph.builder.getUnitAttr());
  }
}

void RandomSource::addCounter(Graph &graph, BlockArgument counter,
                              std::string name) {
  TensorBuilder &b = graph.builder;
  auto isTaken = [&](StringRef name) {
    return llvm::any_of(llvm::seq(function.getNumArguments()), [&](unsigned i) {
      return function.getArgAttr(i, nameAttribute) == b.getStringAttr(name);
    });
  };
  while (isTaken(name))
    name += '_';
  function.setArgAttr(counter.getArgNumber(), nameAttribute,
                      b.getStringAttr(name));

  Operation *exit = function.front().getTerminator();
  b.setInsertionPoint(exit);
  counter.setLoc(NameLoc::get(b.getStringAttr(name)));
  b.setLocation(counter.getLoc());
  unsigned last = exit->getNumOperands();
  exit->insertOperands(last, (Tensor(graph, counter) + 1).value());
  (void)function.insertResult(
      last, counter.getType(),
      b.getDictionaryAttr(
          {{nameAttribute, b.getStringAttr(name + ".next")},
           {replacesAttribute, b.getI64IntegerAttr(counter.getArgNumber())}}));
}

} // namespace atlas::importer
