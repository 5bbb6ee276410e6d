//===- Footprint.cpp - How a kernel's loops walk through memory -----------===//

#include "lib/Kernels/CPU/Common/Footprint.h"

using namespace mlir;

namespace atlas::cpu {

Expr Stream::step(const Expr &variable) const {
  auto atOrigin = [](const Expr &expr) {
    return expr.substitute([](const Atom &atom) {
      return atom.kind == Atom::Index ? std::optional(Expr(0)) : std::nullopt;
    });
  };
  if (variable.isConstant())
    return 0;
  return atOrigin(offset.substitute(variable, 1)) - atOrigin(offset);
}

Footprint::Footprint(FusionOp fusion) {
  Index point = identityIndex(fusion.getDomain());
  for (OpResult result : fusion.getResults())
    add({result, fusion.getResultIndex(result.getResultNumber(), point)});
  for (auto [result, value] : llvm::enumerate(fusion.getYielded()))
    read(value, fusion.getResultIndex(result, point));
  for (ReduceOp reduce : fusion.getOps<ReduceOp>())
    read(reduce.getInput(), point);
}

void Footprint::read(Value value, ArrayRef<Expr> index) {
  Access access = resolveViews(value, index);
  if (llvm::is_contained(seen[access.tensor], access.index))
    return;
  seen[access.tensor].push_back(access.index);
  Operation *op = access.tensor.getDefiningOp();
  if (!op)
    return add(access);
  if (isa<ConstantOp, SizeOp, ReduceOp>(op))
    return;
  bool keepsIndex = isElementwise(op) || isa<MaterializeOp>(op);
  isExact &= keepsIndex;
  if (auto gather = dyn_cast<GatherOp>(op)) {
    // The gathered axis has no stride that is known.
    Index inner = access.index;
    auto *axis = inner.begin() + gather.getAxis();
    inner.insert(inner.erase(axis, axis + rankOf(gather.getIndices())), 0);
    return read(gather.getInput(), inner);
  }
  if (keepsIndex || isa<ConcatOp, PadOp, PoolOp>(op))
    for (Value operand : op->getOperands())
      if (rankOf(operand) == std::ssize(access.index))
        read(operand, access.index);
}

const Stream *largest(ArrayRef<Stream> streams) {
  return streams.empty() ? nullptr
                         : llvm::max_element(streams, [](auto &a, auto &b) {
                             return a.elements < b.elements;
                           });
}

bool runsAlong(Value value, ArrayRef<Expr> index, const Expr &variable) {
  Footprint footprint;
  footprint.read(value, index);
  const Stream *stream = largest(footprint.streams);
  return stream && stream->step(variable) == 1;
}

std::optional<int64_t> AxisSorter::contiguousAxis(const Stream &stream,
                                                  const Axes &axes) const {
  for (int64_t axis : llvm::reverse(axes))
    if (stream.step(point[axis]) == 1)
      return axis;
  return std::nullopt;
}

bool AxisSorter::continues(int64_t axis, const AxisGroup &run) const {
  return footprint.isExact &&
         llvm::all_of(footprint.streams, [&](const Stream &stream) {
           auto inner = stream.offset.strideOf(point[run.axes.back()]);
           return inner &&
                  stream.offset.strideOf(point[axis]) == *inner * run.extent();
         });
}

AxisGroup AxisSorter::takeRun(Axes &axes, std::optional<int64_t> axis) const {
  if (axes.empty())
    return {};
  auto *last = llvm::find(axes, axis.value_or(axes.back())) + 1;
  auto *first = last - 1;
  while (first != axes.begin() && continues(first[-1], group({first, last})))
    --first;
  AxisGroup run = group({first, last});
  axes.erase(first, last);
  return run;
}

AxisGroup AxisSorter::group(ArrayRef<int64_t> axes) const {
  return {Axes(axes), llvm::map_to_vector<4>(
                          axes, [&](int64_t axis) { return domain[axis]; })};
}

AxisSorter::Axes AxisSorter::nonUnit(Axes axes) const {
  llvm::erase_if(axes, [&](int64_t axis) { return domain[axis] == 1; });
  return axes;
}

void AxisGroup::place(const Expr &position, Index &point) const {
  for (auto [axis, value] : llvm::zip_equal(axes, delinearize(position, shape)))
    point[axis] = value;
}

int64_t AxisGroup::vectorLanes(int64_t maxLanes) const {
  return powerOfTwoFloor(
      std::clamp<int64_t>(extent().upperBound(), 1, maxLanes));
}

} // namespace atlas::cpu
