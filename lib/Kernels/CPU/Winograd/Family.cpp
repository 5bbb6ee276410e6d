//===- Family.cpp - `cpu_winograd`: large 3x3 convolutions ----------------===//

#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CPU/Winograd/Kernel.h"

using namespace mlir;

namespace atlas::cpu {

/// Whether `conv` is an ungrouped 3x3 convolution with unit strides and
/// dilations.
static bool isPlain3x3(ConvOp conv) {
  Shape filter = shapeOf(conv.getFilter());
  std::array<int64_t, 2> ones{1, 1};
  return conv.getGroups() == 1 && llvm::equal(conv.getStrides(), ones) &&
         llvm::equal(conv.getDilations(), ones) && filter[1] == 3 &&
         filter[2] == 3;
}

/// A product for each of the 16 components, whose operands are transformed as
/// they are packed.
static BlockedWork workOf(const ContractionProblem &whole) {
  return {.batches = 1,
          .rows = typicalExtent(product(winogradPatches(whole.asConv()))),
          .columns = typicalExtent(whole.columns),
          .depth = typicalExtent(shapeOf(whole.rhs()).back()),
          .repeats = 16,
          .lhsCycles = 0.5,
          .rhsCycles = 0.6,
          .accumulateCycles = 0.4};
}

namespace {
struct WinogradFamily final : CpuFamily<ContractionProblem, BlockedSchedule> {
  StringRef name() const override { return "cpu_winograd"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    // With less, the transforms cost more than the products that they save.
    constexpr int64_t minPatches = 36, minChannels = 32;
    auto whole = ContractionProblem::ofFloats(graph, device);
    if (!whole || !whole->asConv() || !isPlain3x3(whole->asConv()))
      return Refusal{"needs an ungrouped 3x3 convolution of stride 1"};
    if (!shapeOf(whole->rhs()).back().isConstant() || !whole->rhsPanels())
      return Refusal{"needs a filter that is stored in panels"};
    Shape input = shapeOf(whole->lhs());
    if (input[1].lowerBound() == 0 || input[2].lowerBound() == 0)
      return Refusal{"needs an image that is never empty"};
    BlockedWork work = workOf(*whole);
    if (work.rows < minPatches ||
        std::min(work.columns, work.depth) < minChannels)
      return Refusal{"needs at least 32 channels and 36 patches"};
    return *whole;
  }

  Schedules candidates(const ContractionProblem &whole) const override {
    return {workOf(whole).chooseSchedule(whole.device())};
  }

  Estimate estimate(const ContractionProblem &whole,
                    const BlockedSchedule &schedule) const override {
    return estimateKernel(whole, workOf(whole).cycles(schedule.tile()));
  }

  void emit(const ContractionProblem &whole, const BlockedSchedule &schedule,
            KernelEmitter &e) const override {
    emitWinogradKernel(e, whole, schedule);
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuWinogradFamily() {
  return std::make_unique<cpu::WinogradFamily>();
}

} // namespace atlas
