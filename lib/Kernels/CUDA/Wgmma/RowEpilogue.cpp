//===- RowEpilogue.cpp - Row reductions in a contraction's epilogue -------===//

#include "lib/Kernels/CUDA/Wgmma/RowEpilogue.h"

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

static constexpr std::array<StringLiteral, 4> totalNames{"first", "second",
                                                         "third", "fourth"};

bool RowEpilogue::mayBe(Stage stage) {
  return EpilogueStage::mayBe(stage) &&
         product(ReducedAxes::of(stage)->reducedShape).upperBound() <=
             maxColumns &&
         llvm::range_size(stage.getOps<ReduceOp>()) <= totalNames.size();
}

std::optional<RowEpilogue> RowEpilogue::of(const Contraction &c, Stage stage,
                                           Value edge) {
  if (!mayBe(stage) || !c.columns().isConstant() ||
      !c.columns().isMultipleOf(8))
    return std::nullopt;
  std::optional<EpilogueStage> rows = EpilogueStage::of(c, stage, edge);
  if (!rows || !rows->reducesAlong(Axis::N))
    return std::nullopt;
  return RowEpilogue(std::move(*rows));
}

void RowEpilogue::emit(KernelWriter &writer, int64_t lanes) const {
  const Contraction &c = contraction();
  SmallVector<ReduceOp> reductions(stage().getOps<ReduceOp>());
  Type element = elementTypeOf(edge());
  Type real = Float32Type::get(element.getContext());
  // Each hook takes the edge's elements, and the totals that are known by then.
  auto hook = [&](StringRef name, size_t totals) {
    Hook result{
        name,
        {{"b", c.batches()}, {"m", c.rows()}, {"n", c.columns(), lanes}},
        {{"x", storageType(element), lanes}}};
    for (StringRef total : ArrayRef(totalNames).take_front(totals))
      result.values.push_back({total, real});
    return result;
  };
  auto enter = [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
    e.define(edge(), fromStorage(e.builder(), values.front(), element));
    for (auto [reduce, total] : llvm::zip(reductions, values.drop_front()))
      e.define(reduce, total);
    return point(at[0], at[1], at[2] + e.lane(lanes));
  };
  auto isPerRow = [&](unsigned result) {
    return ReducedAxes::isPerRow(stage(), result);
  };

  for (auto [number, reduce] : llvm::enumerate(reductions)) {
    ReduceKind kind = reduce.getKind();
    Value input = reduce.getInput();
    writer.addMember(llvm::formatv(
        "\nstatic ATLAS_DEVICE {0} combiner({1}) {{ return {{}; }",
        combinerName(kind, real),
        llvm::join(SmallVector<StringRef>(number, "float"), ", ")));
    writer.addHook(
        hook("term", number),
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
          Value terms = e.element(input, enter(e, at, values));
          return emitCombineLanes(e.builder(), kind, real,
                                  broadcastLanes(e.builder(), terms, lanes));
        });
  }
  writer.addSplitHook(
      hook("storePoints", reductions.size()), "fetchPoints", "FetchedPoints",
      /*withConstants=*/false,
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
        e.storeResults(stage(), enter(e, at, values), std::not_fn(isPerRow));
        return Value();
      });
  writer.addHook(hook("storeRow", reductions.size()),
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
                   enter(e, at, values);
                   e.storeResults(stage(), point(at[0], at[1], 0), isPerRow);
                   return Value();
                 });
  addConstants(writer, "int",
               {{"reductions", std::ssize(reductions)},
                {"rowLength", c.columns().constantTerm()}});
}

} // namespace atlas
