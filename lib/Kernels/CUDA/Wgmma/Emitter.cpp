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
        layouts(gemm.operands), c(gemm.contraction()),
        suffix(std::move(suffix)), tileK(wgmmaStepBytes / c.elementBytes()),
        output(schedule.stagingBuffers > 0 ? gemm.output : std::nullopt) {}

  /// Returns the tensor maps, as WithMaps takes them. `block` lays out shared
  /// memory; only a kernel's first contraction can load early.
  std::string emit(const WgmmaSchedule &block, bool isFirst);

private:
  /// The rows of an operand that one box of a block holds.
  int64_t boxRows(Side side) const;
  bool isTransposed(Side side) const;
  TensorMapArgument operandMap(Value view, const Expr &offset) const;
  Hook boxHook(StringRef name, Side side, const Expr &steps) const;
  std::string addMap(const Twine &name, const TensorMapArgument &map);

  void addParameters(const WgmmaSchedule &block, bool isFirst);
  void addEdges();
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
  return std::min(side == Side::A ? schedule.tileM
                                  : schedule.tileN / schedule.multicast,
                  c.operandRows(side).upperBound());
}

TensorMapArgument GemmEmitter::operandMap(Value view,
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

Hook GemmEmitter::boxHook(StringRef name, Side side, const Expr &steps) const {
  return {name,
          {{"b", c.batches()},
           {side == Side::A ? "m" : "n", c.operandRows(side) + overhang},
           {"step", steps}}};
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
  writer.addIndexHook(boxHook(hook, Side::A, source.steps),
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        return coordinates(layout, at[0], at[1], at[2] * tileK);
                      });
  return addMap(name, map);
}

std::string GemmEmitter::addPixelsA(const SourceOfA &source, StringRef name) {
  const PixelLayout &pixels = *source.pixels;
  TensorMapArgument map = operandMap(source.view, pixels.offset);
  map.extents = pixels.extents;
  for (const Expr &stride : pixels.strides)
    map.byteStrides.push_back(stride * c.elementBytes());
  map.box = {uint32_t(tileK), uint32_t(boxRows(Side::A))};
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

std::string GemmEmitter::addA() {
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

std::string GemmEmitter::addB() {
  const MatrixLayout &layout = layouts.b;
  TensorMapArgument map = operandMap(c.operand(Side::B), layout.offset);
  setMatrix(map, layout, boxRows(Side::B), tileK);
  writer.addIndexHook(boxHook("boxB", Side::B, layouts.steps()),
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        Expr row = c.column(at[0], at[1]);
                        if (isa<MatmulOp>(c.op()) || layout.batch.empty())
                          return coordinates(layout, at[0], row, at[2] * tileK);
                        Expr perTap = layouts.a.front().stepsPerTap;
                        return coordinates(layout, floorDiv(at[2], perTap), row,
                                           mod(at[2], perTap) * tileK);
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
  writer.addIndexHook(boxHook("boxB", Side::B, layouts.steps()),
                      boxType(map.box.size()), [&](ArrayRef<Expr> at) {
                        return Index{at[2] * tileK, 0, 0, 0,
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
  bool dividesM = c.rows().isMultipleOf(schedule.tileM * schedule.multicast);
  bool dividesN = c.columns().isMultipleOf(schedule.tileN);
  bool shiftM = !dividesM && (!alongM || c.rows().isMultipleOf(aligned));
  bool shiftN = !dividesN && (!alongN || c.columns().isMultipleOf(aligned));
  addConstants(
      writer, "bool",
      {{"shiftM", shiftM},
       {"shiftN", shiftN},
       {"wholeM",
        dividesM || (shiftM && provablyAtMost(schedule.tileM, c.rows()))},
       {"wholeN",
        dividesN || (shiftN && provablyAtMost(schedule.tileN, c.columns()))}});
}

void GemmEmitter::addParameters(const WgmmaSchedule &block, bool isFirst) {
  int64_t rowsLoaded =
      (isTransposed(Side::A) ? schedule.tileM : boxRows(Side::A)) +
      (isTransposed(Side::B) ? schedule.tileN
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
               {{"bytesLoaded", rowsLoaded * wgmmaStepBytes},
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
  std::string maps = addA();
  maps += ", " + (schedule.permutesN() ? addPermutedB() : addB());
  maps += ", " + addOutputs();

  VectorAccess access{Axis::N, schedule.vector};
  if (gemm.rowEpilogue) {
    addEpilogue(writer, c, access, gemm.rowEpilogue->edge());
    gemm.rowEpilogue->emit(writer, schedule.vector);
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
  SmallVector<std::string> arguments;
  Expr tiles = 0;
  for (auto [number, gemm] : llvm::enumerate(problem.gemms)) {
    tiles += schedule.tiles(gemm.contraction());
    std::string suffix, type = "Op", op = "op", maps;
    auto fill = [&] {
      maps = GemmEmitter(writer, gemm, schedule, suffix)
                 .emit(schedule, number == 0);
    };
    if (problem.gemms.size() == 1) {
      fill();
    } else {
      suffix = "OfOp" + std::to_string(number);
      type = "Op" + std::to_string(number);
      op = writer.addStruct(type, fill);
    }
    arguments.push_back(formatv("WithMaps<{0}>{{{1}, {2}}", type, op, maps));
  }
  writer.addStatement("contractWithWgmma(" +
                      llvm::join(arguments, ",\n                  ") + ");");
  // With split-K, each tile has a cluster of its own.
  return {.grid = {tiles * schedule.clusterSize()},
          .isPersistent = schedule.splitK == 1,
          .tensorCoreType = problem.gemms.front().contraction().element()};
}

} // namespace atlas
