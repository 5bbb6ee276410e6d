//===- Emitter.cpp - The kernel of a row chain ----------------------------===//
//
// Each step gets a split hook, `fetchN` and `computeN`, for a thread's part of
// its elements. A product gets a type that holds its weights, and a step that
// later ones read a type that holds its rows; see row_chain.cuh. The
// kernel's body makes all the loads from global memory first, and then goes
// through the steps.
//
// As in a reduction kernel, a thread with no work repeats that of the last row
// or column, and only its contribution and its stores are masked.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/RowChain/Emitter.h"

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {
namespace {

/// What the emitters of a kernel and of its steps share.
struct ChainKernel {
  KernelWriter &writer;
  const RowChain &chain;
  const RowChainSchedule &schedule;
  const RowChainLayout &layout;

  Expr blocks() const {
    return ceilDiv(chain.rows, schedule.rows) * schedule.cluster;
  }
};

/// Emits the body of one step's hook.
class StepEmitter {
public:
  StepEmitter(const ChainKernel &kernel, size_t number, ElementEmitter &e,
              const Expr &block, const Expr &thread)
      : kernel(kernel), chain(kernel.chain), step(chain.steps[number]),
        layout(kernel.layout.steps[number]), number(number), e(e),
        rank(mod(block, kernel.schedule.cluster)),
        firstRow(floorDiv(block, kernel.schedule.cluster) *
                 kernel.schedule.rows),
        firstColumn(layout.isSplit ? rank * layout.blockColumns : 0),
        rowSlot(floorDiv(thread, layout.threadsPerRow)),
        member(mod(thread, layout.threadsPerRow)) {}

  void emit() {
    for (int64_t pass = 0; pass < layout.passes(); ++pass) {
      locateRow(rowSlot + pass * layout.rowsPerPass);
      for (size_t read : step.reads)
        provideHeld(read);
      for (ReduceOp op : step.reductions)
        e.define(op, reduce(op));
      forEachChunk([&](const Chunk &chunk) { finish(chunk); });
    }
  }

private:
  /// A thread's first column, in the step and among the block's columns.
  struct Chunk {
    Expr column, inBlock;
    /// Null if it must.
    Value exists;
  };

  /// A variable for `value`, or for the last below `limit` if it is past that.
  Expr clamp(const Expr &value, const Expr &limit, int64_t unit = 1) {
    return e.variable(e.emit(min(value, limit - unit)), limit, unit);
  }

  void locateRow(const Expr &position) {
    const RowChainSchedule &schedule = kernel.schedule;
    Expr wanted =
        layout.computesAllRows ? position : position * schedule.cluster + rank;
    isInTile = e.emitBoth(e.emitLess(rowSlot, layout.rowsPerPass),
                          e.emitLess(wanted, schedule.rows));
    tileRow = clamp(wanted, schedule.rows);
    row = clamp(firstRow + min(wanted, schedule.rows - 1), chain.rows);
    // Where every block computes an element, the owner of its row stores it.
    isStored = e.emitLess(firstRow + wanted, chain.rows);
    if (layout.computesAllRows && !layout.isSplit)
      isStored = e.emitBoth(
          isStored,
          e.emitLess(mod(wanted + schedule.cluster - rank, schedule.cluster),
                     1));
  }

  void forEachChunk(function_ref<void(const Chunk &)> visit) {
    for (int64_t i = std::ssize(chunks); i < layout.chunks(); ++i) {
      Expr wanted = (member + i * layout.threadsPerRow) * layout.lanes;
      chunks.push_back(
          {clamp(firstColumn + wanted, step.columns, layout.lanes),
           clamp(wanted, layout.blockColumns, layout.lanes),
           e.emitBoth(e.emitLess(wanted, layout.blockColumns),
                      e.emitLess(firstColumn + wanted, step.columns))});
    }
    llvm::for_each(chunks, visit);
  }

  Index indexOf(Value tensor, const Chunk &chunk) const {
    return chain.indexOf(tensor, row, chunk.column + e.lane(layout.lanes));
  }

  void provideHeld(size_t read) {
    Value tensor = chain.steps[read].held;
    Type element = elementTypeOf(tensor);
    int64_t pitch = kernel.layout.steps[read].pitch;
    Value buffer =
        emitCall(e, formatv("Held{0}::data", read),
                 MemRefType::get(ShapedType::kDynamic, storageType(element)));
    e.provide(tensor, [=, this](ArrayRef<Expr> index) {
      Expr offset = tileRow * pitch + chain.placeOf(tensor, index).second;
      return fromStorage(e.builder(),
                         e.load(buffer, offset, kernel.schedule.rows * pitch),
                         element);
    });
  }

  Value reduce(ReduceOp op) {
    CodeBuilder &b = e.builder();
    ReduceKind kind = op.getKind();
    Type element = elementTypeOf(op);
    Value total;
    forEachChunk([&](const Chunk &chunk) {
      Value lanes = e.element(op.getInput(), indexOf(op.getInput(), chunk));
      Value part = emitCombineLanes(b, kind, element,
                                    broadcastLanes(b, lanes, layout.lanes));
      if (chunk.exists)
        part =
            emitSelect(b, chunk.exists, part, emitIdentity(b, kind, element));
      total = total ? emitCombine(b, kind, element, total, part) : part;
    });
    return emitCall(e,
                    formatv("reduceRowMajor<{0}, {1}, {2}>",
                            combinerName(kind, element), layout.threadsPerRow,
                            layout.rowsPerPass),
                    total.getType(), total);
  }

  /// A tap in the padding loads the nearest pixel, and adds nothing. With no
  /// branch, all the loads can be made early.
  Value convolve(ConvOp conv, const Chunk &chunk) {
    CodeBuilder &b = e.builder();
    Shape input = shapeOf(conv.getInput()), filter = shapeOf(conv.getFilter());
    ArrayRef<Expr> window = ArrayRef(filter).drop_front();
    ArrayRef<Expr> image = ArrayRef(input).drop_front().drop_back();
    Index at = indexOf(conv, chunk);
    Value total = broadcastLanes(
        b, emitIdentity(b, ReduceKind::Sum, b.getF32Type()), layout.lanes);
    for (int64_t number : llvm::seq(product(window).upperBound())) {
      Index tap = delinearize(number, window), wanted, nearest = at;
      for (auto [axis, extent] : llvm::enumerate(image)) {
        wanted.push_back(at[axis + 1] * conv.getStrides()[axis] +
                         tap[axis] * conv.getDilations()[axis] -
                         conv.getPadding()[axis]);
        nearest[axis + 1] = clamp(max(wanted.back(), 0), extent);
      }
      tap.insert(tap.begin(), at.back());
      Value pixel = e.element(conv.getInput(), nearest);
      Value weight = e.element(conv.getFilter(), tap);
      Value sum =
          b.create<math::FmaOp>(broadcastLanes(b, pixel, layout.lanes),
                                broadcastLanes(b, weight, layout.lanes), total);
      total = emitSelect(b, emitIsInside(e, wanted, image), sum, total);
    }
    return total;
  }

  /// Computes a chunk of the step, and sends it where it is needed.
  void finish(const Chunk &chunk) {
    if (step.product)
      e.define(step.product,
               emitCall(e,
                        formatv("Product{0}::sum<{1}>", number, layout.lanes),
                        laneType(e.builder().getF32Type(), layout.lanes),
                        {e.emit(tileRow), e.emit(chunk.inBlock)}));
    if (step.depthwise)
      e.define(step.depthwise, convolve(step.depthwise, chunk));
    Index index = indexOf(step.computed, chunk);
    Value value = e.storedElement(step.computed, index);
    Value held = layout.isHeld && layout.isTF32
                     ? emitCall(e, "nearestTF32", value.getType(), value)
                     : value;
    Value exists = e.emitBoth(isInTile, chunk.exists);
    if (layout.isHeld)
      e.emitIf(exists, [&] {
        emitCall(e, formatv("Held{0}::put", number), {},
                 {e.emit(tileRow), e.emit(chunk.column), held});
      });
    if (llvm::is_contained(kernel.writer.fusion().getYielded(), step.held))
      e.emitIf(e.emitBoth(exists, isStored),
               [&] { e.storeResult(step.held, index, value); });
  }

  const ChainKernel &kernel;
  const RowChain &chain;
  const Step &step;
  const StepLayout &layout;
  size_t number;
  ElementEmitter &e;
  Expr rank, firstRow, firstColumn, rowSlot, member;
  SmallVector<Chunk> chunks;

  /// The current pass's row, in the chain and in the cluster's tile.
  Expr row, tileRow;
  Value isInTile, isStored;
};

/// The kernel's body, in the order that its parts run.
struct Statements {
  std::string weights, preparation, pins, fetches, steps;
};

} // namespace

static void addHeldRows(const ChainKernel &kernel, size_t number,
                        Statements &code) {
  const Step &step = kernel.chain.steps[number];
  const StepLayout &layout = kernel.layout.steps[number];
  std::string type =
      formatv("HeldRows<{0}, /*Rows=*/{1}, /*Columns=*/{2}, /*Pitch=*/{3}, "
              "/*Offset=*/{4}>",
              KernelWriter::typeName(elementTypeOf(step.computed)),
              kernel.schedule.rows, step.columns, layout.pitch, layout.offset);
  if (layout.isSplit)
    type = formatv("ExchangedRows<\n    {0},\n    /*Cluster=*/{1}, "
                   "/*ToAll=*/{2}, /*Step=*/{3}>",
                   type, kernel.schedule.cluster, layout.needsAllRows, number);
  kernel.writer.addDeclaration(formatv("using Held{0} = {1};", number, type));
  code.preparation += formatv("Held{0}::prepare();\n", number);
}

static void addProduct(const ChainKernel &kernel, size_t number,
                       Statements &code) {
  KernelWriter &writer = kernel.writer;
  const Step &step = kernel.chain.steps[number];
  const StepLayout &layout = kernel.layout.steps[number];
  const ProductLayout &product = layout.product;
  if (product.onTensorCores)
    writer.include("row_chain_mma.cuh");
  const PackedWeights &weights = step.weights;
  writer.addDeclaration(
      formatv("struct Shape{0} {{\n"
              "  using Operand = Held{1};\n"
              "  using Weight = {2};\n"
              "  static constexpr float Factor = {3:e8}f;\n"
              "  static constexpr bool IsOperandRounded = {4};",
              number, step.operand, KernelWriter::typeName(weights.stored),
              weights.factor, kernel.layout.steps[step.operand].isTF32));
  writer.addDeclaration(formatv(
      "  static constexpr int Columns = {1}, BlockColumns = {2};\n"
      "  static constexpr int ColumnWarps = {3}, KWarps = {4};\n"
      "  static constexpr int Tiles = {5}, KTiles = {6}, PartsOffset = {7};\n"
      "};\nusing Product{0} = {8}Product<Shape{0}>;",
      number, step.columns, layout.blockColumns, product.columnWarps,
      product.kWarps, product.tiles, product.kTiles, product.partsOffset,
      product.onTensorCores ? "Mma" : "Plain"));
  code.weights +=
      formatv("Product{0} product{0}(in{1}, {2});\n", number,
              PackedWeights::sourceOf(step.product.getRhs()).getArgNumber(),
              layout.isSplit ? "rank" : "0");
  code.pins += formatv("product{0}.pin();\n", number);
  code.steps += formatv("product{0}.multiply();\n", number);
}

static void addStep(const ChainKernel &kernel, size_t number,
                    Statements &code) {
  const StepLayout &layout = kernel.layout.steps[number];
  code.steps += "\n";
  if (kernel.chain.steps[number].product)
    addProduct(kernel, number, code);
  if (layout.isHeld)
    addHeldRows(kernel, number, code);

  auto threads = static_cast<int64_t>(
      llvm::alignTo(layout.threadsPerRow * layout.rowsPerPass, 32));
  std::string name = formatv("compute{0}", number);
  kernel.writer.addSplitHook(
      {name, {{"block", kernel.blocks()}, {"thread", threads}}},
      formatv("fetch{0}", number).str(), formatv("Reads{0}", number).str(),
      /*withConstants=*/true,
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
        StepEmitter(kernel, number, e, at[0], at[1]).emit();
        return Value();
      });
  std::string guard = threads < kernel.schedule.threads()
                          ? formatv("if (thread < {0})\n  ", threads).str()
                          : "";
  code.fetches += formatv("Op::Reads{0} reads{0};\n"
                          "{1}reads{0} = op.fetch{0}(block, thread);\n",
                          number, guard);
  code.steps +=
      formatv("{1}op.compute{0}(block, thread, reads{0});\n", number, guard);
  if (layout.isHeld)
    code.steps += formatv("Held{0}::wait();\n", number);
}

Launch emitRowChain(const RowChain &chain, const RowChainSchedule &schedule,
                    const RowChainLayout &layout, KernelWriter &writer) {
  ChainKernel kernel{writer, chain, schedule, layout};
  bool exchanges = layout.exchanges();
  writer.include(exchanges ? "row_chain_cluster.cuh" : "row_chain.cuh");

  Statements code;
  Type tensorCoreType;
  for (auto [number, step] : llvm::enumerate(kernel.chain.steps)) {
    addStep(kernel, number, code);
    if (kernel.layout.steps[number].product.onTensorCores)
      tensorCoreType = elementTypeOf(step.product.getLhs());
  }
  writer.addStatement("const int block = blockIdx.x, thread = threadIdx.x;");
  if (schedule.cluster > 1)
    writer.addStatement(formatv(
        "[[maybe_unused]] const int rank = block % {0};", schedule.cluster));
  writer.addStatement("releaseConsumers();\n" + code.preparation +
                      (exchanges ? "announceBarriers();\n" : "") +
                      code.weights + code.pins +
                      (exchanges ? "waitForCluster();\n" : "") +
                      "waitForProducers();\n\n" + code.fetches + code.steps);
  return {.grid = {kernel.blocks()}, .tensorCoreType = tensorCoreType};
}

} // namespace atlas
