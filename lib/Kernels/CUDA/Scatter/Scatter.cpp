//===- Scatter.cpp - Scatters by atomic instructions ----------------------===//

#include "lib/Analysis/Scatters.h"
#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

constexpr int64_t scatterThreads = 256;

namespace {

struct ScatterProblem : Problem {
  using Problem::Problem;

  ScatterOp op() const { return cast<ScatterOp>(kernelOwner(fusion())); }
  bool replaces() const { return !op().getKind(); }
  Expr batches() const { return op().getSliceShape()[0]; }
  /// The elements of a batch's updates, and of its result.
  Expr updates() const { return productOfLast(shapeOf(op().getUpdates())); }
  Expr places() const { return productOfLast(op().getSliceShape()); }

  /// Small blocks let more batches be in flight.
  int64_t threads() const {
    auto wanted = static_cast<int64_t>(llvm::PowerOf2Ceil(updates().hint()));
    return replaces() ? std::clamp(wanted, 2 * warpSize, scatterThreads)
                      : scatterThreads;
  }

  Index updateIndex(const Expr &batch, const Expr &i) const {
    Shape shape = shapeOf(op().getUpdates());
    Index index = delinearize(i, ArrayRef(shape).drop_front());
    return {batch, index[0], index[1]};
  }

private:
  static Expr productOfLast(const Shape &shape) { return shape[1] * shape[2]; }
};

struct ScatterSchedule {
  /// The updates that a thread combines in its block's own copy of the places;
  /// 0 for one, straight into the result.
  int64_t privateItems = 0;

  static constexpr auto fields() {
    return std::array{Field("private_items", &ScatterSchedule::privateItems)};
  }
};

} // namespace

/// The place in its batch of the updates' element `index`, or -1, as an i64.
static Value emitTarget(ElementEmitter &e, ScatterOp op, ArrayRef<Expr> index) {
  CodeBuilder &b = e.builder();
  Shape shape = op.getSliceShape();
  auto asInteger = [&](const Expr &value) {
    return b.createOrFold<arith::IndexCastOp>(b.getI64Type(), e.emit(value));
  };
  Value slice = e.element(op.getIndices(), index.drop_back());
  Value exists = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, slice,
                                         asInteger(shape[1]));
  auto place = [&] {
    Expr known = e.variable(
        b.create<arith::IndexCastOp>(b.getIndexType(), slice), shape[1]);
    return asInteger(known * shape[2] + index[2]);
  };
  return e.emitIfElse(exists, b.getI64Type(), 1, place,
                      [&] { return asInteger(-1); });
}

static Expr blocksOf(const ScatterProblem &problem,
                     const ScatterSchedule &schedule) {
  if (problem.replaces())
    return problem.batches();
  if (schedule.privateItems == 0)
    return ceilDiv(problem.batches() * problem.updates(), scatterThreads);
  return problem.batches() *
         ceilDiv(problem.updates(), scatterThreads * schedule.privateItems);
}

namespace {

class ScatterFamily final : public CudaFamily<ScatterProblem, ScatterSchedule> {
public:
  StringRef name() const override { return "scatter"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto op = dyn_cast_if_present<ScatterOp>(kernelOwner(graph.fusion()));
    if (!op || !(op.commutes() || canReplaceInBlock(op)))
      return Refusal{"needs an atlas.scatter whose updates commute, or replace "
                     "some of a few slices"};
    return ScatterProblem(graph, device);
  }

  Schedules candidates(const ScatterProblem &problem) const override {
    constexpr int64_t items = 8;
    Schedules schedules{{0}};
    if (!problem.replaces() &&
        provablyAtMost(problem.places(), items * scatterThreads))
      schedules.push_back({items});
    return schedules;
  }

  Resources resources(const ScatterProblem &problem,
                      const ScatterSchedule &schedule) const override {
    if (problem.replaces())
      return {.threads = problem.threads(),
              .sharedBytes = problem.op().getSliceShape()[1].upperBound() *
                             int64_t{sizeof(int32_t)}};
    int64_t places =
        schedule.privateItems > 0 ? problem.places().upperBound() : 0;
    return {.threads = scatterThreads,
            .sharedBytes = places * byteWidth(elementTypeOf(problem.op()))};
  }

  /// An update that goes straight to the result moves a sector of its own.
  Estimate estimate(const ScatterProblem &problem,
                    const ScatterSchedule &schedule) const override {
    constexpr double instructionsPerUpdate = 20, instructionsPerPlace = 12;
    constexpr double indexBytes = 8, sectorBytes = 32;
    double updates = hintOf(problem.batches() * problem.updates());
    StreamingWork work{.bytes = indexBytes * updates,
                       .instructions = instructionsPerUpdate * updates,
                       .blocks = hintOf(blocksOf(problem, schedule))};
    if (schedule.privateItems == 0) {
      work.bytes += sectorBytes * updates;
    } else {
      double places = work.blocks * hintOf(problem.places());
      work.bytes += places * double(byteWidth(elementTypeOf(problem.op())));
      work.instructions += instructionsPerPlace * places;
    }
    return work.estimate(problem.device());
  }

  Launch emit(const ScatterProblem &problem, const ScatterSchedule &schedule,
              KernelWriter &writer) const override {
    ScatterOp op = problem.op();
    SmallVector<Hook::IndexParameter> element{{"batch", problem.batches()},
                                              {"i", problem.updates()}};
    writer.include("scatter.cuh");
    writer.addSize("batches", problem.batches());
    writer.addSize("updates", problem.updates());
    writer.addSize("places", problem.places());
    writer.addHook({"target", element}, [&](ElementEmitter &e,
                                            ArrayRef<Expr> at, ValueRange) {
      return emitTarget(e, op, problem.updateIndex(at[0], at[1]));
    });
    writer.addHook({"update", element},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     return e.storedElement(op.getUpdates(),
                                            problem.updateIndex(at[0], at[1]));
                   });
    if (problem.replaces()) {
      writer.addSize("width", op.getSliceShape()[2]);
      writer.addStatement(llvm::formatv(
          "replaceInBlock</*Threads=*/{0}>(op, out0);", problem.threads()));
      return {.grid = {blocksOf(problem, schedule)}};
    }

    ReduceKind kind = *op.getKind();
    writer.addHook({"identity", {}},
                   [&](ElementEmitter &e, ArrayRef<Expr>, ValueRange) {
                     return emitIdentity(e.builder(), kind, elementTypeOf(op));
                   });
    StringRef combiner = combinerName(kind, elementTypeOf(op));
    if (schedule.privateItems == 0)
      writer.addStatement("scatterDirectly<" + combiner + ">(op, out0);");
    else
      writer.addStatement(llvm::formatv(
          "scatterPrivately<{0}, /*Threads=*/{1}, /*Items=*/{2}>(op, out0);",
          combiner, scatterThreads, schedule.privateItems));
    return {.grid = {blocksOf(problem, schedule)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createScatterFamily() {
  return std::make_unique<ScatterFamily>();
}

} // namespace atlas
