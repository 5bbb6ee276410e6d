//===- Family.cpp - `cpu_product`: any matmul or convolution of floats ----===//

#include "lib/Kernels/CPU/Common/Windows.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "lib/Kernels/CPU/Product/Kernel.h"

using namespace mlir;

namespace atlas::cpu {

static BlockedWork workOf(const ContractionProblem &product) {
  // The cycles for packing an element.
  constexpr double copying = 0.3, transposing = 0.5;
  BlockedWork work{typicalExtent(product.batches), typicalExtent(product.rows),
                   typicalExtent(product.columns),
                   typicalExtent(product.depth)};
  if (!product.lhsIsAsGoodAsPacked())
    work.lhsCycles = product.lhsRunsAlongRows() ? transposing : copying;
  if (!product.rhsIsAsGoodAsPacked())
    work.rhsCycles = product.rhsRunsAlongDepth() ? transposing : copying;
  return work;
}

namespace {
struct ProductFamily final : CpuFamily<ContractionProblem, BlockedSchedule> {
  StringRef name() const override { return "cpu_product"; }

  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &) const override {
    return contractionAccess(operand);
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (auto product = ContractionProblem::ofFloats(graph, device))
      return *product;
    return Refusal{"needs a matmul or a convolution of f32 or 16-bit floats"};
  }

  Schedules candidates(const ContractionProblem &product) const override {
    return {workOf(product).chooseSchedule(product.device())};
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
    emitProductKernel(e, product, schedule);
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuProductFamily() {
  return std::make_unique<cpu::ProductFamily>();
}

} // namespace atlas
