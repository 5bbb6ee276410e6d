//===- Interleaving.cpp - Transposing a short axis in registers -----------===//

#include "lib/Kernels/CUDA/Loop/Interleaving.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas {

Index Interleaving::pointAt(const Expr &outer, const Expr &row,
                            const Expr &column) const {
  return delinearize((outer * rows + row) * columns + column,
                     Stage(stage).getDomain());
}

Expr Interleaving::offsetAt(const Expr &outer, const Expr &row,
                            const Expr &column) const {
  return Access{input.tensor, compose(input.index, pointAt(outer, row, column))}
      .offset();
}

/// Whether `offset` steps through the axes from `first` up to `end` as through
/// one, whose stride is `stride`.
static bool runsThrough(const Expr &offset, ArrayRef<Expr> domain, size_t first,
                        size_t end, Expr stride) {
  for (size_t axis = end; axis-- > first; stride *= domain[axis])
    if (domain[axis] != 1 &&
        offset.strideOf(Expr::index(axis, domain[axis])) != stride)
      return false;
  return true;
}

std::optional<Interleaving> Interleaving::of(Stage stage) {
  // The stage's code is repeated for each row.
  constexpr int64_t maxRows = 49, maxCopiedOps = 128, minColumns = 16;
  if (kernelOwner(stage) || !isPointwise(stage))
    return std::nullopt;
  int64_t copied = 1 + llvm::count_if(*stage.getBody(), [](Operation &op) {
                     return isElementwise(&op);
                   });
  ArrayRef<Expr> domain = stage.getDomain();
  SmallVector<Access> reads = pointwiseReads(stage);
  for (const Access &read : reads) {
    if (elementCount(read.tensor) != product(domain) ||
        llvm::count(llvm::map_range(reads, std::mem_fn(&Access::tensor)),
                    read.tensor) > 1)
      continue;
    Expr offset = read.offset();
    for (size_t end = 1; end < domain.size(); ++end)
      for (size_t first = 0; first < end; ++first) {
        int64_t rows =
            product(domain.slice(first, end - first)).asConstant().value_or(0);
        Expr columns = product(domain.drop_front(end));
        if (rows > 1 && rows <= maxRows && rows * copied <= maxCopiedOps &&
            columns.hint() >= minColumns &&
            runsThrough(offset, domain, first, end, 1) &&
            runsThrough(offset, domain, end, domain.size(), rows))
          return Interleaving{stage, read, rows, columns};
      }
  }
  return std::nullopt;
}

int64_t Interleaving::widestVector() const {
  constexpr int64_t maxBytes = 256;
  int64_t vector = vectorWidth(stage, Stage(stage).getDomain().back());
  while (vector > 1 &&
         vector * rows * byteWidth(elementTypeOf(input.tensor)) > maxBytes)
    vector /= 2;
  return vector;
}

void Interleaving::emit(ElementEmitter &emitter, const Expr &position,
                        int64_t vector) const {
  CodeBuilder &b = emitter.builder();
  Expr count = floorDiv(product(Stage(stage).getDomain()), rows);
  Index at = delinearize(position, {floorDiv(count, columns), columns});
  Expr start = offsetAt(at[0], 0, 0) + at[1] * rows;
  Value buffer = emitter.bufferOf(cast<BlockArgument>(input.tensor));
  SmallVector<Value> loaded;
  for (int64_t part : llvm::seq(rows))
    loaded.push_back(emitter.load(buffer,
                                  start + part * vector + emitter.lane(vector),
                                  elementCount(input.tensor)));

  for (int64_t row : llvm::seq(rows)) {
    Value value = loaded[row];
    if (vector > 1) {
      SmallVector<Value> lanes;
      for (int64_t place = row; place < rows * vector; place += rows)
        lanes.push_back(b.create<vector::ExtractOp>(loaded[place / vector],
                                                    place % vector));
      value = b.create<vector::FromElementsOp>(value.getType(), lanes);
    }
    emitter.define(input.tensor,
                   fromStorage(b, value, elementTypeOf(input.tensor)));
    emitter.storeResults(stage,
                         pointAt(at[0], row, at[1] + emitter.lane(vector)));
  }
}

} // namespace atlas
