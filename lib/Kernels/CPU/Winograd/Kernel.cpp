//===- Kernel.cpp - 3x3 convolutions with fewer products ------------------===//
//
// Winograd's F(2, 3) gets two neighbouring results of a filter g over inputs d
// from four products, not six:
//
//   m0 = (d0 - d2) g0                   m2 = (d1 - d2) (g0 - g1 + g2) / 2
//   m1 = (d1 + d2) (g0 + g1 + g2) / 2   m3 = (d1 - d3) g2
//
//   y0 = m0 + m1 - m2                   y1 = m1 + m2 - m3
//
// Along both axes, a patch of 2x2 results takes 16 products, not 36. Summed
// over the channels, each of these 16 components is a matrix product with a row
// for each patch, whose operands are formed as they are packed.
//
// The transforms can turn an infinite input into inf - inf, so any result that
// isn't finite is computed again, term by term.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Winograd/Kernel.h"

#include "lib/Kernels/CPU/Common/BlockProduct.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

/// Along one axis.
constexpr int64_t patchSide = 2, components = 4;

class WinogradKernel {
public:
  WinogradKernel(KernelEmitter &e, const ContractionProblem &whole,
                 const BlockedSchedule &schedule);
  void emit();

private:
  /// An input coordinate, and what it is multiplied by.
  struct Term {
    Expr position;
    Value factor;
  };

  void multiplyComponent();
  std::array<Term, 2> inputTerms(unsigned axis, const Expr &patch);
  void packInput(const Expr &slot, const Expr &row, const Block &depth);
  /// `mixes` says for the first axes whether the component takes all three
  /// taps.
  void packFilter(const Block &depth, SmallVector<bool, 2> mixes);
  void addToResults(const Expr &row, const Expr &column, ValueRange vectors);
  void storeResults();
  Value anyResultIsNotFinite();
  void recomputeUnlessFinite(const Expr &row, Index &pixel);
  /// Calls `body` with each row of `results` that has a pixel, and that pixel.
  void forEachPixel(function_ref<void(const Expr &, Index &)> body);

  /// `value` where `a == c`, and its negative elsewhere.
  Value signWhere(const Expr &a, const Expr &c, double value);
  Value isNotFinite(Value x);
  Value inAnyLane(Value condition) {
    return laneCount(condition) == 1
               ? condition
               : b.create<vector::ReductionOp>(vector::CombiningKind::OR,
                                               condition);
  }
  Value times(Value x, Value y) {
    return emitBinary(b, BinaryKind::Mul, b.getF32Type(), x, y);
  }

  KernelEmitter &e;
  CodeBuilder &b;
  FusionOp fusion;
  BlockedSchedule schedule;
  const ContractionProblem &whole;
  ConvOp conv;
  RegisterTile tile;
  int64_t lanes;
  Shape image, patches;
  Panels rhs;
  /// `lhs` has a tile's rows, and `results` a row for each pixel of each patch.
  Matrix lhs, results;

  // The task, and the component along each axis.
  Block rows, columns;
  Index component;
};

} // namespace

WinogradKernel::WinogradKernel(KernelEmitter &e,
                               const ContractionProblem &whole,
                               const BlockedSchedule &schedule)
    : e(e), b(e.builder()), fusion(whole.fusion()), schedule(schedule),
      whole(whole), conv(whole.asConv()), tile(schedule.tile()),
      lanes(tile.lanes), image(shapeOf(conv)), patches(winogradPatches(conv)),
      rhs(e, schedule.depth, schedule.columns),
      lhs(e.allocatePadded(tile.rows, schedule.depth)),
      results(e.allocatePadded(schedule.rows * patchSide * patchSide,
                               schedule.columns)) {}

void WinogradKernel::emit() {
  int64_t height = schedule.rows, width = schedule.columns;
  Shape grid{ceilDiv(product(patches), height), ceilDiv(image.back(), width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    rows = e.block(task[0] * height, height, product(patches));
    columns = e.block(task[1] * width, width, image.back());
    e.clear(results, 0, roundUp(rows.count, tile.rows) * patchSide * patchSide,
            roundUp(columns.count, tile.columns()));
    e.loop(0, components * components, 1, [&](const Expr &number) {
      component = delinearize(number, {components, components});
      multiplyComponent();
    });
    e.emitIf(anyResultIsNotFinite(), [&] {
      forEachPixel([&](const Expr &row, Index &pixel) {
        recomputeUnlessFinite(row, pixel);
      });
    });
    storeResults();
  });
}

Value WinogradKernel::signWhere(const Expr &a, const Expr &c, double value) {
  Value left = e.emit(a), right = e.emit(c);
  Value isEqual =
      b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, left, right);
  Value positive = e.real(value), negative = e.real(-value);
  return emitSelect(b, isEqual, positive, negative);
}

//===----------------------------------------------------------------------===//
// One component
//===----------------------------------------------------------------------===//

void WinogradKernel::multiplyComponent() {
  Expr channels = shapeOf(conv.getFilter()).back();
  e.loop(0, channels, schedule.depth, [&](const Expr &first) {
    Block depth = e.block(first, schedule.depth, channels);
    packFilter(depth, {});
    BlockProduct block(e, tile, rhs, {rows.count, columns.count, depth.count});
    e.loop(0, rows.count, tile.rows, [&](const Expr &row) {
      e.loop(0, e.block(row, tile.rows, rows.count).count, 1,
             [&](const Expr &slot) { packInput(slot, row + slot, depth); });
      block.multiplyRows(
          row,
          [&](const Expr &slot, const Expr &k) { return e.read(lhs, slot, k); },
          [&](const Expr &column, ValueRange vectors) {
            addToResults(row, column, vectors);
          });
    });
  });
}

/// A term in the padding reads the nearest pixel, and has the factor 0.
std::array<WinogradKernel::Term, 2>
WinogradKernel::inputTerms(unsigned axis, const Expr &patch) {
  Expr extent = shapeOf(conv.getInput())[axis + 1];
  Expr origin = patch * patchSide - conv.getPadding()[axis];
  std::array<Term, 2> terms{
      Term{origin + min(component[axis], 1), e.real(1)},
      Term{origin + max(component[axis], 2), signWhere(component[axis], 1, 1)}};
  for (auto &[position, factor] : terms) {
    Value isAfterStart = e.emitLess(-1, position);
    if (Value inside = e.emitBoth(isAfterStart, e.emitLess(position, extent)))
      factor = emitSelect(b, inside, factor, e.real(0));
    position = e.clampBelow(max(position, 0), extent);
  }
  return terms;
}

void WinogradKernel::packInput(const Expr &slot, const Expr &row,
                               const Block &depth) {
  Index patch = delinearize(rows.first + row, patches);
  std::array down = inputTerms(0, patch[1]), along = inputTerms(1, patch[2]);
  e.sweep(depth.count, [&](const Expr &k) {
    Value sum = e.real(0, e.lanesOf(k));
    for (const Term &y : down)
      for (const Term &x : along) {
        Value input = e.element(conv.getInput(), {patch[0], y.position,
                                                  x.position, depth.first + k});
        sum = e.multiplyAdd(input, times(y.factor, x.factor), sum);
      }
    e.write(lhs, slot, k, sum);
  });
}

void WinogradKernel::packFilter(const Block &depth,
                                SmallVector<bool, 2> mixes) {
  if (size_t axis = mixes.size(); axis < component.size()) {
    auto goOn = [&](bool isInner) {
      mixes.resize(axis);
      mixes.push_back(isInner);
      packFilter(depth, mixes);
    };
    return e.ifLess(
        0, mod(component[axis], 3), [&] { goOn(true); }, [&] { goOn(false); });
  }
  auto combine = [&](unsigned axis, function_ref<Value(const Expr &)> tap) {
    if (!mixes[axis])
      return tap(min(component[axis], 2));
    Value first = tap(0), last = tap(2), middle = tap(1);
    Value ends = emitBinary(b, BinaryKind::Add, b.getF32Type(), first, last);
    Value half = signWhere(component[axis], 1, 0.5);
    return e.multiplyAdd(middle, half, times(ends, e.real(0.5)));
  };
  Expr channels = shapeOf(conv.getFilter()).back();
  if (std::optional<Panels> filter = Panels::of(e, whole, 0))
    rhs.packVectors(
        depth.count, columns.count, [&](const Expr &k, const Expr &column) {
          return combine(0, [&](const Expr &y) {
            return combine(1, [&](const Expr &x) {
              return filter->read((y * 3 + x) * channels + depth.first + k,
                                  columns.first + column);
            });
          });
        });
}

void WinogradKernel::addToResults(const Expr &row, const Expr &column,
                                  ValueRange vectors) {
  // Along an axis, the outer components go to one pixel, and the inner to both.
  auto eachPixel = [&](const Expr &which,
                       function_ref<void(const Expr &, Value)> body) {
    e.loop(floorDiv(which, 3), min(which + 1, patchSide), 1,
           [&](const Expr &pixel) {
             body(pixel, signWhere(which, pixel + 2, -1));
           });
  };
  eachPixel(component[0], [&](const Expr &y, Value down) {
    eachPixel(component[1], [&](const Expr &x, Value along) {
      Value sign = times(down, along);
      for (int64_t n = 0; Value term : vectors) {
        Expr i = ((row + n / tile.vectors) * patchSide + y) * patchSide + x;
        Expr j = column + n++ % tile.vectors * lanes + e.lane(lanes);
        e.write(results, i, j,
                e.multiplyAdd(term, sign, e.read(results, i, j)));
      }
    });
  });
}

//===----------------------------------------------------------------------===//
// The results
//===----------------------------------------------------------------------===//

void WinogradKernel::forEachPixel(
    function_ref<void(const Expr &, Index &)> body) {
  e.loop(0, rows.count, 1, [&](const Expr &row) {
    Index patch = delinearize(rows.first + row, patches);
    e.loop(0, patchSide * patchSide, 1, [&](const Expr &corner) {
      Index pixel{patch[0], patch[1] * patchSide + floorDiv(corner, patchSide),
                  patch[2] * patchSide + mod(corner, patchSide), 0};
      Value hasRow = e.emitLess(pixel[1], image[1]);
      e.emitIf(e.emitBoth(hasRow, e.emitLess(pixel[2], image[2])),
               [&] { body(row * patchSide * patchSide + corner, pixel); });
    });
  });
}

void WinogradKernel::storeResults() {
  auto store = [&](const Expr &row, Index &pixel, const Expr &column) {
    pixel.back() = columns.first + column;
    e.defineAccumulators(conv, pixel, e.read(results, row, column));
    e.storeResults(pixel);
  };
  Index point = identityIndex(image);
  Expr offset =
      linearize(fusion.getResultIndex(0, point), shapeOf(fusion.getResult(0)));
  // A channels-first result is written to a few planes at a time.
  if (offset.strideOf(point.back()) != Expr(1))
    return e.sweep(columns.count, [&](const Expr &column) {
      forEachPixel(
          [&](const Expr &row, Index &pixel) { store(row, pixel, column); });
    });
  forEachPixel([&](const Expr &row, Index &pixel) {
    e.sweep(columns.count,
            [&](const Expr &column) { store(row, pixel, column); });
  });
}

Value WinogradKernel::isNotFinite(Value x) {
  Value size = b.create<math::AbsFOp>(x);
  return b.create<arith::CmpFOp>(
      arith::CmpFPredicate::UEQ, size,
      e.real(std::numeric_limits<double>::infinity(), laneCount(x)));
}

Value WinogradKernel::anyResultIsNotFinite() {
  Value none = broadcastLanes(b, emitConstant(b, b.getBoolAttr(false)), lanes);
  Values found = e.loop(
      0, rows.count * patchSide * patchSide, 1, none,
      [&](const Expr &row, ValueRange before) {
        return e.loop(0, columns.count, lanes, before,
                      [&](const Expr &column, ValueRange carried) {
                        Value x = e.read(results, row, column + e.lane(lanes));
                        return Values{
                            b.create<arith::OrIOp>(carried[0], isNotFinite(x))};
                      });
      });
  return inAnyLane(found[0]);
}

void WinogradKernel::recomputeUnlessFinite(const Expr &row, Index &pixel) {
  e.sweep(columns.count, [&](const Expr &column) {
    pixel.back() = columns.first + column;
    Value quick = e.read(results, row, column), isWrong = isNotFinite(quick);
    e.emitIf(inAnyLane(isWrong), [&] {
      e.write(results, row, column,
              emitSelect(b, isWrong, e.element(conv, pixel), quick));
    });
  });
}

Shape winogradPatches(ConvOp conv) {
  Shape image = shapeOf(conv);
  return {image[0], ceilDiv(image[1], 2), ceilDiv(image[2], 2)};
}

void emitWinogradKernel(KernelEmitter &e, const ContractionProblem &whole,
                        const BlockedSchedule &schedule) {
  WinogradKernel(e, whole, schedule).emit();
}

} // namespace atlas::cpu
