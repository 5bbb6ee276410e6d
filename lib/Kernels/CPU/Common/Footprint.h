//===- Footprint.h - How a kernel's loops walk through memory -------------===//
//
// Loop orders are chosen so that vectors run along the axis in which the
// largest tensors are contiguous.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_FOOTPRINT_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_FOOTPRINT_H

#include "lib/Analysis/Indexing.h"

namespace atlas::cpu {

/// How a kernel walks one stored tensor.
struct Stream {
  /// In elements, as a function of the loops' index variables.
  Expr offset;
  int64_t elements;

  /// How far the offset moves with the first step of `variable`.
  Expr step(const Expr &variable) const;
};

/// Null if there is none.
const Stream *largest(llvm::ArrayRef<Stream> streams);

/// The streams behind some values. Past an op that shifts its index, such as a
/// pad, they keep the right strides but not the right offsets.
class Footprint {
public:
  llvm::SmallVector<Stream> streams;
  /// Whether only views and elementwise ops were passed.
  bool isExact = true;

  Footprint() = default;
  /// The fusion's results, first to last, and then all that it reads.
  explicit Footprint(FusionOp fusion);

  void read(mlir::Value value, llvm::ArrayRef<Expr> index);

private:
  void add(const Access &access) {
    streams.push_back({access.offset(), elementCount(access.tensor).hint()});
  }

  llvm::DenseMap<mlir::Value, llvm::SmallVector<Index, 1>> seen;
};

/// Whether the largest stored tensor behind `value[index]` is contiguous along
/// the index variable `variable`.
bool runsAlong(mlir::Value value, llvm::ArrayRef<Expr> index,
               const Expr &variable);

/// Axes of the domain that one loop runs over, in row-major order.
struct AxisGroup {
  llvm::SmallVector<int64_t, 4> axes;
  Shape shape;

  Expr extent() const { return product(shape); }
  /// The widest vectors, of at most `maxLanes`, that the extent can fill.
  int64_t vectorLanes(int64_t maxLanes) const;
  /// Sets the group's coordinates of `point` to those of step `position`.
  void place(const Expr &position, Index &point) const;
};

/// Sorts the axes of a fusion's domain into groups.
class AxisSorter {
public:
  using Axes = llvm::SmallVector<int64_t, 4>;

  explicit AxisSorter(FusionOp fusion)
      : footprint(fusion), domain(fusion.getDomain()),
        point(identityIndex(domain)) {}

  /// The axis among `axes` along which `stream` has stride 1.
  std::optional<int64_t> contiguousAxis(const Stream &stream,
                                        const Axes &axes) const;
  /// Takes `axis`, or else the last, out of `axes`, with as many of the axes
  /// before it as every stream walks as one.
  AxisGroup takeRun(Axes &axes, std::optional<int64_t> axis) const;
  AxisGroup group(llvm::ArrayRef<int64_t> axes) const;
  /// `axes`, less those of extent 1.
  Axes nonUnit(Axes axes) const;

  Footprint footprint;
  llvm::ArrayRef<Expr> domain;
  Index point;

private:
  bool continues(int64_t axis, const AxisGroup &run) const;
};

inline int64_t powerOfTwoFloor(int64_t value) {
  return static_cast<int64_t>(llvm::bit_floor(static_cast<uint64_t>(value)));
}

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_FOOTPRINT_H
