//===- Family.cpp - `cpu_integer_product`: products of bytes --------------===//

#include "lib/Kernels/CPU/Common/Windows.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CPU/IntegerProduct/Kernel.h"

using namespace mlir;

namespace atlas::cpu {

/// The work, with its depth in words.
static BlockedWork workOf(const ContractionProblem &product) {
  // The cycles for packing a word. Without VNNI, a word takes two products and
  // two sums, of which three start in the time of two FMAs.
  constexpr double copying = 0.3, interleaving = 0.5;
  constexpr int64_t stepsWithoutVnni = 3;
  BlockedWork work{
      typicalExtent(product.batches), typicalExtent(product.rows),
      typicalExtent(product.columns),
      typicalExtent(ceilDiv(product.depth, product.depthPerWord()))};
  work.lhsCycles = copying;
  if (!product.rhsPanels())
    work.rhsCycles = interleaving;
  if (!product.device().hasVnni)
    work.repeats = stepsWithoutVnni;
  return work;
}

namespace {
struct IntegerProductFamily final
    : CpuFamily<ContractionProblem, BlockedSchedule> {
  StringRef name() const override { return "cpu_integer_product"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto product = ContractionProblem::of(graph, device);
    if (!product || !product->isInteger())
      return Refusal{"needs a matmul or a convolution of i8 into i32"};
    return *product;
  }

  Schedules candidates(const ContractionProblem &product) const override {
    // A term needs a spare register, as that of floats does without an FMA.
    Device device = product.device();
    device.hasFma = false;
    BlockedSchedule schedule = workOf(product).chooseSchedule(device);
    schedule.depth *= product.depthPerWord();
    return {schedule};
  }

  Estimate estimate(const ContractionProblem &product,
                    const BlockedSchedule &schedule) const override {
    double cycles = workOf(product).cycles(schedule.tile());
    if (product.asConv())
      cycles += paddingTestCycles(product);
    return estimateKernel(product, cycles);
  }

  void emit(const ContractionProblem &product, const BlockedSchedule &schedule,
            KernelEmitter &e) const override {
    emitIntegerProductKernel(e, product, schedule);
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuIntegerProductFamily() {
  return std::make_unique<cpu::IntegerProductFamily>();
}

} // namespace atlas
