//===- Fft.cpp - `cpu_fft`: Fourier transforms, one in each lane ----------===//
//
// Stockham's transform, with a pass for each prime factor of the length,
// between two buffers in scratch memory. A row of a buffer holds one position
// of each signal: a vector of real parts, and one of imaginary parts.
//
//===----------------------------------------------------------------------===//

#include "lib/Dialect/FftLengths.h"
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
        twiddles(e.allocate(2, roundUp(length, lanes).constantTerm())),
        from(e.allocate(length, 2 * lanes)), to(e.allocate(length, 2 * lanes)) {
  }

  void emit();

private:
  /// A real and an imaginary part.
  using Complex = std::array<Value, 2>;

  void computeTwiddles();
  SmallVector<Complex> butterfly(ArrayRef<Complex> x);
  void pass(int64_t done, int64_t radix);
  /// Visits each element of `signal` in some lines, with its place in a buffer.
  void forEachElement(
      Value signal, const Block &lines,
      function_ref<void(const Index &, const Expr &, const Expr &)> body);

  Value binary(BinaryKind kind, Value x, Value y) {
    return emitBinary(b, kind, b.getF32Type(), x, y);
  }
  Complex binary(BinaryKind kind, const Complex &x, const Complex &y) {
    return {binary(kind, x[0], y[0]), binary(kind, x[1], y[1])};
  }
  /// The angle of a step, in a turn of `steps`.
  double angleOf(int64_t steps) {
    return (op.getInverse() ? 2 : -2) * std::numbers::pi /
           static_cast<double>(steps);
  }

  KernelEmitter &e;
  CodeBuilder &b;
  FftOp op;
  int64_t lanes, length;
  /// The cosines and the sines of a whole turn.
  Matrix twiddles;
  Matrix from, to;
};

} // namespace

void FftKernel::computeTwiddles() {
  SmallVector<Value> offsets;
  for (int64_t lane : llvm::seq(lanes))
    offsets.push_back(e.real(static_cast<double>(lane)));
  Value ramp = b.create<vector::FromElementsOp>(
      VectorType::get(lanes, b.getF32Type()), offsets);
  e.loop(0, twiddles.stride, lanes, [&](const Expr &first) {
    Value start = b.create<arith::SIToFPOp>(
        b.getF32Type(),
        b.create<arith::IndexCastOp>(b.getI32Type(), e.emit(first)));
    // Angles of up to half a turn have the smaller rounding errors.
    Value steps = binary(BinaryKind::Add, ramp, start);
    Value back = binary(BinaryKind::Sub, steps, e.real(double(length)));
    Value isPast = b.create<arith::CmpFOp>(arith::CmpFPredicate::OGT, steps,
                                           e.real(double(length) / 2, lanes));
    Value angle = binary(BinaryKind::Mul, emitSelect(b, isPast, back, steps),
                         e.real(angleOf(length)));
    e.write(twiddles, 0, first + e.lane(lanes), b.create<math::CosOp>(angle));
    e.write(twiddles, 1, first + e.lane(lanes), b.create<math::SinOp>(angle));
  });
}

/// The transform of a prime number of points. For an odd number n, the bins k
/// and n - k share their products.
auto FftKernel::butterfly(ArrayRef<Complex> x) -> SmallVector<Complex> {
  using enum BinaryKind;
  int64_t n = std::ssize(x);
  if (n == 2)
    return {binary(Add, x[0], x[1]), binary(Sub, x[0], x[1])};
  SmallVector<Complex> bins(n, x[0]), sums, differences;
  for (int64_t i = 1; 2 * i < n; ++i) {
    sums.push_back(binary(Add, x[i], x[n - i]));
    differences.push_back(binary(Sub, x[i], x[n - i]));
    bins[0] = binary(Add, bins[0], sums.back());
  }
  for (int64_t k = 1; 2 * k < n; ++k) {
    Complex even = x[0], odd{e.real(0, lanes), e.real(0, lanes)};
    for (int64_t i = 1; 2 * i < n; ++i) {
      double angle = angleOf(n) * double(i * k), sine = std::sin(angle);
      for (int part : {0, 1})
        even[part] = e.multiplyAdd(sums[i - 1][part], e.real(std::cos(angle)),
                                   even[part]);
      odd = {e.multiplyAdd(differences[i - 1][1], e.real(-sine), odd[0]),
             e.multiplyAdd(differences[i - 1][0], e.real(sine), odd[1])};
    }
    bins[k] = binary(Add, even, odd);
    bins[n - k] = binary(Sub, even, odd);
  }
  return bins;
}

/// Joins each `radix` transforms of `done` points.
void FftKernel::pass(int64_t done, int64_t radix) {
  using enum BinaryKind;
  int64_t groups = length / radix / done;
  std::array<Expr, 2> parts{e.lane(lanes), e.lane(lanes) + lanes};
  e.loop(0, groups, 1, [&](const Expr &group) {
    e.loop(0, done, 1, [&](const Expr &bin) {
      SmallVector<Complex> points;
      for (int64_t r : llvm::seq(radix)) {
        Expr source = (group + r * groups) * done + bin;
        Value re = e.read(from, source, parts[0]);
        Value im = e.read(from, source, parts[1]);
        points.push_back({re, im});
        if (r == 0)
          continue;
        Value cosine = e.read(twiddles, 0, bin * groups * r);
        Value sine = e.read(twiddles, 1, bin * groups * r);
        points.back() = {
            binary(Sub, binary(Mul, re, cosine), binary(Mul, im, sine)),
            binary(Add, binary(Mul, re, sine), binary(Mul, im, cosine))};
      }
      Expr target = group * radix * done + bin;
      for (const Complex &point : butterfly(points)) {
        for (auto [part, value] : llvm::zip_equal(parts, point))
          e.write(to, target, part, value);
        target += done;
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
    SmallVector<int64_t> radices = *smallPrimesOf(length);
    for (int64_t done = 1; int64_t radix : radices) {
      pass(done, radix);
      done *= radix;
    }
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
