//===- Fft.cpp - `cpu_fft`: Fourier transforms, one in each lane ----------===//
//
// Stockham's transform of radix 2, between two buffers in scratch memory. A row
// of a buffer holds one position of each signal: a vector of real parts, and
// one of imaginary parts.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace atlas::cpu {
namespace {

class FftKernel {
public:
  FftKernel(KernelEmitter &e, FftOp op, int64_t lanes)
      : e(e), b(e.builder()), op(op), lanes(lanes),
        length(op.getLengthAttr().getInt()),
        twiddles(e.allocate(2, std::max(length / 2, lanes))),
        from(e.allocate(length, 2 * lanes)), to(e.allocate(length, 2 * lanes)) {
  }

  void emit();

private:
  void computeTwiddles();
  void pass(int64_t done);
  /// Visits each element of `signal` in some lines, with its place in a buffer.
  void forEachElement(
      Value signal, const Block &lines,
      function_ref<void(const Index &, const Expr &, const Expr &)> body);

  Value binary(BinaryKind kind, Value x, Value y) {
    return emitBinary(b, kind, b.getF32Type(), x, y);
  }

  KernelEmitter &e;
  CodeBuilder &b;
  FftOp op;
  int64_t lanes, length;
  /// The cosines and the sines of half a turn.
  Matrix twiddles;
  Matrix from, to;
};

} // namespace

void FftKernel::computeTwiddles() {
  double step = (op.getInverse() ? 2 : -2) * std::numbers::pi /
                static_cast<double>(length);
  SmallVector<Value> offsets;
  for (int64_t lane : llvm::seq(lanes))
    offsets.push_back(e.real(static_cast<double>(lane)));
  Value ramp = b.create<vector::FromElementsOp>(
      VectorType::get(lanes, b.getF32Type()), offsets);
  e.loop(0, twiddles.stride, lanes, [&](const Expr &first) {
    Value start = b.create<arith::SIToFPOp>(
        b.getF32Type(),
        b.create<arith::IndexCastOp>(b.getI32Type(), e.emit(first)));
    Value angle = binary(BinaryKind::Mul, binary(BinaryKind::Add, ramp, start),
                         e.real(step));
    e.write(twiddles, 0, first + e.lane(lanes), b.create<math::CosOp>(angle));
    e.write(twiddles, 1, first + e.lane(lanes), b.create<math::SinOp>(angle));
  });
}

/// Joins pairs of transforms of `done` points.
void FftKernel::pass(int64_t done) {
  using enum BinaryKind;
  int64_t pairs = length / 2 / done;
  std::array<Expr, 2> parts{e.lane(lanes), e.lane(lanes) + lanes};
  e.loop(0, pairs, 1, [&](const Expr &pair) {
    e.loop(0, done, 1, [&](const Expr &bin) {
      Expr source = pair * done + bin, target = source + pair * done;
      Value cosine = e.read(twiddles, 0, bin * pairs);
      Value sine = e.read(twiddles, 1, bin * pairs);
      Value re = e.read(from, source + length / 2, parts[0]);
      Value im = e.read(from, source + length / 2, parts[1]);
      std::array turned{
          binary(Sub, binary(Mul, re, cosine), binary(Mul, im, sine)),
          binary(Add, binary(Mul, re, sine), binary(Mul, im, cosine))};
      for (auto [part, odd] : llvm::zip_equal(parts, turned)) {
        Value even = e.read(from, source, part);
        e.write(to, target, part, binary(Add, even, odd));
        e.write(to, target + done, part, binary(Sub, even, odd));
      }
    });
  });
  std::swap(from, to);
}

void FftKernel::forEachElement(
    Value signal, const Block &lines,
    function_ref<void(const Index &, const Expr &, const Expr &)> body) {
  Shape shape = shapeOf(signal);
  e.loop(0, shape[1], 1, [&](const Expr &position) {
    e.loop(0, lines.count, 1, [&](const Expr &lane) {
      Index line = delinearize(lines.first + lane, {shape[0], shape[2]});
      for (int64_t part : llvm::seq(shape[3].constantTerm()))
        body({line[0], position, line[1], part}, position, lane + part * lanes);
    });
  });
}

void FftKernel::emit() {
  computeTwiddles();
  e.forEachTask({ceilDiv(op.getLines(), lanes)}, [&](ArrayRef<Expr> task) {
    Block lines = e.block(task[0] * lanes, lanes, op.getLines());
    e.clear(from, 0, length, 2 * lanes);
    forEachElement(
        op.getInput(), lines,
        [&](const Index &index, const Expr &row, const Expr &column) {
          e.write(from, row, column, e.element(op.getInput(), index));
        });
    for (int64_t done = 1; done < length; done *= 2)
      pass(done);
    forEachElement(
        op, lines,
        [&](const Index &index, const Expr &row, const Expr &column) {
          e.define(op, e.read(from, row, column));
          e.storeResults(index);
        });
  });
}

namespace {
struct FftSchedule {
  /// The transforms in a task.
  int64_t vector = 0;

  static constexpr auto fields() {
    using S = FftSchedule;
    return std::array{Field("vector", &S::vector)};
  }
};

struct FftFamily final : CpuFamily<Problem, FftSchedule> {
  StringRef name() const override { return "cpu_fft"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<FftOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an atlas.fft"};
    return Problem(graph, device);
  }

  /// Wider vectors would push the longest transforms out of L2.
  Schedules candidates(const Problem &) const override {
    return {FftSchedule{.vector = 8}};
  }

  Estimate estimate(const Problem &problem,
                    const FftSchedule &schedule) const override {
    // Ten arithmetic instructions, two a cycle.
    constexpr double butterflyCycles = 5;
    auto op = cast<FftOp>(kernelOwner(problem.fusion()));
    auto length = double(op.getLength());
    double butterflies = hintOf(ceilDiv(op.getLines(), schedule.vector)) *
                         length / 2 * std::log2(length);
    return estimateKernel(problem, butterflies * butterflyCycles);
  }

  void emit(const Problem &problem, const FftSchedule &schedule,
            KernelEmitter &e) const override {
    e.setVectorLanes(schedule.vector);
    FftKernel(e, cast<FftOp>(kernelOwner(problem.fusion())), schedule.vector)
        .emit();
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuFftFamily() {
  return std::make_unique<cpu::FftFamily>();
}

} // namespace atlas
