//===- Unported.cpp - The families that are no KernelFamily yet -----------===//

#include "lib/Kernels/Unported.h"

#include "lib/Kernels/CUDA/CudaFamily.h"
#include "lib/Kernels/CUDA/Fft/Schedule.h"

using namespace mlir;

namespace atlas {

using List = Schedules (*)(FusionOp, const Device &);

namespace {
template <typename Base>
struct Unported : Base {
  Unported(StringRef name, List list) : spelling(name), list(list) {}
  StringRef name() const override { return spelling; }
  SmallVector<StringRef> scheduleFields() const override { return {}; }
  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &device) const override {
    if (spelling != "wgmma" && spelling != "cpu_assert")
      return std::nullopt;
    if (absorbsComputation(operand, device))
      return OperandAccess::ComputedOnLoad;
    if (!device.isCpu())
      return std::nullopt;
    return readsInPlace(operand, device) ? OperandAccess::InPlace
                                         : OperandAccess::DenseCopy;
  }
  Match match(const StageGraph &graph, const Device &device) const override {
    if (kernelOwner(graph.fusion()) && !spelling.ends_with("assert") &&
        !spelling.ends_with("fft") && !spelling.ends_with("custom"))
      return Refusal{"computes no op that owns its kernel"};
    return Problem(graph, device);
  }
  Candidates rank(const Problem &problem, size_t limit) const override {
    Candidates all;
    for (ScheduleAttr schedule : list(problem.fusion(), problem.device())) {
      all.push_back({this,
                     schedule,
                     {},
                     {rooflineSeconds(problem.fusion(), problem.device())},
                     Scope::Thread});
      if (all.size() == limit)
        break;
    }
    return all;
  }
  StringRef spelling;
  List list;
};

struct Cpu final : Unported<KernelFamily> {
  using Unported::Unported;
  bool isForCpu() const override { return true; }
};
} // namespace

std::unique_ptr<KernelFamily> createCpuAttentionFamily() {
  return std::make_unique<Cpu>("cpu_attention", cpuAttentionSchedules);
}

std::unique_ptr<KernelFamily> createCpuDepthwiseFamily() {
  return std::make_unique<Cpu>("cpu_depthwise", cpuDepthwiseSchedules);
}

std::unique_ptr<KernelFamily> createCpuWinogradFamily() {
  return std::make_unique<Cpu>("cpu_winograd", cpuWinogradSchedules);
}

std::unique_ptr<KernelFamily> createCpuDotFamily() {
  return std::make_unique<Cpu>("cpu_dot", cpuDotSchedules);
}

std::unique_ptr<KernelFamily> createCpuProductFamily() {
  return std::make_unique<Cpu>("cpu_product", cpuProductSchedules);
}

std::unique_ptr<KernelFamily> createCpuReductionFamily() {
  return std::make_unique<Cpu>("cpu_reduction", cpuReductionSchedules);
}

std::unique_ptr<KernelFamily> createCpuLoopFamily() {
  return std::make_unique<Cpu>("cpu_loop", cpuLoopSchedules);
}

std::unique_ptr<KernelFamily> createCpuFftFamily() {
  return std::make_unique<Cpu>("cpu_fft", cpuFftSchedules);
}

std::unique_ptr<KernelFamily> createCpuCustomFamily() {
  return std::make_unique<Cpu>("cpu_custom", cpuCustomSchedules);
}

std::unique_ptr<KernelFamily> createCpuAssertFamily() {
  return std::make_unique<Cpu>("cpu_assert", cpuAssertSchedules);
}

} // namespace atlas
