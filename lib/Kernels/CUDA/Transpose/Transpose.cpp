//===- Transpose.cpp - Elementwise kernels that transpose an input --------===//
//
// Where a large input and the results are contiguous along different axes, a
// plain loop can't coalesce both its loads and its stores. This family passes
// that input through a tile of shared memory.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

constexpr int64_t tileSide = 64, blockThreads = 256;

namespace {

/// The domain as [outer, rows, columns]. The staged input is contiguous along
/// the rows, and the results along the columns.
struct TransposeProblem : Problem {
  using Problem::Problem;

  Access staged;
  Expr outer, rows, columns;

  Expr tiles() const {
    return outer * ceilDiv(rows, tileSide) * ceilDiv(columns, tileSide);
  }
};

struct TransposeSchedule {
  /// The elements in one global load, and in one global store.
  int64_t readVector = 0, writeVector = 0;

  static constexpr auto fields() {
    using S = TransposeSchedule;
    return std::array{Field("read_vector", &S::readVector),
                      Field("write_vector", &S::writeVector)};
  }
};

} // namespace

/// The first of the axes up to `last` that `offset` runs through contiguously.
/// It is `last + 1` if `offset` isn't contiguous along `last`.
static size_t firstContiguousAxis(const Expr &offset, ArrayRef<Expr> domain,
                                  size_t last) {
  Expr stride = 1;
  size_t first = last + 1;
  for (; first > 0; stride *= domain[--first])
    if (domain[first - 1] != 1 &&
        offset.strideOf(Expr::index(first - 1, domain[first - 1])) != stride)
      break;
  return first;
}

static bool hasOneRead(Value tensor, ArrayRef<Access> reads) {
  return llvm::count_if(reads, [&](const Access &read) {
           return read.tensor == tensor;
         }) == 1;
}

/// Fills in the problem, if the fusion has an input that is worth staging.
static bool findStagedInput(TransposeProblem &problem) {
  constexpr int64_t minSide = 16;
  ArrayRef<Expr> domain = problem.fusion().getDomain();
  SmallVector<Access> reads = pointwiseReads(problem.fusion());
  for (const Access &read : reads) {
    if (elementCount(read.tensor).hint() < product(domain).hint() ||
        !hasOneRead(read.tensor, reads))
      continue;
    for (size_t last = 0; last + 1 < domain.size(); ++last) {
      size_t first = firstContiguousAxis(read.offset(), domain, last);
      if (domain[last] == 1 || first > last)
        continue;
      problem.staged = read;
      problem.outer = product(domain.take_front(first));
      problem.rows = product(domain.slice(first, last + 1 - first));
      problem.columns = product(domain.drop_front(last + 1));
      if (problem.rows.upperBound() >= minSide &&
          problem.columns.upperBound() >= minSide)
        return true;
    }
  }
  return false;
}

namespace {

class TransposeFamily final
    : public CudaFamily<TransposeProblem, TransposeSchedule> {
public:
  StringRef name() const override { return "transpose"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (kernelOwner(graph.fusion()))
      return Refusal{"computes no op that has a kernel of its own"};
    if (!isPointwise(graph.fusion()))
      return Refusal{"computes only views and elementwise ops"};
    TransposeProblem problem(graph, device);
    if (!findStagedInput(problem))
      return Refusal{"needs a large input that is contiguous along another "
                     "axis than the results"};
    return problem;
  }

  Schedules candidates(const TransposeProblem &problem) const override {
    FusionOp fusion = problem.fusion();
    return {{vectorWidth(fusion, problem.rows),
             vectorWidth(fusion, fusion.getDomain().back())}};
  }

  Resources resources(const TransposeProblem &,
                      const TransposeSchedule &) const override {
    return {.threads = blockThreads};
  }

  Estimate estimate(const TransposeProblem &problem,
                    const TransposeSchedule &schedule) const override {
    constexpr double instructionsPerElement = 8, instructionsPerAccess = 25;
    constexpr double barrierCycles = 50, cyclesPerLoad = 150;
    StreamingWork work = StreamingWork::of(problem.fusion());
    work.blocks = hintOf(problem.tiles());
    work.instructions += hintOf(product(problem.fusion().getDomain())) *
                         (instructionsPerElement +
                          instructionsPerAccess / double(schedule.readVector) +
                          instructionsPerAccess / double(schedule.writeVector));
    int64_t tileElements =
        tileSide * std::min(problem.columns.hint(), tileSide);
    work.serialCycles =
        barrierCycles + cyclesPerLoad * double(tileElements) /
                            double(blockThreads * schedule.readVector);
    return work.estimate(problem.device());
  }

  Launch emit(const TransposeProblem &problem,
              const TransposeSchedule &schedule,
              KernelWriter &writer) const override {
    Value input = problem.staged.tensor;
    Type element = elementTypeOf(input);
    auto pointAt = [&](const Expr &outer, const Expr &row, const Expr &column) {
      return delinearize((outer * problem.rows + row) * problem.columns +
                             column,
                         problem.fusion().getDomain());
    };

    writer.include("transpose.cuh");
    writer.addSize("rows", problem.rows);
    writer.addSize("columns", problem.columns);
    writer.addHook(
        {"read",
         {{"outer", problem.outer},
          {"row", problem.rows, schedule.readVector},
          {"column", problem.columns}}},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
          Index point =
              pointAt(at[0], at[1] + e.lane(schedule.readVector), at[2]);
          return e.storedElement(input, compose(problem.staged.index, point));
        });
    writer.addHook(
        {"write",
         {{"outer", problem.outer},
          {"row", problem.rows},
          {"column", problem.columns, schedule.writeVector}},
         {{"staged", storageType(element), schedule.writeVector}}},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange staged) {
          e.define(input, fromStorage(e.builder(), staged[0], element));
          e.storeResults(
              pointAt(at[0], at[1], at[2] + e.lane(schedule.writeVector)));
          return Value();
        });
    writer.addStatement(llvm::formatv(
        "transposeTile<{0}, {1}, {2}, {3}, {4}>(op);", writer.typeName(element),
        tileSide, blockThreads, schedule.readVector, schedule.writeVector));
    return {.grid = {problem.tiles()}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createTransposeFamily() {
  return std::make_unique<TransposeFamily>();
}

} // namespace atlas
