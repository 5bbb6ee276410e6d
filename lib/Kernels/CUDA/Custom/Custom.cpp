//===- Custom.cpp - A kernel that the user wrote --------------------------===//
//
// The op states its own launch, so there is nothing to schedule.
// lib/Codegen/CUDA/CustomSource.cpp makes its source a device function.
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CustomCode.h"
#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

using namespace mlir;

namespace atlas {

namespace {

/// The launch is not held to the device's limits, which are those of the
/// smallest card of its target. The runtime checks it against the real card.
class CustomFamily final : public CudaFamilyBase {
public:
  StringRef name() const override { return "custom"; }
  SmallVector<StringRef> scheduleFields() const override { return {}; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<CustomOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs a custom op that is a whole kernel"};
    return Problem(graph, device);
  }

  Candidates rank(const Problem &problem, size_t) const override {
    FusionOp fusion = problem.fusion();
    return {{this, toAttribute(fusion.getContext(), name(), EmptySchedule()),
             Resources(), StreamingWork::of(fusion).estimate(problem.device()),
             problem.scope, problem.caveat}};
  }

  Candidates rankAmong(const Problem &problem,
                       ArrayRef<ScheduleAttr>) const override {
    return rank(problem, 1);
  }

  CudaKernel emitKernel(const Problem &problem, ScheduleAttr,
                        KernelWriter &writer) const override {
    auto op = cast<CustomOp>(kernelOwner(problem.fusion()));
    writer.addStatement("releaseConsumers();\nwaitForProducers();");
    writer.addCode([&](ElementEmitter &e) {
      SmallVector<Value> arguments = e.buffersOf(op);
      for (const Expr &size : sizesOf(op))
        arguments.push_back(e.emit(size));
      emitCall(e, CustomCode(op).symbol, Type(), arguments);
    });
    return writer.finish(
        {.grid = Shape(op.getGrid().getValues()),
         .threads = op.getThreadsAttr().getInt(),
         .sharedBytes = static_cast<int64_t>(op.getSharedBytes())});
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCustomFamily() {
  return std::make_unique<CustomFamily>();
}

} // namespace atlas
