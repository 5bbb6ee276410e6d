//===- Cpu.h - What the CPU's schedules and kernels agree on --------------===//
//
// A CPU kernel is a list of independent tasks, each a block of the domain. The
// blocks and the order of every sum depend on the schedule alone, so a result
// has the same bits on any number of threads.
//
// This header says how a family sees its fusion: which axes make up each loop,
// and which matrices a contraction multiplies. The families' files give their
// parameters.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_CPU_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_CPU_H

#include "lib/Analysis/Indexing.h"
#include "lib/Device/Device.h"

namespace atlas::cpu {

struct InstructionSet {
  /// LLVM's name for it.
  llvm::StringRef name;
  /// What a processor needs beyond the x86-64 baseline.
  llvm::ArrayRef<llvm::StringLiteral> features;
  /// The f32 elements in a vector register, and the number of such registers.
  int64_t lanes, registers;

  bool hasFma;

  /// For one of the CPU's targets.
  static const InstructionSet &of(const Device &target);
};

/// Whether the largest stored tensor behind `value[index]` has neighbours in
/// memory along the index variable `variable`.
bool runsAlong(mlir::Value value, llvm::ArrayRef<Expr> index,
               const Expr &variable);

//===----------------------------------------------------------------------===//
// Loops and reductions
//===----------------------------------------------------------------------===//

/// Axes of the domain that one loop runs over, in row-major order.
struct AxisGroup {
  llvm::SmallVector<int64_t, 4> axes;
  Shape shape;

  Expr extent() const { return product(shape); }
  /// Sets the group's coordinates of `point` to those of step `position`.
  void place(const Expr &position, Index &point) const;
};

/// Vectors run along the columns, as the first result does. Where a large
/// tensor runs along another axis, the nest `crosses`, and the rows are that
/// axis.
struct LoopNest {
  AxisGroup outer, rows, columns;
  bool crosses = false;

  static LoopNest of(FusionOp fusion);
};

/// Vectors run along the inner reduced axes or, `across`, the inner kept ones.
struct ReductionNest {
  AxisGroup outerKept, innerKept, outerReduced, innerReduced;
  bool across = false;
  /// Whether every vector is read and written whole.
  bool isDense = false;

  static ReductionNest of(FusionOp fusion);
};

//===----------------------------------------------------------------------===//
// Contractions
//===----------------------------------------------------------------------===//

/// The columns in a panel: a cache line of f32. Every instruction set reads the
/// same panels, so an artifact holds its weights once.
constexpr int64_t panelColumns = 16;
/// With no more rows or columns than this, a matmul is a few dot products.
constexpr int64_t maxDotProducts = 4;

/// A matrix in which each row of each panel is dense. Packed weights are
/// [panel][row][16], and a row-major matrix has a `panelStride` of 16.
struct PanelLayout {
  Expr panelStride, rowStride;

  Expr offset(const Expr &row, const Expr &column) const {
    return floorDiv(column, panelColumns) * panelStride + row * rowStride +
           mod(column, panelColumns);
  }
};

/// A matmul or a convolution as `batches` products of a `rows` x `depth` matrix
/// and a `depth` x `columns` one. A convolution has a batch for each group, a
/// row for each pixel of its result, and a column for each filter of a group.
class Contraction {
public:
  Expr batches, rows, columns, depth;

  /// None unless the fusion's anchor is such an op, is computed in f32 and
  /// isn't empty, and the fusion has no reduction.
  static std::optional<Contraction> of(FusionOp fusion);
  /// The same for any op, which may be null.
  static std::optional<Contraction> of(mlir::Operation *op);

  mlir::Value lhs() const { return op->getOperand(0); }
  mlir::Value rhs() const { return op->getOperand(1); }
  mlir::Value result() const { return op->getResult(0); }
  /// Null for a matmul.
  ConvOp asConv() const { return mlir::dyn_cast<ConvOp>(op); }

  /// For a matmul alone: a convolution's left matrix is not a view.
  Index lhsIndex(const Expr &batch, const Expr &row, const Expr &k) const;
  Index rhsIndex(const Expr &batch, const Expr &k, const Expr &column) const;
  Index resultIndex(const Expr &batch, const Expr &row,
                    const Expr &column) const;

  /// A convolution whose filters read one channel each.
  bool isDepthwise() const;
  bool lhsRunsAlongRows() const;
  bool lhsRunsAlongDepth() const;
  bool rhsRunsAlongDepth() const;
  /// Whether the left matrix is stored already as dense rows of f32.
  bool lhsIsAsGoodAsPacked() const;
  /// How each right matrix is stored, if that is in panels of which even the
  /// last can be read whole.
  std::optional<PanelLayout> rhsPanels() const;
  /// Whether a kernel should multiply by those, and not by a copy.
  bool rhsIsAsGoodAsPacked() const;

private:
  mlir::Operation *op = nullptr;
  Shape batchShape, rowShape;
};

/// The patches of 2x2 pixels that cover a convolution's result: [N, down,
/// along].
Shape winogradPatches(ConvOp conv);

/// The accumulators that a product keeps in registers: `rows` rows of `vectors`
/// vectors.
struct RegisterTile {
  int64_t rows, vectors, lanes;

  int64_t columns() const { return vectors * lanes; }

  /// The best for a result of at most these extents.
  static RegisterTile choose(const InstructionSet &set, int64_t rows,
                             int64_t columns);
  /// From the parameters `tile_rows`, `tile_vectors` and `vector`.
  static RegisterTile of(ScheduleAttr schedule);
};

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_CPU_H
