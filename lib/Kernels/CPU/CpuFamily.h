//===- CpuFamily.h - A kernel family for CPUs -----------------------------===//
//
// A CPU kernel is a list of independent tasks, each a block of the domain. The
// blocks and the order of every sum depend on the schedule alone, so a result
// has the same bits on any number of threads.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_CPUFAMILY_H
#define ATLAS_LIB_KERNELS_CPU_CPUFAMILY_H

#include "lib/Codegen/CPU/CpuProgram.h"
#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/KernelFamily.h"

namespace atlas {

class CpuFamilyBase : public KernelFamily {
public:
  bool isForCpu() const final { return true; }

  virtual void emitKernel(const Problem &problem, ScheduleAttr schedule,
                          cpu::KernelEmitter &emitter) const = 0;
};

template <typename ProblemT, typename Schedule>
class CpuFamily : public TypedFamily<CpuFamilyBase, ProblemT, Schedule> {
public:
  /// Writes the kernel's tasks, with one call of `emitter.forEachTask`.
  virtual void emit(const ProblemT &problem, const Schedule &schedule,
                    cpu::KernelEmitter &emitter) const = 0;

  /// A task's scratch memory belongs to its thread, and is no part of the plan.
  Resources resources(const ProblemT &, const Schedule &) const final {
    return {};
  }

  void emitKernel(const Problem &problem, ScheduleAttr schedule,
                  cpu::KernelEmitter &emitter) const final {
    emit(static_cast<const ProblemT &>(problem),
         fromAttribute<Schedule>(schedule), emitter);
  }
};

/// The kernels for scheduled `fusions`, called by `names`. `checked` asserts
/// every index.
mlir::FailureOr<CpuProgram> emitCpuProgram(llvm::ArrayRef<FusionOp> fusions,
                                           llvm::ArrayRef<std::string> names,
                                           const Device &device, bool checked);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CPU_CPUFAMILY_H
