//===- Emitter.cpp - The kernel of a chain of row-wise stages -------------===//
//
// Each stage gets a split hook, `fetchN` and `computeN`, for a thread's part of
// its elements. A product gets a type that holds its weights, and a stage that
// later ones read a type that holds its rows; see device/row_chain.cuh. The
// kernel's body makes all the loads from global memory first, and then goes
// through the stages.
//
// As in a reduction kernel, a thread with no work repeats that of the last row
// or column, and only its contribution and its stores are masked.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/RowChain/RowChain.h"

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {
namespace {

/// What the emitters of a kernel and of its stages share.
struct ChainKernel {
  KernelWriter &writer;
  RowChain chain;
  RowChainSchedule schedule;
  RowChainLayout layout;

  Expr blocks() const {
    return ceilDiv(chain.rows, schedule.rows) * schedule.cluster;
  }
};

/// Emits the body of one stage's hook.
class StageEmitter {
public:
  StageEmitter(const ChainKernel &kernel, size_t number, ElementEmitter &e,
               const Expr &block, const Expr &thread)
      : kernel(kernel), chain(kernel.chain), stage(chain.stages[number]),
        layout(kernel.layout.stages[number]), number(number), e(e),
        rank(mod(block, kernel.schedule.cluster)),
        firstRow(floorDiv(block, kernel.schedule.cluster) *
                 kernel.schedule.rows),
        firstColumn(layout.isSplit ? rank * layout.blockColumns : 0),
        team(floorDiv(thread, layout.team)), member(mod(thread, layout.team)) {}

  void emit() {
    for (int64_t pass = 0; pass < layout.passes(); ++pass) {
      locateRow(team + pass * layout.teams);
      for (size_t read : stage.reads)
        provideHeld(read);
      for (ReduceOp op : stage.reductions)
        e.define(op, reduce(op));
      forEachChunk([&](const Chunk &chunk) { finish(chunk); });
    }
  }

private:
  /// A thread's first column, in the stage and among the block's columns.
  struct Chunk {
    Expr column, inBlock;
    /// Null if it must.
    Value exists;
  };

  /// A variable for `value`, or for the last below `limit` if it is past that.
  Expr clamp(const Expr &value, const Expr &limit, int64_t step = 1) {
    return e.variable(e.emit(min(value, limit - step)), limit, step);
  }

  void locateRow(const Expr &position) {
    const RowChainSchedule &schedule = kernel.schedule;
    Expr wanted =
        layout.computesAllRows ? position : position * schedule.cluster + rank;
    isInTile = e.emitBoth(e.emitLess(team, layout.teams),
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
    for (int64_t step = std::ssize(chunks); step < layout.chunks(); ++step) {
      Expr wanted = (member + step * layout.team) * layout.lanes;
      chunks.push_back(
          {clamp(firstColumn + wanted, stage.columns, layout.lanes),
           clamp(wanted, layout.blockColumns, layout.lanes),
           e.emitBoth(e.emitLess(wanted, layout.blockColumns),
                      e.emitLess(firstColumn + wanted, stage.columns))});
    }
    llvm::for_each(chunks, visit);
  }

  Index indexOf(Value tensor, const Chunk &chunk) const {
    return chain.indexOf(tensor, row, chunk.column + e.lane(layout.lanes));
  }

  void provideHeld(size_t read) {
    Value tensor = chain.stages[read].tensor;
    Type element = elementTypeOf(tensor);
    int64_t pitch = kernel.layout.stages[read].pitch;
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
                    formatv("reduceAlong<{0}, {1}, {2}>",
                            combinerName(kind, element), layout.team,
                            layout.teams),
                    total.getType(), total);
  }

  /// Computes a chunk of the stage, and sends it where it is needed.
  void finish(const Chunk &chunk) {
    if (stage.product)
      e.define(stage.product,
               emitCall(e,
                        formatv("Product{0}::sum<{1}>", number, layout.lanes),
                        laneType(e.builder().getF32Type(), layout.lanes),
                        {e.emit(tileRow), e.emit(chunk.inBlock)}));
    Value value = e.storedElement(stage.tensor, indexOf(stage.tensor, chunk));
    if (layout.isHeld && layout.isTF32)
      value = emitCall(e, "nearestTF32", value.getType(), value);
    Value exists = e.emitBoth(isInTile, chunk.exists);
    if (layout.isHeld)
      e.emitIf(exists, [&] {
        emitCall(e, formatv("Held{0}::put", number), {},
                 {e.emit(tileRow), e.emit(chunk.column), value});
      });
    FusionOp fusion = kernel.writer.fusion();
    if (llvm::is_contained(fusion.getYielded(), stage.tensor))
      e.emitIf(e.emitBoth(exists, isStored), [&] {
        e.storeResults({row, chunk.column + e.lane(layout.lanes)},
                       [&](unsigned result) {
                         return fusion.getYielded()[result] == stage.tensor;
                       });
      });
  }

  const ChainKernel &kernel;
  const RowChain &chain;
  const RowStage &stage;
  const StageLayout &layout;
  size_t number;
  ElementEmitter &e;
  Expr rank, firstRow, firstColumn, team, member;
  SmallVector<Chunk> chunks;

  /// The current pass's row, in the chain and in the cluster's tile.
  Expr row, tileRow;
  Value isInTile, isStored;
};

/// The kernel's body, in the order that its parts run.
struct Statements {
  std::string weights, preparation, pins, fetches, stages;
};

} // namespace

static void addHeldRows(const ChainKernel &kernel, size_t number,
                        Statements &code) {
  const RowStage &stage = kernel.chain.stages[number];
  const StageLayout &layout = kernel.layout.stages[number];
  std::string type =
      formatv("HeldRows<{0}, /*Rows=*/{1}, /*Columns=*/{2}, /*Pitch=*/{3}, "
              "/*Offset=*/{4}>",
              KernelWriter::typeName(elementTypeOf(stage.tensor)),
              kernel.schedule.rows, stage.columns, layout.pitch, layout.offset);
  if (layout.isSplit)
    type = formatv("ExchangedRows<\n    {0},\n    /*Cluster=*/{1}, "
                   "/*ToAll=*/{2}, /*Stage=*/{3}>",
                   type, kernel.schedule.cluster, layout.needsAllRows, number);
  kernel.writer.addDeclaration(formatv("using Held{0} = {1};", number, type));
  code.preparation += formatv("Held{0}::prepare();\n", number);
}

static void addProduct(const ChainKernel &kernel, size_t number,
                       Statements &code) {
  KernelWriter &writer = kernel.writer;
  const RowStage &stage = kernel.chain.stages[number];
  const StageLayout &layout = kernel.layout.stages[number];
  const ProductLayout &product = layout.product;
  if (product.onTensorCores)
    writer.include("row_chain_mma.cuh");
  const PackedWeights &weights = stage.weights;
  writer.addDeclaration(
      formatv("struct Shape{0} {{\n"
              "  using Operand = Held{1};\n"
              "  using Weight = {2};\n"
              "  static constexpr float Factor = {3:e8}f;\n"
              "  static constexpr bool IsOperandRounded = {4};",
              number, stage.operand, KernelWriter::typeName(weights.stored),
              weights.factor, kernel.layout.stages[stage.operand].isTF32));
  writer.addDeclaration(formatv(
      "  static constexpr int Columns = {1}, BlockColumns = {2};\n"
      "  static constexpr int ColumnWarps = {3}, DepthWarps = {4};\n"
      "  static constexpr int Tiles = {5}, Steps = {6}, PartsOffset = {7};\n"
      "};\nusing Product{0} = {8}Product<Shape{0}>;",
      number, stage.columns, layout.blockColumns, product.columnWarps,
      product.depthWarps, product.tiles, product.steps, product.partsOffset,
      product.onTensorCores ? "Mma" : "Plain"));
  code.weights += formatv("Product{0} product{0}(in{1}, {2});\n", number,
                          stage.weightArgument, layout.isSplit ? "rank" : "0");
  code.pins += formatv("product{0}.pin();\n", number);
  code.stages += formatv("product{0}.multiply();\n", number);
}

static void addStage(const ChainKernel &kernel, size_t number,
                     Statements &code) {
  const StageLayout &layout = kernel.layout.stages[number];
  code.stages += "\n";
  if (kernel.chain.stages[number].product)
    addProduct(kernel, number, code);
  if (layout.isHeld)
    addHeldRows(kernel, number, code);

  auto threads =
      static_cast<int64_t>(llvm::alignTo(layout.team * layout.teams, 32));
  std::string name = formatv("compute{0}", number);
  kernel.writer.addSplitHook(
      {name, {{"block", kernel.blocks()}, {"thread", threads}}},
      formatv("fetch{0}", number).str(), formatv("Reads{0}", number).str(),
      /*withConstants=*/true,
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
        StageEmitter(kernel, number, e, at[0], at[1]).emit();
        return Value();
      });
  std::string guard = threads < kernel.schedule.threads()
                          ? formatv("if (thread < {0})\n  ", threads).str()
                          : "";
  code.fetches += formatv("Op::Reads{0} reads{0};\n"
                          "{1}reads{0} = op.fetch{0}(block, thread);\n",
                          number, guard);
  code.stages +=
      formatv("{1}op.compute{0}(block, thread, reads{0});\n", number, guard);
  if (layout.isHeld)
    code.stages += formatv("Held{0}::wait();\n", number);
}

CudaKernel emitRowChain(KernelWriter &writer) {
  FusionOp fusion = writer.fusion();
  ChainKernel kernel{writer,
                     RowChain::of(*fusion.getBody()).value_or(RowChain()),
                     RowChainSchedule::of(writer.schedule())};
  const RowChainSchedule &schedule = kernel.schedule;
  kernel.layout = RowChainLayout::of(kernel.chain, schedule, writer.target())
                      .value_or(RowChainLayout());
  bool exchanges = llvm::any_of(kernel.layout.stages, [](const StageLayout &s) {
    return s.isSplit && s.isHeld;
  });
  writer.include(exchanges ? "row_chain_cluster.cuh" : "row_chain.cuh");

  Statements code;
  Type tensorCoreType;
  for (auto [number, stage] : llvm::enumerate(kernel.chain.stages)) {
    addStage(kernel, number, code);
    if (kernel.layout.stages[number].product.onTensorCores)
      tensorCoreType = elementTypeOf(stage.product.getLhs());
  }
  writer.addStatement("const int block = blockIdx.x, thread = threadIdx.x;");
  if (schedule.cluster > 1)
    writer.addStatement(formatv(
        "[[maybe_unused]] const int rank = block % {0};", schedule.cluster));
  writer.addStatement("releaseConsumers();\n" + code.preparation +
                      (exchanges ? "announceBarriers();\n" : "") +
                      code.weights + code.pins +
                      (exchanges ? "waitForCluster();\n" : "") +
                      "waitForProducers();\n\n" + code.fetches + code.stages);
  return writer.finish({.grid = {kernel.blocks()},
                        .threads = schedule.threads(),
                        .sharedBytes = kernel.layout.sharedBytes,
                        .cluster = exchanges ? schedule.cluster : 1,
                        .minBlocks = 1,
                        .tensorCoreType = tensorCoreType});
}

} // namespace atlas
