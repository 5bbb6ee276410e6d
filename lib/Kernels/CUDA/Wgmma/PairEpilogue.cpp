//===- PairEpilogue.cpp - Neighbouring columns, combined in an epilogue ---===//

#include "lib/Kernels/CUDA/Wgmma/PairEpilogue.h"

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas {

bool PairEpilogue::mayBe(Stage stage) {
  return !kernelOwner(stage) && isPointwise(stage) &&
         llvm::any_of(stage.getOps<SliceOp>(), [](SliceOp slice) {
           return !slice.getSteps().empty() && slice.getSteps().back() == 2;
         });
}

Index PairEpilogue::point(const Expr &b, const Expr &m,
                          const Expr &pair) const {
  return delinearize((b * c.rows() + m) * floorDiv(c.columns(), 2) + pair,
                     stage().getDomain());
}

std::optional<PairEpilogue> PairEpilogue::of(const Contraction &c, Stage stage,
                                             Value edge) {
  if (!mayBe(stage) || c.groups() != 1 || !c.columns().isMultipleOf(2) ||
      elementCount(edge) != c.tiles(1, 1) ||
      product(stage.getDomain()) * 2 != elementCount(edge))
    return std::nullopt;
  PairEpilogue epilogue(c, stage, edge);
  Index at = identityIndex({c.batches(), c.rows(), floorDiv(c.columns(), 2)});
  Index point = epilogue.point(at[0], at[1], at[2]);
  auto isAt = [&](const Access &read, int64_t parity) {
    Access computed{edge, c.stage().getResultIndex(
                              cast<OpResult>(edge).getResultNumber(),
                              c.point(at[0], at[1], at[2] * 2 + parity))};
    return read.offset().compose(point) == computed.offset() &&
           (computed.offset() - parity).isMultipleOf(2);
  };
  for (const Access &read : pointwiseReads(stage))
    if (read.tensor == edge && !isAt(read, 0) && !isAt(read, 1))
      return std::nullopt;
  return epilogue;
}

void PairEpilogue::emit(KernelWriter &writer, int64_t lanes) const {
  auto combine = [&](ElementEmitter &e, ArrayRef<Expr> at, Value pairs) {
    CodeBuilder &b = e.builder();
    e.provide(edge, [&](ArrayRef<Expr> index) {
      Expr offset = e.atLane(Access{edge, Index(index)}.offset(), 0);
      SmallVector<Value> picked;
      for (int64_t i = offset.isMultipleOf(2) ? 0 : 1; i < lanes; i += 2)
        picked.push_back(b.create<vector::ExtractOp>(pairs, i));
      Value stored = picked.front();
      if (picked.size() > 1)
        stored = b.create<vector::FromElementsOp>(
            laneType(stored.getType(), lanes / 2), picked);
      return fromStorage(b, stored, elementTypeOf(edge));
    });
    e.storeResults(reader,
                   point(at[0], at[1], floorDiv(at[2], 2) + e.lane(lanes / 2)));
  };
  addEpilogueInto(writer, c, {Axis::N, lanes}, edge, combine);
}

} // namespace atlas
