//===- TuningFormat1Fusions.cpp - Fusions as format 1 knew them -----------===//

#include "lib/Kernels/TuningFormat1.h"

#include "lib/Analysis/StageGraph.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas::format1 {

using Arguments = SetVector<Value>;

static void collectArguments(Value value, Stage stage, DenseSet<Value> &seen,
                             Arguments &arguments) {
  Operation *op = value.getDefiningOp();
  if (!op)
    arguments.insert(value);
  else if (op->getParentOp() == stage && seen.insert(value).second)
    for (Value operand : op->getOperands())
      collectArguments(operand, stage, seen, arguments);
}

static unsigned positionOf(Value argument) {
  return cast<BlockArgument>(argument).getArgNumber();
}

/// The fusion's arguments that `stage` reads, in the order that it took them as
/// a fusion of its own. Merging kept that order, but for those that an
/// `earlier` stage reads too. These go where a walk from the anchor meets them.
static SmallVector<Value> argumentsOf(Stage stage, const Arguments &earlier) {
  Arguments met;
  DenseSet<Value> seen;
  if (Operation *anchor = stage.getAnchor())
    collectArguments(anchor->getResult(0), stage, seen, met);
  for (Value yielded : stage.getYielded())
    collectArguments(yielded, stage, seen, met);
  SmallVector<Value> arguments = met.takeVector();
  auto isOwn = [&](Value argument) { return !earlier.contains(argument); };
  auto own = llvm::filter_to_vector(arguments, isOwn);
  std::ranges::sort(own, {}, positionOf);
  llvm::copy(own, llvm::make_filter_range(arguments, isOwn).begin());
  return arguments;
}

namespace {
/// Builds a fusion with no stages.
class FlatFusion {
public:
  FlatFusion(OpBuilder outside, Location location, TypeRange results,
             ValueRange inputs)
      : op(FusionOp::create(outside, location, results, inputs,
                            ArrayRef<NamedAttribute>())),
        b(OpBuilder::atBlockEnd(&op.getRegion().emplaceBlock())) {
    for (Value input : inputs)
      copies.map(input, op.getBody()->addArgument(input.getType(), location));
  }

  void copyBody(Stage stage) {
    for (Operation &inner : stage.getBody()->without_terminator())
      b.clone(inner, copies);
    for (auto [result, yielded] :
         llvm::zip_equal(stage->getResults(), stage.getYielded()))
      copies.map(result, copies.lookup(yielded));
  }

  FusionOp finish(ValueRange results, ArrayRef<Attribute> maps) {
    YieldOp::create(b, op.getLoc(),
                    llvm::map_to_vector(results, [&](Value result) {
                      return copies.lookup(result);
                    }));
    op.setMapsAttr(b.getArrayAttr(maps));
    return op;
  }

  FusionOp op;
  OpBuilder b;
  IRMapping copies;
};
} // namespace

static FlatFusion startLike(FusionOp fusion, const Arguments &inputs) {
  return {OpBuilder(fusion.getContext()), fusion.getLoc(),
          fusion.getResultTypes(), inputs.getArrayRef()};
}

/// Independent stages were fusions, nested in one. `order` has the positions of
/// the stages.
static FusionOp asNestedFusions(const StageGraph &graph,
                                ArrayRef<size_t> order) {
  Arguments earlier, inputs;
  SmallVector<SmallVector<Value>> inputsOf;
  for (Stage stage : graph.stages())
    earlier.insert_range(inputsOf.emplace_back(argumentsOf(stage, earlier)));
  for (size_t position : order)
    inputs.insert_range(inputsOf[position]);

  FlatFusion whole = startLike(graph.fusion(), inputs);
  SmallVector<Value> results;
  SmallVector<Attribute> maps;
  for (size_t position : order) {
    Stage stage = graph.stages()[position];
    FlatFusion part(whole.b, stage.getLoc(), stage->getResultTypes(),
                    inputsOf[position]);
    part.copyBody(stage);
    part.finish(stage->getResults(), stage.getMaps().getValue());
    for (OpOperand &operand : part.op->getOpOperands())
      operand.set(whole.copies.lookup(operand.get()));
    whole.copies.map(stage->getResults(), part.op.getResults());
    llvm::append_range(results, stage->getResults());
    llvm::append_range(maps, stage.getMaps());
  }
  return whole.finish(results, maps);
}

/// A norm's ops came first in its matmul's fusion, and its inputs last.
static FusionOp asPrologue(FusionOp fusion, Stage norm, Stage matmul) {
  Arguments ofNorm, inputs;
  ofNorm.insert_range(argumentsOf(norm, {}));
  inputs.insert_range(argumentsOf(matmul, ofNorm));
  inputs.insert_range(ofNorm);
  FlatFusion flat = startLike(fusion, inputs);
  flat.copyBody(norm);
  flat.copyBody(matmul);
  return flat.finish(fusion.getYielded(), matmul.getMaps().getValue());
}

static Value endStage(OpBuilder &b, Value value) {
  return MaterializeOp::create(b, value.getLoc(), value.getType(), value);
}

/// The first of the ops that unpack a chain's weights, which end at `value`.
static Operation *firstOpBehind(Value value) {
  Operation *first = value.getDefiningOp();
  for (Value operand : first ? first->getOperands() : ValueRange())
    if (Operation *op = firstOpBehind(operand);
        op && op->isBeforeInBlock(first))
      first = op;
  return first;
}

/// In a chain, an `atlas.materialize` ended each stage. A matmul's left operand
/// was a stage too, and so was its result if a reduction followed.
static void appendToChain(FlatFusion &chain, Stage stage) {
  IRMapping &copies = chain.copies;
  for (Operation &op : stage.getBody()->without_terminator()) {
    if (auto copy = dyn_cast<MaterializeOp>(op)) {
      copies.map(copy.getResult(), copies.lookup(copy.getInput()));
      continue;
    }
    auto matmul = dyn_cast<MatmulOp>(chain.b.clone(op, copies));
    if (!matmul)
      continue;
    Value source = matmul.getLhs();
    while (auto reshape = source.getDefiningOp<ReshapeOp>())
      source = reshape.getInput();
    if (Operation *unpacking = firstOpBehind(matmul.getRhs());
        unpacking && !source.getDefiningOp<MaterializeOp>()) {
      OpBuilder before(unpacking);
      matmul.getLhsMutable().set(endStage(before, matmul.getLhs()));
    }
    if (!stage.getOps<ReduceOp>().empty())
      copies.map(op.getResult(0), endStage(chain.b, matmul));
  }
  for (auto [result, yielded] :
       llvm::zip_equal(stage->getResults(), stage.getYielded()))
    copies.map(result, endStage(chain.b, copies.lookup(yielded)));
}

/// A chain's results were mapped from a domain of rows by columns.
static Attribute mapFromRows(Value result, const Expr &rows) {
  Shape extents = shapeOf(result);
  ArrayRef<Expr> shape = extents;
  size_t axes = 0;
  while (axes < shape.size() && product(shape.take_front(axes)) != rows)
    ++axes;
  Shape domain{rows, product(shape.drop_front(axes))};
  Index point = identityIndex(domain);
  Index index = delinearize(point[0], shape.take_front(axes));
  index.append(delinearize(point[1], shape.drop_front(axes)));
  return MapAttr::get(result.getContext(), domain, index);
}

static FusionOp asChain(const StageGraph &graph, Stage firstMatmul) {
  Arguments inputs;
  for (Stage stage : graph.stages())
    inputs.insert_range(argumentsOf(stage, inputs));
  FlatFusion chain = startLike(graph.fusion(), inputs);
  for (Stage stage : graph.stages())
    appendToChain(chain, stage);
  Expr rows = product(firstMatmul.getDomain().drop_back());
  OperandRange results = graph.fusion().getYielded();
  return chain.finish(results, llvm::map_to_vector(results, [&](Value result) {
                        return mapFromRows(result, rows);
                      }));
}

/// A chain's matmuls, and no others, read weights that are packed in 8 axes.
static bool isOfChain(Stage stage) {
  constexpr int64_t packedRank = 8;
  return isa_and_present<MatmulOp>(stage.getAnchor()) &&
         llvm::any_of(argumentsOf(stage, {}), [](Value argument) {
           return rankOf(argument) == packedRank;
         });
}

/// A reader of a state that grows in place also took the new rows, last, so as
/// to be launched after their writer.
static FusionOp withAppendedRows(FusionOp fusion) {
  SmallVector<AppendOp> appends;
  for (Value input : fusion.getInputs())
    if (auto append = input.getDefiningOp<AppendOp>();
        append && isa<BlockArgument>(append.getInput()))
      appends.push_back(append);
  std::ranges::sort(appends, {}, [](AppendOp append) {
    return positionOf(append.getInput());
  });
  FusionOp copy = fusion.clone();
  for (AppendOp append : appends)
    if (Value rows = append.getRows();
        !llvm::is_contained(copy.getInputs(), rows)) {
      copy.getInputsMutable().append(rows);
      copy.getBody()->addArgument(rows.getType(), rows.getLoc());
    }
  return copy;
}

SmallVector<OwningOpRef<FusionOp>> rebuild(FusionOp fusion) {
  constexpr size_t maxNested = 4;
  StageGraph graph(fusion);
  ArrayRef<Stage> stages = graph.stages();
  const Stage *firstOfChain = llvm::find_if(stages, isOfChain);
  SmallVector<OwningOpRef<FusionOp>> forms;
  if (!fusion.hasStageOps()) {
    forms.push_back(withAppendedRows(fusion));
  } else if (firstOfChain != stages.end()) {
    forms.push_back(asChain(graph, *firstOfChain));
  } else if (graph.edges().empty() && stages.size() <= maxNested) {
    // Their order was the function's, which merging does not keep.
    auto order = llvm::to_vector(llvm::seq(stages.size()));
    do
      forms.push_back(asNestedFusions(graph, order));
    while (std::ranges::next_permutation(order).found);
  } else if (stages.size() == 2) {
    forms.push_back(asPrologue(fusion, stages[0], stages[1]));
  }
  return forms;
}

} // namespace atlas::format1
