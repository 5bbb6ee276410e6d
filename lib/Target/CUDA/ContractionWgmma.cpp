//===- ContractionWgmma.cpp - Tensor maps for the "wgmma" family ----------===//

#include "atlas/Analysis/Schedule/ContractionWgmma.h"

#include "Contraction.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {
namespace {

class WgmmaEmitter {
public:
  WgmmaEmitter(KernelWriter &writer, const WgmmaConfig &config,
               const CopyLayouts &layouts)
      : writer(writer), config(config), layouts(layouts),
        c(layouts.contraction), tileK(wgmmaStepBytes / c.elementBytes()),
        output(config.slabs > 0 ? outputLayout(c) : std::nullopt) {}

  CudaKernel emit();

private:
  /// The lines of an operand that one box of a block holds.
  int64_t boxLines(Side side) const;
  bool isTransposed(Side side) const;
  TensorMapArgument operandMap(Side side, const Expr &offset) const;
  Hook boxHook(Side side) const;

  void addParameters();
  void addEdges();
  void addMatrixA(const MatrixLayout &layout);
  void addPixelsA(const PixelLayout &pixels);
  void addB();
  void addDealtB();
  void addOutput(const MatrixLayout &layout);

  KernelWriter &writer;
  const WgmmaConfig &config;
  const CopyLayouts &layouts;
  const Contraction &c;
  int64_t tileK;
  std::optional<MatrixLayout> output;
};

} // namespace

/// A box may start this far outside its matrix.
constexpr int64_t overhang = 512;
/// A transposed operand is loaded in panels, and a result stored in slabs, of
/// this many lines.
constexpr int64_t panelLines = 64;

/// Describes `layout` in `map`, with boxes of `lines` by `depth`.
static void setMatrix(TensorMapArgument &map, const MatrixLayout &layout,
                      int64_t lines, int64_t depth) {
  int64_t bytes = byteWidth(map.element);
  map.extents = {layout.depth, layout.lines};
  map.box = {uint32_t(depth), uint32_t(lines)};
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
                         const Expr &line, const Expr &k) {
  Index at = layout.isTransposed ? Index{line, k} : Index{k, line};
  for (const MatrixLayout::BatchAxis &axis : layout.batch)
    at.push_back(mod(floorDiv(b, axis.divisor), axis.extent));
  return at;
}

static std::string boxType(size_t rank) { return formatv("Box<{0}>", rank); }

bool WgmmaEmitter::isTransposed(Side side) const {
  return side == Side::B ? layouts.b.isTransposed
                         : layouts.matrixA && layouts.matrixA->isTransposed;
}

int64_t WgmmaEmitter::boxLines(Side side) const {
  if (isTransposed(side))
    return panelLines;
  return std::min(side == Side::A ? config.tileM
                                  : config.tileN / config.multicast,
                  c.lines(side).upperBound());
}

TensorMapArgument WgmmaEmitter::operandMap(Side side,
                                           const Expr &offset) const {
  TensorMapArgument map;
  map.buffer = cast<BlockArgument>(stripViews(c.operand(side))).getArgNumber();
  map.byteOffset = offset * c.elementBytes();
  map.element = c.element();
  map.roundToTf32 = c.element().isF32();
  map.swizzleBytes = wgmmaStepBytes;
  map.l2PromotionBytes = 256;
  return map;
}

Hook WgmmaEmitter::boxHook(Side side) const {
  return {side == Side::A ? "boxA" : "boxB",
          {{"b", c.batches()},
           {side == Side::A ? "m" : "n", c.lines(side) + overhang},
           {"step", layouts.steps()}}};
}

void WgmmaEmitter::addMatrixA(const MatrixLayout &layout) {
  TensorMapArgument map = operandMap(Side::A, layout.offset);
  setMatrix(map, layout, boxLines(Side::A), tileK);
  writer.addTensorMap("mapA", map);
  writer.addIndexHook(boxHook(Side::A), boxType(map.box.size()),
                      [&](ArrayRef<Expr> at) {
                        return coordinates(layout, at[0], at[1], at[2] * tileK);
                      });
}

void WgmmaEmitter::addPixelsA(const PixelLayout &pixels) {
  TensorMapArgument map = operandMap(Side::A, pixels.offset);
  map.extents = pixels.extents;
  for (const Expr &stride : pixels.strides)
    map.byteStrides.push_back(stride * c.elementBytes());
  map.box = {uint32_t(tileK), uint32_t(boxLines(Side::A))};
  map.elementStrides = {1, uint32_t(pixels.steps[0]), uint32_t(pixels.steps[1]),
                        1};
  map.lowerCorner.assign(pixels.lowerCorner.begin(), pixels.lowerCorner.end());
  map.upperCorner.assign(pixels.upperCorner.begin(), pixels.upperCorner.end());
  map.l2PromotionBytes = 128;
  writer.addTensorMap("mapA", map);

  writer.addIndexHook(boxHook(Side::A), "Pixels", [&](ArrayRef<Expr> at) {
    auto [width, height] = pixels.outputs;
    Expr row = floorDiv(at[1], width);
    Expr tap = floorDiv(at[2], layouts.stepsPerTap());
    return Index{mod(at[2], layouts.stepsPerTap()) * tileK,
                 mod(at[1], width) * pixels.steps[0] + pixels.lowerCorner[0],
                 mod(row, height) * pixels.steps[1] + pixels.lowerCorner[1],
                 at[0] + floorDiv(row, height),
                 mod(tap, pixels.taps[0]) * pixels.dilations[0],
                 floorDiv(tap, pixels.taps[0]) * pixels.dilations[1]};
  });
}

void WgmmaEmitter::addB() {
  const MatrixLayout &layout = layouts.b;
  TensorMapArgument map = operandMap(Side::B, layout.offset);
  setMatrix(map, layout, boxLines(Side::B), tileK);
  writer.addTensorMap("mapB", map);
  writer.addIndexHook(
      boxHook(Side::B), boxType(map.box.size()), [&](ArrayRef<Expr> at) {
        if (!layouts.pixelsA || layout.batch.empty())
          return coordinates(layout, at[0], at[1], at[2] * tileK);
        Expr perTap = layouts.stepsPerTap();
        return coordinates(layout, floorDiv(at[2], perTap), at[1],
                           mod(at[2], perTap) * tileK);
      });
}

/// wgmma gives thread t of a quad the columns 8j + 2t + e of every 32, for j
/// below 4 and e below 2. This map puts line 8t + 2j + e of B there.
void WgmmaEmitter::addDealtB() {
  const MatrixLayout &layout = layouts.b;
  Expr line = layout.pitch * c.elementBytes();
  TensorMapArgument map = operandMap(Side::B, layout.offset);
  map.extents = {layout.depth, 2, 4, 4, floorDiv(layout.lines, 32)};
  map.byteStrides = {line, line * 8, line * 2, line * 32};
  map.box = {uint32_t(tileK), 2, 4, 4, uint32_t(boxLines(Side::B) / 32)};
  writer.addTensorMap("mapB", map);
  writer.addIndexHook(
      boxHook(Side::B), boxType(map.box.size()), [&](ArrayRef<Expr> at) {
        return Index{at[2] * tileK, 0, 0, 0, floorDiv(at[1], 32)};
      });
}

void WgmmaEmitter::addOutput(const MatrixLayout &layout) {
  FusionOp fusion = writer.fusion();
  TensorMapArgument map;
  map.buffer = fusion.getNumOperands();
  map.element = elementTypeOf(fusion.getResult(0));
  map.byteOffset = layout.offset * byteWidth(map.element);
  setMatrix(map, layout, panelLines, config.slabColumns());
  writer.addTensorMap("mapOut", map);
  addConstants(writer, "int", {{"slabColumns", config.slabColumns()}});
  writer.addMember("static constexpr Axis slabAxis = " +
                   spell(layout.isTransposed ? Axis::M : Axis::N) + ";");
  writer.addIndexHook({"boxOut",
                       {{"b", c.batches()},
                        {"m", c.rows() + overhang},
                        {"n", c.columns() + overhang}}},
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        return coordinates(layout, at[0], at[1], at[2]);
                      });
}

/// A tile can move back from an edge if its boxes and vectors stay aligned.
void WgmmaEmitter::addEdges() {
  constexpr int64_t aligned = 8;
  bool alongM = isTransposed(Side::A) || (output && output->isTransposed);
  bool alongN = isTransposed(Side::B) || (output && !output->isTransposed);
  bool dividesM = c.rows().isMultipleOf(config.tileM * config.multicast);
  bool dividesN = c.columns().isMultipleOf(config.tileN);
  bool retreatM = !dividesM && (!alongM || c.rows().isMultipleOf(aligned));
  bool retreatN = !dividesN && (!alongN || c.columns().isMultipleOf(aligned));
  addConstants(
      writer, "bool",
      {{"retreatM", retreatM},
       {"retreatN", retreatN},
       {"wholeM",
        dividesM || (retreatM && provablyAtMost(config.tileM, c.rows()))},
       {"wholeN",
        dividesN || (retreatN && provablyAtMost(config.tileN, c.columns()))}});
}

void WgmmaEmitter::addParameters() {
  int64_t linesLoaded =
      (isTransposed(Side::A) ? config.tileM : boxLines(Side::A)) +
      (isTransposed(Side::B) ? config.tileN
                             : boxLines(Side::B) * config.multicast);
  // With few rows the time goes to B, which is not likely to be in L2.
  constexpr int64_t mostPrefetchBytes = 16 << 20, fewRows = 1024;
  bool prefetches =
      c.isConstant(Side::B) && c.rows().upperBound() <= fewRows &&
      byteCount(c.operand(Side::B)).upperBound() <= mostPrefetchBytes;

  addConstants(writer, "int",
               {{"teams", config.teams},
                {"groups", config.groups},
                {"stages", config.stages},
                {"multicast", config.multicast},
                {"splits", config.splits}});
  addConstants(writer, "int",
               {{"registers", config.tradedRegisters()},
                {"lookahead", config.lookaheadRegisters()},
                {"slabs", config.slabs},
                {"padding", tensorCorePadding}});
  addConstants(writer, "int",
               {{"bytesLoaded", linesLoaded * wgmmaStepBytes},
                {"scratchOffset", config.scratchOffset()},
                {"barrierOffset", config.barrierOffset()}});
  addConstants(writer, "bool",
               {{"constantB", c.isConstant(Side::B)},
                {"prefetchB", prefetches},
                {"backward", config.backward}});
  writer.addMember(formatv(
      "static constexpr Major majorA = Major::{0}, majorB = Major::{1};",
      isTransposed(Side::A) ? "MN" : "K", isTransposed(Side::B) ? "MN" : "K"));
}

CudaKernel WgmmaEmitter::emit() {
  writer.include("contraction_wgmma.cuh");
  addParameters();
  addEdges();
  addProblem(writer, c, config.tileM * config.multicast);
  writer.addSize("steps", layouts.steps());
  if (layouts.matrixA)
    addMatrixA(*layouts.matrixA);
  if (layouts.pixelsA)
    addPixelsA(*layouts.pixelsA);
  if (config.dealsColumns())
    addDealtB();
  else
    addB();
  if (output)
    addOutput(*output);
  Axis axis = config.splits > 1 ? c.outputAccess().axis : Axis::N;
  addEpilogue(writer, c, {axis, config.vector}, /*stores=*/!output);

  writer.addStatement(
      formatv("contractWithWgmma(WithMaps<Op>{{op, &mapA, &mapB, {0}});",
              output ? "&mapOut" : "nullptr"));
  return writer.finish({.grid = {config.blocks(c, writer.target())},
                        .threads = config.threads(),
                        .sharedBytes = config.sharedBytes(),
                        .cluster = config.cluster(),
                        .leastBlocks = config.resident,
                        .tensorCoreType = c.element()});
}

CudaKernel emitWgmma(KernelWriter &writer) {
  WgmmaConfig config = WgmmaConfig::from(writer.schedule());
  std::optional<CopyLayouts> layouts = CopyLayouts::of(
      Contraction::of(writer.fusion().getAnchor(), config.batchAxes));
  if (!layouts)
    llvm_unreachable("tiling chooses wgmma only where there are layouts");
  return WgmmaEmitter(writer, config, *layouts).emit();
}

} // namespace atlas
