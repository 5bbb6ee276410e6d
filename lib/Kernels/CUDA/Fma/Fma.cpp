//===- Fma.cpp - Matmuls and convolutions in any type ---------------------===//
//
// contraction_fma.cuh describes the kernel and its hooks.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "lib/Kernels/CUDA/Common/TiledContraction.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

using namespace mlir;

namespace atlas {

/// The elements added to each row in shared memory, against bank conflicts.
constexpr int64_t rowPadding = 4;

/// The type that elements are multiplied and added in.
static Type accumulatorType(Type element) {
  if (isa<FloatType>(element))
    return element.isF64() ? element : Float32Type::get(element.getContext());
  return IntegerType::get(element.getContext(),
                          byteWidth(element) == 8 ? 64 : 32);
}

namespace {

struct FmaSchedule {
  int64_t tileM = 0, tileN = 0, tileK = 0;
  /// Each thread's part of the tile.
  int64_t threadM = 0, threadN = 0;

  static constexpr auto fields() {
    using S = FmaSchedule;
    return std::array{Field("tile_m", &S::tileM), Field("tile_n", &S::tileN),
                      Field("tile_k", &S::tileK),
                      Field("thread_m", &S::threadM),
                      Field("thread_n", &S::threadN)};
  }
};

/// Whether the tensor cores multiply. They gained f64 along with TF32, and an
/// instruction takes two of a thread's rows.
bool usesMma(const TiledContraction &problem, const FmaSchedule &schedule) {
  return problem.contraction.element().isF64() && problem.device().hasTf32Mma &&
         schedule.threadM % 2 == 0;
}

class FmaFamily final : public CudaFamily<TiledContraction, FmaSchedule> {
public:
  StringRef name() const override { return "fma"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    std::optional<Contraction> c = Contraction::ofStage(graph.fusion());
    if (!c)
      return Refusal{"needs a matmul or a convolution, and no reduction"};
    if (c->element().isInteger(1))
      return Refusal{"multiplies no booleans"};
    return TiledContraction(graph, device, *c);
  }

  Schedules candidates(const TiledContraction &problem) const override {
    // What every GPU gives a block without being asked for more.
    constexpr int64_t maxSharedBytes = 48 << 10;
    // Small tiles take longer steps along k, or the steps' latency would show.
    Schedules schedules{{128, 64, 16, 8, 4}, {64, 64, 16, 4, 4},
                        {64, 32, 16, 4, 2},  {32, 32, 32, 2, 2},
                        {64, 16, 16, 2, 2},  {16, 16, 32, 1, 2}};
    if (usesMma(problem, schedules.front()))
      schedules.insert(schedules.begin(), {{64, 64, 32, 4, 4},
                                           {64, 32, 32, 4, 4},
                                           {32, 64, 32, 4, 4},
                                           {64, 64, 32, 4, 8}});
    llvm::erase_if(schedules, [&](const FmaSchedule &schedule) {
      return resources(problem, schedule).sharedBytes > maxSharedBytes;
    });
    return schedules;
  }

  Resources resources(const TiledContraction &problem,
                      const FmaSchedule &schedule) const override {
    auto [m, n, k, threadM, threadN] = schedule;
    // The epilogue reuses the operands' memory for the accumulators.
    auto tile = [&](int64_t rows) {
      return rows * k +
             rowPadding * (usesMma(problem, schedule) ? std::max(rows, k) : k);
    };
    int64_t elements = std::max(tile(m) + tile(n), m * (n + rowPadding));
    Type accumulator = accumulatorType(problem.contraction.element());
    return {.threads = m / threadM * (n / threadN),
            .sharedBytes = elements * byteWidth(accumulator)};
  }

  Estimate estimate(const TiledContraction &problem,
                    const FmaSchedule &schedule) const override {
    constexpr double productsPerLoad = 24, latencyCyclesPerK = 14;
    // Operands that are converted on their way to shared memory.
    constexpr double conversionSlowdown = 1.35;
    constexpr int64_t maxTileK = 32;
    double cyclesPerK =
        problem.productsPerK(schedule.tileM, schedule.tileN, productsPerLoad) /
            instructionsPerCycle(problem.device()) +
        latencyCyclesPerK;
    if (problem.contraction.elementBytes() < 4)
      cyclesPerK *= conversionSlowdown;
    return problem.estimate(problem.device().seconds(cyclesPerK) *
                            double(llvm::alignTo(problem.depth, maxTileK)));
  }

  Launch emit(const TiledContraction &problem, const FmaSchedule &schedule,
              KernelWriter &writer) const override {
    const Contraction &c = problem.contraction;
    Type accumulator = accumulatorType(c.element());
    std::string type = writer.typeName(accumulator);
    writer.include("contraction_fma.cuh");
    addProblem(writer, c, schedule.tileM, schedule.tileN);
    writer.addSize("depth", c.depth());
    // Unsigned sums wrap, where signed ones would be undefined.
    writer.addMember(
        "using Accumulator = " +
        (accumulator.isInteger() ? "Unsigned<" + type + ">" : type) + ";");
    addConstants(writer, "int",
                 {{"tileK", schedule.tileK},
                  {"threadM", schedule.threadM},
                  {"threadN", schedule.threadN},
                  {"padding", rowPadding}});
    addOperand(writer, c, Side::A, problem.a);
    addOperand(writer, c, Side::B, problem.b);
    addEpilogue(writer, c, c.outputAccess());
    writer.addStatement(usesMma(problem, schedule)
                            ? "contractWithFma<MmaTile>(op);"
                            : "contractWithFma<FmaTile>(op);");
    return {.grid = {c.tiles(schedule.tileM, schedule.tileN)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createFmaFamily() {
  return std::make_unique<FmaFamily>();
}

} // namespace atlas
