//===- Schedule.cpp - Loops that read across the grain --------------------===//

#include "lib/Kernels/CUDA/Transpose/Schedule.h"

#include "lib/Kernels/Unported.h"

using namespace mlir;

namespace atlas {

/// The first axis of the run that ends at `last`, along which `offset` is
/// dense. It is `last + 1` if `offset` isn't dense along `last`.
static size_t denseRunStart(const Expr &offset, ArrayRef<Expr> domain,
                            size_t last) {
  Expr stride = 1;
  size_t first = last + 1;
  for (; first > 0; stride *= domain[--first])
    if (domain[first - 1] != 1 &&
        offset.strideOf(Expr::index(first - 1, domain[first - 1])) != stride)
      break;
  return first;
}

/// Whether `argument` is read in one place alone.
static bool hasOneRead(Value argument, ArrayRef<Access> reads) {
  return llvm::count_if(reads, [&](const Access &read) {
           return read.tensor == argument;
         }) == 1;
}

std::optional<Transposition> Transposition::of(FusionOp fusion) {
  constexpr int64_t minSide = 16;
  if (!llvm::all_of(fusion.getBody()->without_terminator(), [](Operation &op) {
        return isView(&op) || isElementwise(&op) || isa<MaterializeOp>(op) ||
               op.getNumOperands() == 0;
      }))
    return std::nullopt;
  ArrayRef<Expr> domain = fusion.getDomain();
  SmallVector<Access> reads = pointwiseReads(fusion);
  for (const Access &read : reads) {
    if (elementCount(read.tensor).upperBound() < product(domain).upperBound() ||
        !hasOneRead(read.tensor, reads))
      continue;
    for (size_t last = 0; last + 1 < domain.size(); ++last) {
      size_t first = denseRunStart(read.offset(), domain, last);
      if (domain[last] == 1 || first > last)
        continue;
      Transposition found{read, product(domain.take_front(first)),
                          product(domain.slice(first, last + 1 - first)),
                          product(domain.drop_front(last + 1))};
      if (found.rows.upperBound() >= minSide &&
          found.columns.upperBound() >= minSide)
        return found;
    }
  }
  return std::nullopt;
}

Schedules transposeSchedules(FusionOp fusion, const Device &target) {
  std::optional<Transposition> found = Transposition::of(fusion);
  if (target.isCpu() || !found)
    return {};
  return {ScheduleAttr::get(
      fusion.getContext(), "transpose",
      {{"read_vector", vectorWidth(fusion, found->rows)},
       {"write_vector", vectorWidth(fusion, fusion.getDomain().back())}})};
}

} // namespace atlas
