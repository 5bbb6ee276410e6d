//===- MergeMatmuls.cpp - One matmul for several weights ------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Transforms/Graph/Projections.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_MERGEMATMULSPASS
#include "lib/Transforms/Passes.h.inc"

static bool isWorthMerging(const Projection &projection) {
  constexpr int64_t fewRows = 16, alignment = 8;
  Shape shape = shapeOf(projection.result);
  // A slice has to start where vectors and TMA can read it.
  if (!shape.back().isMultipleOf(alignment))
    return false;
  bool hasEpilogue = anyConsumer(projection.result, [](OpOperand &use) {
    // An upcast is left to its readers.
    Operation *user = use.getOwner();
    if (isa<CastOp>(user) && is16BitFloat(elementTypeOf(use.get())) &&
        elementTypeOf(user->getResult(0)).isF32())
      return !anyConsumer(user->getResult(0), [](OpOperand &next) {
        return llvm::any_of(next.getOwner()->getUsers(),
                            llvm::IsaPred<ReduceOp>);
      });
    return isElementwise(user) || isa<func::ReturnOp>(user);
  });
  return !hasEpilogue || product(ArrayRef(shape).drop_back()).hint() <= fewRows;
}

/// The quantised weights that `matmul` reads a row of for each column, or null.
static DequantizeOp narrowWeights(MatmulOp matmul) {
  auto transpose = matmul.getRhs().getDefiningOp<TransposeOp>();
  auto weights =
      transpose ? transpose.getInput().getDefiningOp<DequantizeOp>() : nullptr;
  return weights && llvm::all_of(weights->getOperands(), isRunInvariant)
             ? weights
             : nullptr;
}

/// What two matmuls must share for their weights to be joined: nothing, unless
/// those are narrow.
static Attribute formatOf(MatmulOp matmul) {
  DequantizeOp weights = narrowWeights(matmul);
  if (!weights)
    return {};
  Builder b(matmul);
  return b.getArrayAttr({weights.getBitsAttr(),
                         b.getIndexAttr(weights.getBlockSize()),
                         TypeAttr::get(elementTypeOf(weights.getScales())),
                         TypeAttr::get(elementTypeOf(weights.getZeros()))});
}

static Value joinWeights(TensorBuilder &b, ArrayRef<Projection> projections) {
  auto join = [&](int64_t axis, auto part) {
    return b.concat(llvm::map_to_vector(projections,
                                        [&](const Projection &projection) {
                                          return copyConstant(
                                              b, part(projection.matmul));
                                        }),
                    axis);
  };
  DequantizeOp first = narrowWeights(projections.front().matmul);
  if (!first)
    return join(1, [](MatmulOp matmul) { return matmul.getRhs(); });
  auto operands =
      llvm::map_to_vector(llvm::seq(first->getNumOperands()), [&](unsigned i) {
        return join(0, [&](MatmulOp matmul) {
          return narrowWeights(matmul)->getOperand(i);
        });
      });
  Shape shape{shapeOf(operands.front()).front(), shapeOf(first).back()};
  return b.transpose(b.rebuild(first, operands, shape, elementTypeOf(first)),
                     {1, 0});
}

static void merge(ArrayRef<Projection> projections) {
  MatmulOp first = projections.front().matmul;
  TensorBuilder b(first);
  Type element = elementTypeOf(first);
  SmallVector<Value> biases;
  SmallVector<Location> locations;
  for (Projection projection : projections) {
    Value bias = projection.bias ? copyConstant(b, projection.bias)
                                 : b.scalar(element, -0.0);
    biases.push_back(b.broadcastTo(bias, shapeOf(projection.result).back()));
    locations.append({projection.matmul.getLoc(), projection.result.getLoc()});
  }

  b.setLocation(b.getFusedLoc(locations));
  Value merged = b.matmul(first.getLhs(), joinWeights(b, projections), element);
  merged.getDefiningOp<MatmulOp>().setTf32(first.getTf32());
  if (llvm::any_of(projections, [](auto &p) { return p.bias != nullptr; }))
    merged = b.add(merged, b.concat(biases, 0));

  Expr start = 0;
  for (Projection projection : projections) {
    Expr columns = shapeOf(projection.result).back();
    b.setLocation(projection.result.getLoc());
    projection.result.replaceAllUsesWith(
        b.sliceAxis(merged, rankOf(merged) - 1, start, columns));
    start += columns;
  }
}

namespace {
struct MergeMatmulsPass : impl::MergeMatmulsPassBase<MergeMatmulsPass> {
  void runOnOperation() override {
    // Projections merge if they share an input, a result type and a precision.
    llvm::MapVector<std::tuple<Value, Type, unsigned, Attribute>,
                    SmallVector<Projection>>
        siblings;
    for (MatmulOp matmul : getOperation().getOps<MatmulOp>()) {
      if (matmul.getStrict() || rankOf(matmul.getRhs()) != 2 ||
          !(isRunInvariant(matmul.getRhs()) || narrowWeights(matmul)))
        continue;
      if (Projection found = Projection::of(matmul); isWorthMerging(found))
        siblings[{matmul.getLhs(), elementTypeOf(matmul), matmul.getTf32(),
                  formatOf(matmul)}]
            .push_back(found);
    }
    // Each op that a merger makes has the names of all its nodes.
    constexpr size_t maxMerged = 128;
    for (ArrayRef<Projection> rest : llvm::make_second_range(siblings))
      for (; rest.size() > 1;
           rest = rest.drop_front(std::min(rest.size(), maxMerged)))
        merge(rest.take_front(maxMerged));
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
