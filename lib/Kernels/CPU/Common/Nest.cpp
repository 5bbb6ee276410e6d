//===- Nest.cpp - Loop orders that follow the grain of memory -------------===//

#include "lib/Kernels/CPU/Common/Cpu.h"

using namespace mlir;

namespace atlas::cpu {

const InstructionSet &InstructionSet::of(const Device &target) {
  static constexpr llvm::StringLiteral features[] = {
      "avx",      "avx2",     "bmi",      "bmi2",    "cx16",
      "f16c",     "fma",      "lzcnt",    "movbe",   "popcnt",
      "sahf",     "sse3",     "sse4.1",   "sse4.2",  "ssse3",
      "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"};
  static constexpr InstructionSet avx512{"x86-64-v4", features, 16, 32, true},
      avx2{"x86-64-v3", {features, std::size(features) - 5}, 8, 16, true},
      sse2{"x86-64", {}, 4, 16, false};
  if (target.name == "cpu_avx512")
    return avx512;
  return target.name == "cpu_avx2" ? avx2 : sse2;
}

namespace {

/// How a kernel walks one stored tensor.
struct Stream {
  Expr offset;
  int64_t elements;

  /// How far the offset moves with the first step of `variable`.
  Expr step(const Expr &variable) const {
    auto atOrigin = [](const Expr &expr) {
      return expr.substitute([](const Atom &atom) {
        return atom.kind == Atom::Index ? std::optional(Expr(0)) : std::nullopt;
      });
    };
    if (variable.isConstant())
      return 0;
    return atOrigin(offset.substitute(variable, 1)) - atOrigin(offset);
  }
};

/// The streams behind some values. Past an op that shifts its index, they keep
/// the right directions but not the right places.
class Footprint {
public:
  SmallVector<Stream> streams;
  /// Whether only views and elementwise ops were passed.
  bool isExact = true;

  Footprint() = default;
  /// The fusion's results, first to last, and then all that it reads.
  explicit Footprint(FusionOp fusion);

  void read(Value value, ArrayRef<Expr> index);

private:
  void add(const Access &access) {
    streams.push_back(
        {access.offset(), elementCount(access.tensor).upperBound()});
  }

  DenseMap<Value, SmallVector<Index, 1>> seen;
};

/// Sorts the axes of a fusion's domain into groups.
class AxisSorter {
public:
  using Axes = SmallVector<int64_t, 4>;

  explicit AxisSorter(FusionOp fusion)
      : footprint(fusion), domain(fusion.getDomain()),
        point(identityIndex(domain)) {}

  /// The axis among `axes` that `stream` runs along.
  std::optional<int64_t> grainOf(const Stream &stream, const Axes &axes) const;
  /// Takes `axis`, or else the last, out of `axes`, with as many of the axes
  /// before it as every stream walks as one.
  AxisGroup takeRun(Axes &axes, std::optional<int64_t> axis) const;
  AxisGroup group(ArrayRef<int64_t> axes) const;
  /// `axes`, less those of extent 1.
  Axes nonUnit(Axes axes) const;

  Footprint footprint;
  ArrayRef<Expr> domain;
  Index point;

private:
  bool continues(int64_t axis, const AxisGroup &run) const;
};

} // namespace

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
  if (keepsIndex || isa<ConcatOp, PadOp, PoolOp>(op))
    for (Value operand : op->getOperands())
      if (rankOf(operand) == std::ssize(access.index))
        read(operand, access.index);
}

static const Stream *largest(ArrayRef<Stream> streams) {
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

std::optional<int64_t> AxisSorter::grainOf(const Stream &stream,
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

LoopNest LoopNest::of(FusionOp fusion) {
  AxisSorter sorter(fusion);
  ArrayRef<Stream> streams = sorter.footprint.streams;
  auto axes = sorter.nonUnit(
      llvm::to_vector<4>(llvm::seq<int64_t>(std::ssize(sorter.domain))));
  LoopNest nest;
  nest.columns = sorter.takeRun(axes, sorter.grainOf(streams.front(), axes));

  SmallVector<Stream> crossing;
  for (const Stream &stream : streams)
    if (sorter.grainOf(stream, axes) &&
        stream.step(sorter.point[nest.columns.axes.back()]).upperBound() > 1)
      crossing.push_back(stream);
  nest.crosses = !crossing.empty();
  if (nest.crosses)
    nest.rows = sorter.takeRun(axes, sorter.grainOf(*largest(crossing), axes));
  (nest.crosses ? nest.outer : nest.rows) = sorter.group(axes);
  return nest;
}

ReductionNest ReductionNest::of(FusionOp fusion) {
  AxisSorter sorter(fusion);
  ArrayRef<Stream> streams = sorter.footprint.streams;
  ReducedAxes axes = ReducedAxes::of(fusion).value_or(ReducedAxes());
  auto kept = sorter.nonUnit(axes.kept), reduced = sorter.nonUnit(axes.reduced);
  const Stream *main = largest(streams.drop_front(fusion.getNumResults()));
  if (!main)
    main = largest(streams);

  ReductionNest nest;
  std::optional<int64_t> keptGrain = sorter.grainOf(*main, kept);
  nest.across = keptGrain.has_value();
  if (nest.across) {
    nest.innerKept = sorter.takeRun(kept, keptGrain);
    nest.outerKept = sorter.group(kept);
  } else {
    nest.innerKept = sorter.group(kept);
    nest.innerReduced = sorter.takeRun(reduced, sorter.grainOf(*main, reduced));
  }
  nest.outerReduced = sorter.group(reduced);

  ArrayRef<int64_t> run =
      (nest.across ? nest.innerKept : nest.innerReduced).axes;
  nest.isDense = sorter.footprint.isExact && !run.empty() &&
                 llvm::all_of(streams, [&](const Stream &stream) {
                   auto stride =
                       stream.offset.strideOf(sorter.point[run.back()]);
                   return stride == Expr(0) || stride == Expr(1);
                 });
  return nest;
}

} // namespace atlas::cpu
