//===- Custom.cpp - `cpu_custom`: a call of the user's host code ----------===//

#include "lib/Codegen/CustomCode.h"
#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace atlas::cpu {

/// A single task passes the buffers' addresses, and then the sizes, as i64s.
static void emitCall(KernelEmitter &e, FusionOp fusion) {
  auto op = cast<CustomOp>(kernelOwner(fusion));
  CodeBuilder &b = e.builder();
  e.forEachTask({1}, [&](ArrayRef<Expr>) {
    Values words;
    for (Value buffer : e.buffersOf(op))
      words.push_back(b.create<memref::ExtractAlignedPointerAsIndexOp>(buffer));
    for (const Expr &size : sizesOf(op))
      words.push_back(e.emit(size));
    for (Value &word : words)
      word = b.create<arith::IndexCastOp>(b.getI64Type(), word);
    b.create<func::CallOp>(CustomCode(op).symbol, TypeRange(), words);
  });
}

namespace {
struct CustomFamily final : CpuFamily<Problem, EmptySchedule> {
  StringRef name() const override { return "cpu_custom"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<CustomOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an atlas.custom"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &) const override {
    return {EmptySchedule{}};
  }

  /// Nothing is known of the user's code but the tensors that it moves.
  Estimate estimate(const Problem &problem,
                    const EmptySchedule &) const override {
    return estimateKernel(problem, /*mainLoopCycles=*/0);
  }

  void emit(const Problem &problem, const EmptySchedule &,
            KernelEmitter &e) const override {
    emitCall(e, problem.fusion());
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuCustomFamily() {
  return std::make_unique<cpu::CustomFamily>();
}

} // namespace atlas
