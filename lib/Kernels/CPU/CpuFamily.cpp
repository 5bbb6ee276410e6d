//===- CpuFamily.cpp - A kernel family for CPUs ---------------------------===//

#include "lib/Kernels/CPU/CpuFamily.h"

#include "lib/Kernels/FamilyRegistry.h"

using namespace mlir;

namespace atlas {

FailureOr<CpuProgram> emitCpuProgram(ArrayRef<FusionOp> fusions,
                                     ArrayRef<std::string> names,
                                     const Device &device, bool checked) {
  auto emitBody = [&](FusionOp fusion, cpu::KernelEmitter &emitter) {
    ScheduleAttr schedule = fusion.getScheduleAttr();
    const auto *family = static_cast<const CpuFamilyBase *>(
        FamilyRegistry::of(fusion).lookup(schedule.getFamily()));
    Match match = family->match(StageGraph(fusion), device);
    family->emitKernel(match.problem(), schedule, emitter);
  };
  return cpu::buildProgram(fusions, names, device, checked, emitBody);
}

} // namespace atlas
