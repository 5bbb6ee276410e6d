//===- Fft.cpp - Fourier transforms that fit in one block -----------------===//

#include "lib/Dialect/FftLengths.h"
#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;

namespace atlas {
namespace {

struct FftProblem : Problem {
  using Problem::Problem;

  FftOp op() const { return cast<FftOp>(kernelOwner(fusion())); }
  int64_t length() const { return op().getLengthAttr().getInt(); }
  /// The largest radix, and so the points that a thread holds.
  int64_t radix() const { return largestDivisor(length(), 20); }
  int64_t threadsPerTransform() const { return length() / radix(); }
  /// Whether neighbours in memory belong to different transforms.
  bool readsInterleaved() const { return shapeOf(op().getInput())[2] != 1; }
  /// The same of the first result, which may be stored transposed.
  bool writesInterleaved() const {
    Index point = identityIndex(fusion().getDomain());
    Expr offset = linearize(fusion().getResultIndex(0, point),
                            shapeOf(fusion().getResult(0)));
    return readsInterleaved() ||
           offset.strideOf(point[1]).value_or(0).hint() > 2;
  }
};

struct FftSchedule {
  int64_t transformsPerBlock = 0;

  static constexpr auto fields() {
    return std::array{
        Field("transforms_per_block", &FftSchedule::transformsPerBlock)};
  }
};

class FftFamily final : public CudaFamily<FftProblem, FftSchedule> {
public:
  StringRef name() const override { return "fft"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<FftOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs a Fourier transform"};
    return FftProblem(graph, device);
  }

  Schedules candidates(const FftProblem &problem) const override {
    constexpr int64_t minThreads = 128, pointsInSector = 4;
    // A block takes enough interleaved transforms to read whole sectors.
    int64_t best = std::max(minThreads / problem.threadsPerTransform(),
                            problem.writesInterleaved() ? pointsInSector : 1);
    Schedules schedules;
    for (int64_t transforms : {best, best * 2, best / 2, best / 4})
      if (transforms > 0 && resources(problem, {transforms}).blocksPerSm > 0)
        schedules.push_back({transforms});
    return schedules;
  }

  Resources resources(const FftProblem &problem,
                      const FftSchedule &schedule) const override {
    constexpr int64_t pointBytes = 8;
    // Where one pass's radix doesn't divide another's, a thread holds more.
    int64_t registers = llvm::isPowerOf2_64(problem.length()) ? 64 : 96;
    int64_t threads =
        schedule.transformsPerBlock * problem.threadsPerTransform();
    // In shared memory, one point of padding follows each thread's points, and
    // one may follow each transform.
    int64_t points =
        problem.threadsPerTransform() == 1
            ? 0
            : threads * (problem.radix() + 1) + schedule.transformsPerBlock;
    return {.threads = threads,
            .sharedBytes = points * pointBytes,
            .blocksPerSm =
                registersPerSm / registers /
                (llvm::divideCeilSigned(threads, warpSize) * warpSize)};
  }

  Estimate estimate(const FftProblem &problem,
                    const FftSchedule &) const override {
    // The usual count for a transform of n points is 5 n log2 n.
    auto length = double(problem.length());
    StreamingWork work = StreamingWork::of(problem.fusion());
    work.instructions +=
        5 * length * std::log2(length) * hintOf(problem.op().getLines());
    return work.estimate(problem.device());
  }

  Launch emit(const FftProblem &problem, const FftSchedule &schedule,
              KernelWriter &writer) const override {
    FftOp op = problem.op();
    Shape input = shapeOf(op.getInput()), result = shapeOf(op);
    Expr transforms = op.getLines();
    auto indexOf = [](ArrayRef<Expr> shape, ArrayRef<Expr> at) {
      Index transform = delinearize(at[0], {shape[0], shape[2]});
      return Index{transform[0], at[1], transform[1],
                   IndexEmitter::lane(shape[3].constantTerm())};
    };

    writer.include("fft.cuh");
    writer.addSize("transforms", transforms);
    writer.addSize("inputLength", input[1]);
    writer.addSize("resultLength", result[1]);
    writer.addHook(
        {"read", {{"transform", transforms}, {"position", input[1]}}},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
          return e.storedElement(op.getInput(), indexOf(input, at));
        });
    writer.addHook({"write",
                    {{"transform", transforms}, {"position", result[1]}},
                    {{"value", elementTypeOf(op), result[3].constantTerm()}}},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange value) {
                     e.define(op, value[0]);
                     e.storeResults(indexOf(result, at));
                     return Value();
                   });
    writer.addStatement(llvm::formatv(
        "FourierTransform<{0}, {1}, {2}, /*ReadsInterleaved=*/{3},\n"
        "                 /*WritesInterleaved=*/{4}, /*Inverse=*/{5},\n"
        "                 /*ComplexResult=*/{6}>::run(op);",
        problem.length(), problem.radix(), schedule.transformsPerBlock,
        problem.readsInterleaved(), problem.writesInterleaved(),
        op.getInverse(), result[3] == 2));
    return {.grid = {ceilDiv(transforms, schedule.transformsPerBlock)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createFftFamily() {
  return std::make_unique<FftFamily>();
}

} // namespace atlas
