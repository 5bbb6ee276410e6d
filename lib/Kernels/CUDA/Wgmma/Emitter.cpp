//===- Emitter.cpp - A wgmma kernel's tensor maps and hooks ---------------===//

#include "lib/Kernels/CUDA/Wgmma/Emitter.h"

#include "lib/Dialect/Constants.h"
#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {
namespace {

/// Adds one contraction's Op to a kernel.
class GemmEmitter {
public:
  /// `suffix` sets the names of its tensor maps apart from other contractions'.
  GemmEmitter(KernelWriter &writer, const Gemm &gemm,
              const WgmmaSchedule &block, std::string suffix)
      : writer(writer), gemm(gemm), schedule(gemm.withEpilogue(block)),
        layouts(gemm.operands), c(gemm.contraction()), step(layouts.step),
        suffix(std::move(suffix)), tileK(step.bytes / c.elementBytes()),
        output(schedule.stagingBuffers > 0 ? gemm.output : std::nullopt) {}

  /// Returns the tensor maps, as WithMaps takes them. `block` lays out shared
  /// memory; only a kernel's first contraction can load early.
  std::string emit(const WgmmaSchedule &block, bool isFirst);

private:
  /// The rows of an operand that one box of a block holds.
  int64_t boxRows(Side side) const;
  bool isTransposed(Side side) const;
  TensorMapArgument operandMap(Value view, const Expr &offset) const;
  Hook boxHookOfA(StringRef name, const SourceOfA &source) const;
  Hook boxHookOfB() const;
  /// The position along k of the tile of B for a tap of step `number`.
  Expr tileOfB(const Expr &number, const Expr &tap) const;
  std::string addMap(const Twine &name, const TensorMapArgument &map);

  void addParameters(const WgmmaSchedule &block, bool isFirst);
  void addEdges();
  void addPaddedRows();
  // These add a hook for boxes, and return the address of its tensor map.
  std::string addMatrixA(const SourceOfA &source, StringRef name);
  std::string addPixelsA(const SourceOfA &source, StringRef name);
  std::string addA();
  std::string addB();
  std::string addPermutedB();
  std::string addOutput(const MatrixLayout &layout, StringRef name);
  std::string addOutputs();

  KernelWriter &writer;
  const Gemm &gemm;
  WgmmaSchedule schedule;
  const TmaOperands &layouts;
  const Contraction &c;
  StepShape step;
  std::string suffix;
  int64_t tileK;
  std::optional<MatrixLayout> output;
};

} // namespace

/// A box may start this far outside its matrix.
constexpr int64_t overhang = 512;
/// A transposed operand is loaded in panels, and a result staged, of
/// this many rows.
constexpr int64_t panelRows = 64;

/// Describes `layout` in `map`, with boxes of `rows` by `depth`.
static void setMatrix(TensorMapArgument &map, const MatrixLayout &layout,
                      int64_t rows, int64_t depth) {
  int64_t bytes = byteWidth(map.element);
  map.extents = {layout.depth, layout.rows};
  map.box = {uint32_t(depth), uint32_t(rows)};
  if (layout.isTransposed) {
    std::swap(map.extents[0], map.extents[1]);
    std::swap(map.box[0], map.box[1]);
  }
  map.swizzleBytes = map.box[0] * bytes;
  map.byteStrides = {layout.pitch * bytes};
  for (const MatrixLayout::BatchAxis &axis : layout.batch) {
    map.extents.push_back(axis.extent);
    map.byteStrides.push_back(axis.stride * bytes);
    map.box.push_back(1);
  }
}

/// An element's coordinates in the map that setMatrix makes.
static Index coordinates(const MatrixLayout &layout, const Expr &b,
                         const Expr &row, const Expr &k) {
  Index at = layout.isTransposed ? Index{row, k} : Index{k, row};
  for (const MatrixLayout::BatchAxis &axis : layout.batch)
    at.push_back(mod(floorDiv(b, axis.divisor), axis.extent));
  return at;
}

static std::string boxType(size_t rank) { return formatv("Box<{0}>", rank); }

bool GemmEmitter::isTransposed(Side side) const {
  return side == Side::B ? layouts.b.isTransposed
                         : layouts.a.front().isTransposed();
}

int64_t GemmEmitter::boxRows(Side side) const {
  if (isTransposed(side))
    return panelRows;
  if (side == Side::A)
    return std::min(schedule.tileM, layouts.rows().upperBound()) + step.halo;
  return std::min(schedule.tileN / schedule.multicast,
                  c.columns().upperBound());
}

TensorMapArgument GemmEmitter::operandMap(Value view,
                                          const Expr &offset) const {
  TensorMapArgument map;
  map.buffer = cast<BlockArgument>(stripViews(view)).getArgNumber();
  map.byteOffset = offset * c.elementBytes();
  map.element = c.element();
  map.roundToTf32 = c.element().isF32();
  map.swizzleBytes = step.bytes;
  map.l2PromotionBytes = 256;
  return map;
}

Hook GemmEmitter::boxHookOfA(StringRef name, const SourceOfA &source) const {
  return {name,
          {{"b", c.batches()},
           {"m", layouts.rows() + overhang},
           {"step", source.steps}}};
}

Hook GemmEmitter::boxHookOfB() const {
  return {"boxB",
          {{"b", c.batches()},
           {"n", c.columns() + overhang},
           {"step", layouts.steps()},
           {"tap", step.taps}}};
}

Expr GemmEmitter::tileOfB(const Expr &number, const Expr &tap) const {
  if (step.taps == 1)
    return number;
  Expr perTap = layouts.a.front().stepsPerTap;
  return (floorDiv(number, perTap) * step.taps + tap) * perTap +
         mod(number, perTap);
}

std::string GemmEmitter::addMap(const Twine &name,
                                const TensorMapArgument &map) {
  std::string parameter = ("map" + name + suffix).str();
  writer.addTensorMap(parameter, map);
  return "&" + parameter;
}

std::string GemmEmitter::addMatrixA(const SourceOfA &source, StringRef name) {
  const MatrixLayout &layout = *source.matrix;
  TensorMapArgument map = operandMap(source.view, layout.offset);
  setMatrix(map, layout, boxRows(Side::A), tileK);
  std::string hook = ("box" + name).str();
  writer.addIndexHook(boxHookOfA(hook, source), boxType(map.box.size()),
                      [&](ArrayRef<Expr> at) {
                        return coordinates(layout, at[0], at[1], at[2] * tileK);
                      });
  return addMap(name, map);
}

std::string GemmEmitter::addPixelsA(const SourceOfA &source, StringRef name) {
  const PixelLayout &pixels = *source.pixels;
  TensorMapArgument map = operandMap(source.view, pixels.offset);
  auto addDimension = [&](const Expr &extent, const Expr &stride,
                          int64_t elementStride) {
    map.extents.push_back(extent);
    map.byteStrides.push_back(stride * c.elementBytes());
    map.elementStrides.push_back(elementStride);
  };
  map.extents = {pixels.channels};
  map.elementStrides = {1};
  for (const PixelLayout::SpatialAxis &axis : pixels.axes) {
    addDimension(axis.extent, axis.stride, axis.step);
    map.lowerCorner.push_back(int32_t(axis.lowerCorner));
    map.upperCorner.push_back(int32_t(axis.upperCorner));
  }
  addDimension(pixels.images, pixels.imageStride, 1);
  map.box = {uint32_t(tileK), uint32_t(boxRows(Side::A))};
  map.l2PromotionBytes = 128;

  std::string hook = ("box" + name).str();
  std::string type = formatv("Pixels<{0}>", pixels.axes.size());
  writer.addIndexHook(boxHookOfA(hook, source), type, [&](ArrayRef<Expr> at) {
    Expr perTap = source.stepsPerTap;
    Expr window = at[1], tap = floorDiv(at[2], perTap);
    Index corner{(mod(at[0], c.groups()) * perTap + mod(at[2], perTap)) *
                 tileK};
    Index offsets;
    for (const PixelLayout::SpatialAxis &axis : pixels.axes) {
      corner.push_back(mod(window, axis.windows) * axis.step +
                       axis.lowerCorner);
      offsets.push_back(mod(tap, axis.taps) * axis.dilation);
      window = floorDiv(window, axis.windows);
      tap = floorDiv(tap, axis.taps);
    }
    corner.push_back(c.batch(at[0]) + window);
    corner.append(offsets);
    return corner;
  });
  return addMap(name, map);
}

std::string GemmEmitter::addA() {
  SmallVector<std::string> maps;
  std::string choices;
  int64_t first = 0;
  for (auto [number, source] : llvm::enumerate(layouts.a)) {
    std::string name = "A" + (number ? std::to_string(number) : "");
    maps.push_back(source.matrix ? addMatrixA(source, name)
                                 : addPixelsA(source, name));
    std::string own = first ? formatv("step - {0}", first).str() : "step";
    first += source.steps.upperBound();
    if (number + 1 < layouts.a.size())
      choices += formatv("  if (step < {0})\n  ", first);
    choices +=
        formatv("  return load({0}, box{1}(b, m, {2}));\n", number, name, own);
  }
  writer.addMember("\nATLAS_DEVICE void withBoxA(Index b, Index m, Index step, "
                   "auto load) const {\n" +
                   choices + "}");
  return "{" + llvm::join(maps, ", ") + "}";
}

std::string GemmEmitter::addB() {
  const MatrixLayout &layout = layouts.b;
  TensorMapArgument map = operandMap(c.operand(Side::B), layout.offset);
  setMatrix(map, layout, boxRows(Side::B), tileK);
  writer.addIndexHook(
      boxHookOfB(), boxType(map.box.size()), [&](ArrayRef<Expr> at) {
        Expr row = c.column(at[0], at[1]), tile = tileOfB(at[2], at[3]);
        if (isa<MatmulOp>(c.op()) || layout.batch.empty())
          return coordinates(layout, at[0], row, tile * tileK);
        Expr perTap = layouts.a.front().stepsPerTap;
        return coordinates(layout, floorDiv(tile, perTap), row,
                           mod(tile, perTap) * tileK);
      });
  return addMap("B", map);
}

/// wgmma gives thread t of a quad the columns 8j + 2t + e of every 32, for j
/// below 4 and e below 2. This map puts row 8t + 2j + e of B there.
std::string GemmEmitter::addPermutedB() {
  const MatrixLayout &layout = layouts.b;
  Expr row = layout.pitch * c.elementBytes();
  TensorMapArgument map = operandMap(c.operand(Side::B), layout.offset);
  map.extents = {layout.depth, 2, 4, 4, floorDiv(layout.rows, 32)};
  map.byteStrides = {row, row * 8, row * 2, row * 32};
  map.box = {uint32_t(tileK), 2, 4, 4, uint32_t(boxRows(Side::B) / 32)};
  writer.addIndexHook(boxHookOfB(), boxType(map.box.size()),
                      [&](ArrayRef<Expr> at) {
                        return Index{tileOfB(at[2], at[3]) * tileK, 0, 0, 0,
                                     floorDiv(c.column(at[0], at[1]), 32)};
                      });
  return addMap("B", map);
}

std::string GemmEmitter::addOutput(const MatrixLayout &layout, StringRef name) {
  FusionOp fusion = writer.fusion();
  TensorMapArgument map;
  Value result = c.stage()->getResult(0);
  map.buffer = fusion.getNumOperands();
  if (fusion.hasStageOps())
    map.buffer += result.use_begin()->getOperandNumber();
  map.element = elementTypeOf(result);
  map.byteOffset = layout.offset * byteWidth(map.element);
  setMatrix(map, layout, panelRows, schedule.boxColumns());
  std::string hook = ("box" + name).str();
  writer.addIndexHook({hook,
                       {{"b", c.batches()},
                        {"m", c.rows() + overhang},
                        {"n", c.columns() + overhang}}},
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        return coordinates(layout, c.batch(at[0]), at[1],
                                           c.column(at[0], at[2]));
                      });
  return addMap(name, map);
}

std::string GemmEmitter::addOutputs() {
  if (!output)
    return "nullptr, nullptr";
  addConstants(writer, "int", {{"boxColumns", schedule.boxColumns()}});
  writer.addMember("static constexpr Axis stagingAxis = " +
                   spell(output->isTransposed ? Axis::M : Axis::N) + ";");
  MatrixLayout mirror = *output;
  mirror.isTransposed = true;
  std::string maps = addOutput(*output, "Out");
  return maps + ", " +
         (schedule.triangle ? addOutput(mirror, "Mirror") : "nullptr");
}

/// A tile can shift back from an edge if its boxes and vectors stay aligned.
void GemmEmitter::addEdges() {
  constexpr int64_t aligned = 8;
  bool alongM = isTransposed(Side::A) || (output && output->isTransposed);
  bool alongN = isTransposed(Side::B) || (output && !output->isTransposed);
  Expr rows = layouts.rows();
  bool dividesM = rows.isMultipleOf(schedule.tileM * schedule.multicast);
  bool dividesN = c.columns().isMultipleOf(schedule.tileN);
  bool shiftM = !dividesM && (!alongM || rows.isMultipleOf(aligned));
  bool shiftN = !dividesN && (!alongN || c.columns().isMultipleOf(aligned));
  addConstants(
      writer, "bool",
      {{"shiftM", shiftM},
       {"shiftN", shiftN},
       {"wholeM", dividesM || (shiftM && provablyAtMost(schedule.tileM, rows))},
       {"wholeN",
        dividesN || (shiftN && provablyAtMost(schedule.tileN, c.columns()))}});
}

/// What WithHalo needs.
void GemmEmitter::addPaddedRows() {
  writer.guard(layouts.rows(), Contraction::maxCoordinate);
  writer.addSize("paddedRows", layouts.rows());
  writer.addSize("paddedWidth", layouts.a.front().pixels->axes.front().windows);
  writer.addSize("width", shapeOf(c.op()->getResult(0)).end()[-2]);
}

void GemmEmitter::addParameters(const WgmmaSchedule &block, bool isFirst) {
  int64_t rowsLoaded =
      (isTransposed(Side::A) ? schedule.tileM : boxRows(Side::A)) +
      step.taps * (isTransposed(Side::B)
                       ? schedule.tileN
                       : boxRows(Side::B) * schedule.multicast);
  // With few rows the time goes to B, which is not likely to be in L2.
  constexpr int64_t maxPrefetchBytes = 16 << 20, fewRows = 1024;
  bool loadsEarly = isFirst && isReadOnlyInRun(c.operand(Side::B));
  bool prefetches =
      loadsEarly && c.rows().hint() <= fewRows &&
      byteCount(c.operand(Side::B)).upperBound() <= maxPrefetchBytes;

  addConstants(writer, "int",
               {{"warpGroups", schedule.warpGroups},
                {"stages", schedule.stages},
                {"multicast", schedule.multicast},
                {"splitK", schedule.splitK}});
  addConstants(writer, "int",
               {{"registers", schedule.consumerRegisters()},
                {"lookahead", schedule.lookaheadRegisters()},
                {"stagingBuffers", schedule.stagingBuffers}});
  addConstants(writer, "int",
               {{"stepBytes", step.bytes},
                {"taps", step.taps},
                {"halo", step.halo},
                {"stageBytes", block.stageBytes()}});
  addConstants(writer, "int",
               {{"bytesLoaded", rowsLoaded * step.bytes},
                {"sources", std::ssize(layouts.a)},
                {"scratchOffset", block.scratchOffset()},
                {"barrierOffset", block.barrierOffset()}});
  addConstants(writer, "bool",
               {{"pingPong", schedule.pingPong},
                {"constantB", loadsEarly},
                {"prefetchB", prefetches},
                {"triangle", schedule.triangle}});
  writer.addMember(formatv(
      "static constexpr Major majorA = Major::{0}, majorB = Major::{1};",
      isTransposed(Side::A) ? "MN" : "K", isTransposed(Side::B) ? "MN" : "K"));
}

std::string GemmEmitter::emit(const WgmmaSchedule &block, bool isFirst) {
  addParameters(block, isFirst);
  addEdges();
  addProblem(writer, c, schedule.tileM, schedule.tileN, schedule.multicast);
  writer.addSize("steps", layouts.steps());
  if (step.halo > 0)
    addPaddedRows();
  std::string maps = addA();
  maps += ", " + (schedule.permutesN() ? addPermutedB() : addB());
  maps += ", " + addOutputs();

  VectorAccess access{Axis::N, schedule.vector};
  if (gemm.rowEpilogue) {
    addEpilogue(writer, c, access, gemm.rowEpilogue->edge());
    gemm.rowEpilogue->emit(writer, schedule.vector);
  } else if (gemm.pairEpilogue) {
    gemm.pairEpilogue->emit(writer, schedule.vector);
  } else if (output) {
    addEpilogue(writer, c, access, c.stage()->getResult(0), /*stores=*/false);
  } else {
    addEpilogue(writer, c, access);
  }
  return maps;
}

Launch emitWgmma(const WgmmaProblem &problem, const WgmmaSchedule &schedule,
                 KernelWriter &writer) {
  writer.include("contraction_wgmma.cuh");
  writer.addDeclaration("ATLAS_DEFINE_WGMMA(" + Twine(schedule.tileN) + ")");
  const Gemms &gemms = problem.gemmsOf(schedule);
  SmallVector<std::string> arguments;
  Expr tiles = 0;
  for (auto [number, gemm] : llvm::enumerate(gemms)) {
    tiles += schedule.tiles(gemm.operands);
    std::string suffix, type = "Op", op = "op", maps;
    auto fill = [&] {
      maps = GemmEmitter(writer, gemm, schedule, suffix)
                 .emit(schedule, number == 0);
    };
    if (gemms.size() == 1) {
      fill();
    } else {
      suffix = "OfOp" + std::to_string(number);
      type = "Op" + std::to_string(number);
      op = writer.addStruct(type, fill);
    }
    if (schedule.halo > 0) {
      type = "WithHalo<Op>";
      op = "{op}";
    }
    arguments.push_back(formatv("WithMaps<{0}>{{{1}, {2}}", type, op, maps));
  }
  writer.addStatement("contractWithWgmma(" +
                      llvm::join(arguments, ",\n                  ") + ");");
  // With split-K, each tile has a cluster of its own.
  return {.grid = {tiles * schedule.clusterSize()},
          .isPersistent = schedule.splitK == 1,
          .tensorCoreType = gemms.front().contraction().element()};
}

} // namespace atlas
