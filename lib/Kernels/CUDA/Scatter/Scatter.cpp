//===- Scatter.cpp - Scatters of integers, by atomic instructions ---------===//

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

constexpr int64_t scatterThreads = 256;

/// Where the updates' element `index` goes, as an i64; -1 if nowhere.
static Value emitTarget(ElementEmitter &e, ScatterOp op, ArrayRef<Expr> index) {
  CodeBuilder &b = e.builder();
  Shape shape = op.getSliceShape();
  auto asInteger = [&](const Expr &value) {
    return b.createOrFold<arith::IndexCastOp>(b.getI64Type(), e.emit(value));
  };
  Value slice = e.element(op.getIndices(), index.drop_back());
  Value exists = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, slice,
                                         asInteger(shape[1]));
  auto offset = [&] {
    Expr known = e.variable(
        b.create<arith::IndexCastOp>(b.getIndexType(), slice), shape[1]);
    return asInteger(linearize({index[0], known, index[2]}, shape));
  };
  return e.emitIfElse(exists, b.getI64Type(), 1, offset,
                      [&] { return asInteger(-1); });
}

namespace {

class ScatterFamily final : public CudaFamily<Problem, EmptySchedule> {
public:
  StringRef name() const override { return "scatter"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto op = dyn_cast_if_present<ScatterOp>(kernelOwner(graph.fusion()));
    if (!op || !op.commutes())
      return Refusal{"needs an atlas.scatter whose updates commute"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &) const override {
    return {EmptySchedule{}};
  }

  Resources resources(const Problem &, const EmptySchedule &) const override {
    return {.threads = scatterThreads};
  }

  /// It touches only the sectors of the result that are updated.
  Estimate estimate(const Problem &problem,
                    const EmptySchedule &) const override {
    constexpr double instructionsPerUpdate = 20, bytesPerUpdate = 48;
    auto op = cast<ScatterOp>(kernelOwner(problem.fusion()));
    double updates = hintOf(elementCount(op.getUpdates()));
    return StreamingWork{.bytes = bytesPerUpdate * updates,
                         .instructions = instructionsPerUpdate * updates,
                         .blocks = updates / scatterThreads}
        .estimate(problem.device());
  }

  Launch emit(const Problem &problem, const EmptySchedule &,
              KernelWriter &writer) const override {
    auto op = cast<ScatterOp>(kernelOwner(problem.fusion()));
    Shape shape = shapeOf(op.getUpdates());
    Expr updates = product(shape);
    writer.include("scatter.cuh");
    writer.addSize("updates", updates);
    writer.addHook({"target", {{"i", updates}}},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     return emitTarget(e, op, delinearize(at[0], shape));
                   });
    writer.addHook({"update", {{"i", updates}}},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     return e.element(op.getUpdates(),
                                      delinearize(at[0], shape));
                   });
    writer.addStatement(
        llvm::formatv("scatterAtomically<{0}>(op, out0);",
                      combinerName(*op.getKind(), elementTypeOf(op))));
    return {.grid = {ceilDiv(updates, scatterThreads)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createScatterFamily() {
  return std::make_unique<ScatterFamily>();
}

} // namespace atlas
