//===- Family.cpp - The table of kernel families --------------------------===//

#include "lib/Kernels/Family.h"

#include "lib/Dialect/Chain.h"
#include "lib/Kernels/CUDA/Common/Attention.h"
#include "lib/Kernels/CUDA/Fft/Schedule.h"
#include "lib/Kernels/CUDA/QuantizedGemv/Schedule.h"
#include "lib/Kernels/CUDA/RowChain/RowChain.h"

#include <array>

using namespace mlir;

namespace atlas {

/// For a family whose candidates the one before it lists, among its own.
static Schedules rankedWithTheLast(FusionOp, const Device &) { return {}; }

/// In order of preference. The loop takes any fusion without a reduction.
static constexpr std::array families{
    Family{"row_chain", rowChainSchedules},
    Family{"attention_wgmma", tensorCoreAttentionSchedules,
           attentionExtraMemory},
    Family{"attention_mma", rankedWithTheLast, attentionExtraMemory},
    Family{"attention_simt", simtAttentionSchedules},
    Family{"depthwise", depthwiseSchedules},
    Family{"narrow_weights", narrowWeightsSchedules},
    Family{"skinny", skinnySchedules},
    Family{"wgmma", wgmmaSchedules},
    Family{"mma", mmaSchedules},
    Family{"fma", fmaSchedules},
    Family{"reduction", reductionSchedules},
    Family{"transpose", transposeSchedules},
    Family{"loop", loopSchedules},
    Family{"cpu_attention", cpuAttentionSchedules},
    Family{"cpu_depthwise", cpuDepthwiseSchedules},
    Family{"cpu_winograd", cpuWinogradSchedules},
    Family{"cpu_dot", cpuDotSchedules},
    Family{"cpu_product", cpuProductSchedules},
    Family{"cpu_reduction", cpuReductionSchedules},
    Family{"cpu_loop", cpuLoopSchedules},
};

/// The only families for an op that owns its kernel.
static constexpr std::array ownFamilies{
    Family{"fft", fftSchedules},
    Family{"custom", customSchedules},
    Family{"assert", assertSchedules},
    Family{"cpu_fft", cpuFftSchedules},
    Family{"cpu_custom", cpuCustomSchedules},
    Family{"cpu_assert", cpuAssertSchedules},
};

bool isFamily(StringRef name) {
  auto isNamed = [&](const Family &family) { return family.name == name; };
  return llvm::any_of(families, isNamed) || llvm::any_of(ownFamilies, isNamed);
}

Schedules candidateSchedules(FusionOp fusion, const Device &target) {
  // The other families know of one domain alone.
  if (isChain(fusion))
    return rowChainSchedules(fusion, target);
  if (fusion->hasAttr(prologueAttribute)) {
    Schedules schedules = narrowWeightsSchedules(fusion, target);
    schedules.append(skinnySchedules(fusion, target));
    return schedules;
  }
  if (!fusion.getOps<FusionOp>().empty())
    return wgmmaSchedules(fusion, target);
  Schedules schedules;
  for (const Family &family : kernelOwner(fusion)
                                  ? ArrayRef<Family>(ownFamilies)
                                  : ArrayRef<Family>(families))
    llvm::append_range(schedules, family.candidates(fusion, target));
  return schedules;
}

ExtraMemory extraMemory(FusionOp fusion) {
  ScheduleAttr schedule = fusion.getScheduleAttr();
  for (const Family &family : families)
    if (schedule && family.name == schedule.getFamily() && family.extraMemory)
      return family.extraMemory(fusion, schedule);
  return {};
}

std::string fingerprint(FusionOp fusion, ArrayRef<StringRef> ignored) {
  std::string text;
  llvm::raw_string_ostream os(text);
  DenseMap<Value, unsigned> numbers;
  auto define = [&](Value value) {
    numbers.try_emplace(value, numbers.size());
    os << ' ' << value.getType();
  };
  os << fusion.getMaps();
  for (BlockArgument argument : fusion.getBody()->getArguments())
    os << (fusion.isConstant(argument) ? 'c' : 'v');
  fusion->walk<WalkOrder::PreOrder>([&](Block *block) {
    llvm::for_each(block->getArguments(), define);
    for (Operation &op : *block) {
      NamedAttrList attributes(op.getAttrDictionary());
      for (StringRef name : ignored)
        attributes.erase(name);
      os << '\n' << op.getName() << attributes.getDictionary(op.getContext());
      for (Value operand : op.getOperands())
        os << ' ' << numbers.lookup(operand);
      llvm::for_each(op.getResults(), define);
    }
  });
  return text;
}

} // namespace atlas
