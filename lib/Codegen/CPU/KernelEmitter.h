//===- KernelEmitter.h - What every CPU kernel is written with ------------===//
//
// The element emitter, with tasks, loops that leave no remainder behind, and
// matrices in the thread's scratch memory. A whole kernel for a vector:
//
//   e.forEachTask({ceilDiv(size, 4096)}, [&](ArrayRef<Expr> task) {
//     Block block = e.block(task[0] * 4096, 4096, size);
//     e.sweep(block.count, [&](const Expr &i) { // Vectors, then scalars.
//       e.storeResults({block.first + i});
//     });
//   });
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_CPU_KERNELEMITTER_H
#define ATLAS_LIB_CODEGEN_CPU_KERNELEMITTER_H

#include "lib/Codegen/ElementEmitter.h"
#include "lib/Device/Device.h"

namespace atlas::cpu {

using Values = llvm::SmallVector<mlir::Value>;

constexpr int64_t cacheLineBytes = 64;

/// Part of an axis.
struct Block {
  Expr first, count;
};

/// The part of a sweep that is taken `lanes` at a time.
struct SweepPart {
  Expr first, limit;
  int64_t lanes;
};

/// The parts that cover [0, count) with each of `widths` in turn, less those
/// that are certainly empty. The widths are falling powers of two.
llvm::SmallVector<SweepPart, 3> sweepParts(const Expr &count,
                                           llvm::ArrayRef<int64_t> widths);

inline Expr roundUp(const Expr &value, int64_t unit) {
  return ceilDiv(value, unit) * unit;
}

/// Rows of f32 in scratch memory.
struct Matrix {
  int64_t start, stride, rows;
};

class KernelEmitter : public ElementEmitter {
public:
  /// What the entry point is given, besides the fusion's environment.
  struct Call {
    /// The range of tasks, as `index` values.
    Value begin, end;
    /// A `memref<?xf32>`.
    Value scratch;
    /// An i32, for a fusion of assertions: see FirstErrorArgument.
    Value firstError;
  };
  using Body = llvm::function_ref<void(const Expr &)>;

  KernelEmitter(CodeBuilder &builder, FusionOp fusion,
                mlir::ValueRange environment, const Call &call,
                const Device &device, bool checked);

  const Device &device() const { return target; }
  /// The width of the vectors that `sweep` and `clear` use. It starts as that
  /// of the device's registers.
  void setVectorLanes(int64_t lanes) { vectorLanes = lanes; }

  /// Gives the kernel a task for each index of `grid`. Call it once.
  void forEachTask(llvm::ArrayRef<Expr> grid,
                   llvm::function_ref<void(Coordinates)> body);
  Expr taskCount() const { return tasks; }
  int64_t scratchBytes() const;

  /// `size` elements of an axis of `extent`, or as many as are left. `first` is
  /// a multiple of `size`, below `extent`.
  Block block(const Expr &first, int64_t size, const Expr &extent);
  /// `value`, which is in [0, bound], computed once, at this point.
  Expr pin(const Expr &value, int64_t bound, int64_t multipleOf = 1);
  /// `position`, or where that is past `count` elements, the last of them. With
  /// a `unit`, positions are multiples of that.
  Expr clampBelow(const Expr &position, const Expr &count, int64_t unit = 1);

  /// emitFor, but with no loop where there is certainly one step or none.
  Values loop(const Expr &first, const Expr &limit, int64_t step,
              mlir::ValueRange initial, LoopBody body);
  void loop(const Expr &first, const Expr &limit, int64_t step, Body body);
  /// Calls `body` on each part of [0, count). Its argument has the lane.
  void sweep(const Expr &count, llvm::ArrayRef<int64_t> widths, Body body);
  /// The same in whole registers, and then in the widest vectors that divide
  /// `count`.
  void sweep(const Expr &count, Body body);
  /// Those widths.
  llvm::SmallVector<int64_t, 3> widthsFor(const Expr &count) const;
  /// Either body, or only the one that is certain.
  void ifLess(const Expr &lhs, const Expr &rhs, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise = nullptr);

  /// Uninitialised. Rows are exactly `stride` apart.
  Matrix allocate(int64_t rows, int64_t stride);
  /// With rows that start on cache lines, in different sets, and that have room
  /// for a vector beyond their ends.
  Matrix allocatePadded(int64_t rows, int64_t columns);
  Value read(const Matrix &matrix, const Expr &row, const Expr &column);
  void write(const Matrix &matrix, const Expr &row, const Expr &column,
             Value value);
  /// An array of `count` i64 in scratch memory, and one of its elements.
  Matrix allocateWords(int64_t count) { return allocate(count, 2); }
  Value readWord(const Matrix &words, const Expr &position);
  void writeWord(const Matrix &words, const Expr &position, Value word);
  /// Zeroes the rows [first, limit), through the vector that holds the last of
  /// `columns`.
  void clear(const Matrix &matrix, const Expr &first, const Expr &limit,
             const Expr &columns);

  /// The memref that matrices lie in.
  Value scratch() const { return call.scratch; }
  Value firstError() const { return call.firstError; }
  /// The bytes of a memref, as one of other elements.
  Value reinterpret(Value buffer, mlir::Type element);
  /// Starts an element of a memref on its way to L2. It need not exist.
  void prefetch(Value buffer, const Expr &offset);
  /// The memref of one of the fusion's results.
  Value resultBuffer(unsigned result) const { return results[result]; }

  /// An f32, or a vector of it.
  Value real(double value, int64_t lanes = 1);
  /// `x * y + z`, with the lanes of `z`; rounded once where there is an FMA.
  Value multiplyAdd(Value x, Value y, Value z);
  /// Combines the lanes of `value`, half against half, until `lanes` are left.
  Value reduceLanes(Value value, int64_t lanes,
                    llvm::function_ref<Value(Value, Value)> combine);
  /// The same for a reduction, down to a scalar.
  Value foldLanes(ReduceKind kind, mlir::Type element, Value value);

  /// Where a convolution reads.
  struct Tap {
    /// The input's coordinates, less the channel.
    Index pixel;
    /// Whether that is no padding; null if it never is.
    Value isInside;
  };
  /// For the result's `pixel` and the element `window` of the filter's window.
  Tap tapOf(ConvOp conv, Coordinates pixel, Coordinates window);
  /// Runs `then` if `condition` holds, as a null one does, or else `otherwise`.
  void branch(Value condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise);

private:
  Values results;
  Call call;
  const Device &target;
  Expr tasks;
  int64_t scratchElements = 0;
  int64_t vectorLanes;
};

} // namespace atlas::cpu

#endif // ATLAS_LIB_CODEGEN_CPU_KERNELEMITTER_H
