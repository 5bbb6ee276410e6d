//===- ElementEmitter.h - A fusion's body as code -------------------------===//
//
// Emits the `arith`, `math`, `scf`, `memref` and `vector` ops that compute any
// value of a fusion's body at any index. Views cost nothing: they only rewrite
// the index. Every op has such a plain form, even a contraction. A kernel
// family computes the heavy values in its own way, hands them over with
// `define`, and lets the emitter do all that is fused around them. A matmul's
// epilogue, for eight columns at once:
//
//   Expr m = emitter.variable(row, M), n = emitter.variable(column, N, 8);
//   emitter.define(matmul.getResult(), accumulators);       // vector<8xf32>
//   emitter.storeResults({m, n + emitter.lane(8)});
//
// An element whose index uses the lane may be a vector; all others are scalars.
// Elements are in their compute type (see Arithmetic.h), and each is emitted
// once for as long as it stays in scope.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_ELEMENTEMITTER_H
#define ATLAS_LIB_CODEGEN_ELEMENTEMITTER_H

#include "lib/Codegen/IndexEmitter.h"

namespace atlas {

struct ElementOptions {
  /// Guard every access with a `cf.assert`.
  bool checked = false;
  /// A vector access must start at a multiple of its size, as on a GPU.
  bool alignedVectors = true;
};

/// Loads the dialects that emitters build.
void loadCodegenDialects(mlir::MLIRContext &context);

class ElementEmitter : public IndexEmitter {
public:
  using Value = mlir::Value;
  using Coordinates = llvm::ArrayRef<Expr>;

  /// The types of what a fusion's code refers to: a `memref<?xT>` for each
  /// input and each result, then an `index` for each of `dimensionsOf(fusion)`.
  static llvm::SmallVector<mlir::Type> environmentTypes(FusionOp fusion);

  /// `environment` holds values of those types. Code goes where `builder`
  /// points at the time.
  ElementEmitter(CodeBuilder &builder, FusionOp fusion,
                 mlir::ValueRange environment, ElementOptions options);

  CodeBuilder &builder() { return b; }
  /// The memref behind an argument of the fusion's body.
  Value bufferOf(mlir::BlockArgument input) {
    return buffers[input.getArgNumber()];
  }
  /// The memrefs of a custom kernel's inputs, and then of its results.
  llvm::SmallVector<Value> buffersOf(CustomOp op);

  /// `tensor[index]`, for a value of the fusion's body.
  Value element(Value tensor, Coordinates index);
  /// The same in its storage type, with a lane for each that `index` has.
  Value storedElement(Value tensor, Coordinates index);

  /// From now on, `tensor` is `value` at whatever index it is asked for. The
  /// fusion's maps see to it that there is only one.
  void define(Value tensor, Value value);
  /// The same for a contraction's accumulators at `index`. A NaN may have come
  /// through a zero that a rewrite put in a filter, so such sums are computed
  /// again, term by term.
  void defineAccumulators(Value contraction, Coordinates index,
                          Value accumulators);
  /// From now on, `reader` emits the elements of `tensor`.
  using Reader = std::function<Value(Coordinates)>;
  void provide(Value tensor, Reader reader) {
    readers[tensor] = std::move(reader);
  }

  /// Computes the elements of a stage's results for a point of its domain, and
  /// only then stores those that the fusion yields. `wanted` may pick among the
  /// stage's results.
  void storeResults(Stage stage, Coordinates point,
                    llvm::function_ref<bool(unsigned)> wanted = nullptr);
  /// The same for a fusion of one stage.
  void storeResults(Coordinates point,
                    llvm::function_ref<bool(unsigned)> wanted = nullptr) {
    storeResults(fusion, point, wanted);
  }
  /// Stores an element, in its storage type, of a stage's result, if the fusion
  /// yields that.
  void storeResult(Value result, Coordinates index, Value stored);

  /// Read and write a `memref<?xT>` of `size` elements, in the storage type.
  Value load(Value buffer, const Expr &offset, const Expr &size);
  void store(Value buffer, const Expr &offset, const Expr &size, Value value);

  /// Runs `body` if `condition` holds. A null condition always does.
  void emitIf(Value condition, llvm::function_ref<void()> body);
  /// One of two elements of a tensor, with `lanes` lanes; only that one is
  /// computed.
  Value emitIfElse(Value condition, mlir::Type element, int64_t lanes,
                   llvm::function_ref<Value()> onTrue,
                   llvm::function_ref<Value()> onFalse);
  /// A loop over `first`, `first + step`... below `limit`, which carries
  /// `initial` through `body` and returns its last values. `first` is a
  /// non-negative multiple of `multiple`, and so is `step`.
  using LoopBody =
      llvm::function_ref<llvm::SmallVector<Value>(Expr, mlir::ValueRange)>;
  llvm::SmallVector<Value> emitFor(const Expr &first, const Expr &limit,
                                   int64_t step, int64_t multiple,
                                   mlir::ValueRange initial, LoopBody body);

private:
  /// `low <= value < high`.
  struct Range {
    Expr low, value, high;
  };

  /// Which of the fusion's results a stage's result is, if any.
  std::optional<unsigned> resultNumberOf(Value result);

  Value compute(Value tensor, Coordinates index);
  Value computeIndex(const Expr &value);
  Value computeView(mlir::Operation *view, Coordinates index);
  Value computeConcat(ConcatOp op, Coordinates index, unsigned firstInput,
                      const Expr &start);
  Value computePad(PadOp op, Coordinates index);
  Value computeGather(GatherOp op, Coordinates index);
  /// The same where each lane has an index of its own.
  Value computeGatherByLanes(GatherOp op, Coordinates index);
  Value computeSearch(SearchOp op, Coordinates index);
  Value computeCodes(DequantizeOp op, Coordinates index);
  Value computeDequantize(DequantizeOp op, Coordinates index);
  Value computeReduce(ReduceOp op, Coordinates index);
  Value computePool(PoolOp op, Coordinates index);
  Value computeSegmentReduce(SegmentReduceOp op, Coordinates index);
  Value computeMatmul(MatmulOp op, Coordinates index);
  static llvm::SmallVector<Range> fineTaps(ConvOp op, Coordinates tap);
  Value computeConv(ConvOp op, Coordinates index);

  /// Builds a vector from `scalar` at each lane of `index`.
  Value perLane(Coordinates index,
                llvm::function_ref<Value(Coordinates)> scalar);
  /// Whether all lanes agree on each of `ranges`.
  static bool areUniform(llvm::ArrayRef<Range> ranges);
  /// `inside()` where all the uniform `ranges` hold, and `outside()` elsewhere.
  Value choose(llvm::ArrayRef<Range> ranges, mlir::Type element, int64_t lanes,
               llvm::function_ref<Value()> inside,
               llvm::function_ref<Value()> outside);
  /// Whether `chooseWhole` can be used on `ranges`.
  bool canTestEnds(llvm::ArrayRef<Range> ranges) const;
  /// `inside()` if `ranges` hold in every lane, and else `otherwise()`.
  Value chooseWhole(llvm::ArrayRef<Range> ranges, mlir::Type element,
                    int64_t lanes, llvm::function_ref<Value()> inside,
                    llvm::function_ref<Value()> otherwise);
  /// Which lanes `ranges` hold in, for those that `chooseWhole` takes.
  Value emitLaneMask(llvm::ArrayRef<Range> ranges);
  /// `elementOr` as one load and a select; null unless `input` is stored.
  Value loadOr(Value input, Coordinates index, llvm::ArrayRef<Range> ranges,
               llvm::function_ref<Value()> outside,
               llvm::function_ref<Value()> eachLane);
  /// `input[index]` where that exists, else `outside()`.
  Value elementOr(Value input, Coordinates index,
                  llvm::function_ref<Value()> outside);
  /// Reduces `term` over every index of `shape`.
  Value fold(ReduceKind kind, mlir::Type element, int64_t lanes,
             llvm::ArrayRef<Expr> shape,
             llvm::function_ref<Value(Coordinates)> term);
  /// A few contiguous loads and a shuffle; null unless the lanes lie close.
  Value loadAndShuffle(Value buffer, const Expr &offset, const Expr &size);
  void emitAssert(Value valid, llvm::StringRef what);
  void checkAccess(const Expr &offset, const Expr &size, llvm::StringRef what);

  CodeBuilder &b;
  FusionOp fusion;
  llvm::SmallVector<Value> buffers;
  ElementOptions options;
  llvm::DenseMap<Value, Value> defined;
  llvm::DenseMap<Value, Reader> readers;
  llvm::DenseMap<Value, llvm::SmallVector<std::pair<Index, Value>, 1>> elements;
};

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_ELEMENTEMITTER_H
