//===- Emitter.cpp - Tensor maps for the "wgmma" family -------------------===//

#include "lib/Kernels/CUDA/Wgmma/Schedule.h"

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {
namespace {

/// Adds one problem's Op to a kernel.
class WgmmaEmitter {
public:
  /// `suffix` sets the names of its tensor maps apart from other problems'.
  WgmmaEmitter(KernelWriter &writer, const WgmmaProblem &problem,
               std::string suffix)
      : writer(writer), config(problem.config), layouts(problem.layouts),
        c(layouts.contraction), suffix(std::move(suffix)),
        tileK(wgmmaStepBytes / c.elementBytes()),
        output(config.slabs > 0 ? outputLayout(c) : std::nullopt) {}

  /// Returns the tensor maps, as WithMaps takes them. `block` lays out shared
  /// memory; only a kernel's first problem can load early.
  std::string emit(const WgmmaConfig &block, bool isFirst);

private:
  /// The lines of an operand that one box of a block holds.
  int64_t boxLines(Side side) const;
  bool isTransposed(Side side) const;
  TensorMapArgument operandMap(Value view, const Expr &offset) const;
  Hook boxHook(StringRef name, Side side, const Expr &steps) const;
  std::string addMap(const Twine &name, const TensorMapArgument &map);

  void addParameters(const WgmmaConfig &block, bool isFirst);
  void addEdges();
  // These add a hook for boxes, and return the address of its tensor map.
  std::string addMatrixA(const SourceOfA &source, StringRef name);
  std::string addPixelsA(const SourceOfA &source, StringRef name);
  std::string addA();
  std::string addB();
  std::string addDealtB();
  std::string addOutput(const MatrixLayout &layout, StringRef name);
  std::string addOutputs();

  KernelWriter &writer;
  const WgmmaConfig &config;
  const CopyLayouts &layouts;
  const Contraction &c;
  std::string suffix;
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
                         : layouts.a.front().isTransposed();
}

int64_t WgmmaEmitter::boxLines(Side side) const {
  if (isTransposed(side))
    return panelLines;
  return std::min(side == Side::A ? config.tileM
                                  : config.tileN / config.multicast,
                  c.lines(side).upperBound());
}

TensorMapArgument WgmmaEmitter::operandMap(Value view,
                                           const Expr &offset) const {
  TensorMapArgument map;
  map.buffer = cast<BlockArgument>(stripViews(view)).getArgNumber();
  map.byteOffset = offset * c.elementBytes();
  map.element = c.element();
  map.roundToTf32 = c.element().isF32();
  map.swizzleBytes = wgmmaStepBytes;
  map.l2PromotionBytes = 256;
  return map;
}

Hook WgmmaEmitter::boxHook(StringRef name, Side side, const Expr &steps) const {
  return {name,
          {{"b", c.batches()},
           {side == Side::A ? "m" : "n", c.lines(side) + overhang},
           {"step", steps}}};
}

std::string WgmmaEmitter::addMap(const Twine &name,
                                 const TensorMapArgument &map) {
  std::string parameter = ("map" + name + suffix).str();
  writer.addTensorMap(parameter, map);
  return "&" + parameter;
}

std::string WgmmaEmitter::addMatrixA(const SourceOfA &source, StringRef name) {
  const MatrixLayout &layout = *source.matrix;
  TensorMapArgument map = operandMap(source.view, layout.offset);
  setMatrix(map, layout, boxLines(Side::A), tileK);
  std::string hook = ("box" + name).str();
  writer.addIndexHook(boxHook(hook, Side::A, source.steps),
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        return coordinates(layout, at[0], at[1], at[2] * tileK);
                      });
  return addMap(name, map);
}

std::string WgmmaEmitter::addPixelsA(const SourceOfA &source, StringRef name) {
  const PixelLayout &pixels = *source.pixels;
  TensorMapArgument map = operandMap(source.view, pixels.offset);
  map.extents = pixels.extents;
  for (const Expr &stride : pixels.strides)
    map.byteStrides.push_back(stride * c.elementBytes());
  map.box = {uint32_t(tileK), uint32_t(boxLines(Side::A))};
  map.elementStrides = {1, uint32_t(pixels.steps[0]), uint32_t(pixels.steps[1]),
                        1};
  map.lowerCorner.assign(pixels.lowerCorner.begin(), pixels.lowerCorner.end());
  map.upperCorner.assign(pixels.upperCorner.begin(), pixels.upperCorner.end());
  map.l2PromotionBytes = 128;

  std::string hook = ("box" + name).str();
  writer.addIndexHook(
      boxHook(hook, Side::A, source.steps), "Pixels", [&](ArrayRef<Expr> at) {
        auto [width, height] = pixels.outputs;
        Expr row = floorDiv(at[1], width), perTap = source.stepsPerTap;
        Expr tap = floorDiv(at[2], perTap);
        return Index{
            (mod(at[0], c.groups()) * perTap + mod(at[2], perTap)) * tileK,
            mod(at[1], width) * pixels.steps[0] + pixels.lowerCorner[0],
            mod(row, height) * pixels.steps[1] + pixels.lowerCorner[1],
            c.batch(at[0]) + floorDiv(row, height),
            mod(tap, pixels.taps[0]) * pixels.dilations[0],
            floorDiv(tap, pixels.taps[0]) * pixels.dilations[1]};
      });
  return addMap(name, map);
}

std::string WgmmaEmitter::addA() {
  SmallVector<std::string> maps;
  std::string choices;
  int64_t first = 0;
  for (auto [number, source] : llvm::enumerate(layouts.a)) {
    std::string name = "A" + (number ? std::to_string(number) : "");
    maps.push_back(source.matrix ? addMatrixA(source, name)
                                 : addPixelsA(source, name));
    std::string step = first ? formatv("step - {0}", first).str() : "step";
    first += source.steps.upperBound();
    if (number + 1 < layouts.a.size())
      choices += formatv("  if (step < {0})\n  ", first);
    choices +=
        formatv("  return load({0}, box{1}(b, m, {2}));\n", number, name, step);
  }
  writer.addMember("\nATLAS_DEVICE void withBoxA(Index b, Index m, Index step, "
                   "auto load) const {\n" +
                   choices + "}");
  return "{" + llvm::join(maps, ", ") + "}";
}

std::string WgmmaEmitter::addB() {
  const MatrixLayout &layout = layouts.b;
  TensorMapArgument map = operandMap(c.operand(Side::B), layout.offset);
  setMatrix(map, layout, boxLines(Side::B), tileK);
  writer.addIndexHook(boxHook("boxB", Side::B, layouts.steps()),
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        Expr line = c.column(at[0], at[1]);
                        if (isa<MatmulOp>(c.op()) || layout.batch.empty())
                          return coordinates(layout, at[0], line,
                                             at[2] * tileK);
                        Expr perTap = layouts.a.front().stepsPerTap;
                        return coordinates(layout, floorDiv(at[2], perTap),
                                           line, mod(at[2], perTap) * tileK);
                      });
  return addMap("B", map);
}

/// wgmma gives thread t of a quad the columns 8j + 2t + e of every 32, for j
/// below 4 and e below 2. This map puts line 8t + 2j + e of B there.
std::string WgmmaEmitter::addDealtB() {
  const MatrixLayout &layout = layouts.b;
  Expr line = layout.pitch * c.elementBytes();
  TensorMapArgument map = operandMap(c.operand(Side::B), layout.offset);
  map.extents = {layout.depth, 2, 4, 4, floorDiv(layout.lines, 32)};
  map.byteStrides = {line, line * 8, line * 2, line * 32};
  map.box = {uint32_t(tileK), 2, 4, 4, uint32_t(boxLines(Side::B) / 32)};
  writer.addIndexHook(boxHook("boxB", Side::B, layouts.steps()),
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        return Index{at[2] * tileK, 0, 0, 0,
                                     floorDiv(c.column(at[0], at[1]), 32)};
                      });
  return addMap("B", map);
}

std::string WgmmaEmitter::addOutput(const MatrixLayout &layout,
                                    StringRef name) {
  FusionOp fusion = writer.fusion();
  TensorMapArgument map;
  map.buffer = fusion.getNumOperands();
  map.element = elementTypeOf(fusion.getResult(0));
  map.byteOffset = layout.offset * byteWidth(map.element);
  setMatrix(map, layout, panelLines, config.boxColumns());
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

std::string WgmmaEmitter::addOutputs() {
  if (!output)
    return "nullptr, nullptr";
  addConstants(writer, "int", {{"boxColumns", config.boxColumns()}});
  writer.addMember("static constexpr Axis slabAxis = " +
                   spell(output->isTransposed ? Axis::M : Axis::N) + ";");
  MatrixLayout mirror = *output;
  mirror.isTransposed = true;
  std::string maps = addOutput(*output, "Out");
  return maps + ", " +
         (config.triangle ? addOutput(mirror, "Mirror") : "nullptr");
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

void WgmmaEmitter::addParameters(const WgmmaConfig &block, bool isFirst) {
  int64_t linesLoaded =
      (isTransposed(Side::A) ? config.tileM : boxLines(Side::A)) +
      (isTransposed(Side::B) ? config.tileN
                             : boxLines(Side::B) * config.multicast);
  // With few rows the time goes to B, which is not likely to be in L2.
  constexpr int64_t maxPrefetchBytes = 16 << 20, fewRows = 1024;
  bool loadsEarly = isFirst && c.isConstant(Side::B);
  bool prefetches =
      loadsEarly && c.rows().upperBound() <= fewRows &&
      byteCount(c.operand(Side::B)).upperBound() <= maxPrefetchBytes;

  addConstants(writer, "int",
               {{"teams", config.teams},
                {"groups", config.groups},
                {"stages", config.stages},
                {"multicast", config.multicast},
                {"splits", config.splits}});
  addConstants(writer, "int",
               {{"registers", config.tradedRegisters()},
                {"lookahead", config.lookaheadRegisters()},
                {"slabs", config.slabs}});
  addConstants(writer, "int",
               {{"bytesLoaded", linesLoaded * wgmmaStepBytes},
                {"sources", std::ssize(layouts.a)},
                {"scratchOffset", block.scratchOffset()},
                {"barrierOffset", block.barrierOffset()}});
  addConstants(writer, "bool",
               {{"constantB", loadsEarly},
                {"prefetchB", prefetches},
                {"triangle", config.triangle}});
  writer.addMember(formatv(
      "static constexpr Major majorA = Major::{0}, majorB = Major::{1};",
      isTransposed(Side::A) ? "MN" : "K", isTransposed(Side::B) ? "MN" : "K"));
}

std::string WgmmaEmitter::emit(const WgmmaConfig &block, bool isFirst) {
  addParameters(block, isFirst);
  addEdges();
  addProblem(writer, c, config.tileM, config.tileN, config.multicast);
  writer.addSize("steps", layouts.steps());
  std::string maps = addA();
  maps += ", " + (config.dealsColumns() ? addDealtB() : addB());
  maps += ", " + addOutputs();

  addEpilogue(writer, c, {Axis::N, config.vector}, /*stores=*/!output);
  return maps;
}

CudaKernel emitWgmma(KernelWriter &writer) {
  WgmmaConfig block = WgmmaConfig::from(writer.schedule());
  SmallVector<WgmmaProblem, 1> problems =
      wgmmaProblems(writer.fusion(), writer.target());
  writer.include("contraction_wgmma.cuh");
  SmallVector<std::string> arguments;
  Expr tiles = 0;
  for (auto [number, problem] : llvm::enumerate(problems)) {
    const Contraction &c = problem.layouts.contraction;
    tiles += block.tiles(c);
    std::string suffix, type = "Op", op = "op", maps;
    auto fill = [&](KernelWriter &to) {
      maps = WgmmaEmitter(to, problem, suffix).emit(block, number == 0);
    };
    if (c.fusion() == writer.fusion()) {
      fill(writer);
    } else {
      suffix = "OfPart" + std::to_string(number);
      type = "Part" + std::to_string(number);
      op = writer.addPart(c.fusion(), type, fill);
    }
    arguments.push_back(formatv("WithMaps<{0}>{{{1}, {2}}", type, op, maps));
  }
  writer.addStatement("contractWithWgmma(" +
                      llvm::join(arguments, ",\n                  ") + ");");
  return writer.finish(
      {.grid = {tiles * block.cluster()},
       .threads = block.threads(),
       .sharedBytes = block.sharedBytes(),
       .cluster = block.cluster(),
       .minBlocks = block.resident,
       // With split-K, each tile has a cluster of its own.
       .persistentBlocks = block.splits == 1 ? block.resident : 0,
       .tensorCoreType = problems.front().layouts.contraction.element()});
}

} // namespace atlas
