//===- CpuProgram.cpp - A variant loaded for the CPU ----------------------===//

#include "runtime/cpu/CpuProgram.h"

#include "runtime/core/Device.h"
#include "runtime/core/UsedConstants.h"
#include "runtime/cpu/Features.h"
#include "runtime/cpu/HostExecutor.h"

namespace atlas::rt {
namespace {

class HostSource final : public MemoryPool::Source {
  Result<Address> obtain(size_t bytes) override {
    HostBuffer buffer;
    ATLAS_TRY(buffer.reserve(bytes));
    return addressOf(buffer.release());
  }

  void giveBack(Address address) override { std::free(pointerTo(address)); }
};

std::string missingFeatures(const fb::CpuCodeT &code) {
  std::string list;
  for (const std::string &feature : code.features)
    if (!hasCpuFeature(feature))
      list += concat(list.empty() ? "" : ", ", feature);
  return list;
}

} // namespace

Result<const fb::VariantT *>
CpuProgram::chooseVariant(const fb::ModuleT &module) {
  const fb::VariantT *best = nullptr;
  std::string refusals;
  for (const auto &variant : module.variants) {
    const fb::CpuCodeT *code = variant->code.AsCpuCode();
    if (!code)
      continue;
    if (std::string missing = missingFeatures(*code); !missing.empty())
      refusals += concat("; '", variant->target, "' needs ", missing);
    else if (!best ||
             code->features.size() > best->code.AsCpuCode()->features.size())
      best = variant.get();
  }
  if (best)
    return best;
  if (refusals.empty())
    return failure(Code::Unavailable, "the artifact has no CPU code; add cpu "
                                      "to atlas-compile's --target");
  return failure(Code::Unavailable, "this processor (", cpuName(),
                 ") cannot run the artifact's CPU code", refusals,
                 "; compile the model with --target cpu");
}

Result<std::shared_ptr<MemoryPool>> openHostPool() {
  return MemoryPool::open("cpu", cpuProfile().idle_pool_bytes,
                          [] { return std::make_unique<HostSource>(); });
}

Result<std::unique_ptr<Program>> CpuProgram::load(const Artifact &artifact) {
  ATLAS_ASSIGN(const fb::VariantT *variant, chooseVariant(artifact.module()));
  auto program = std::make_unique<CpuProgram>();
  program->description = {"cpu", cpuName(), variant, false, cpuProfile()};
  ATLAS_ASSIGN(program->pool, openHostPool());
  ATLAS_ASSIGN(program->image, CodeImage::load(*variant->code.AsCpuCode()));
  ATLAS_ASSIGN(program->weights,
               artifact.withConstants(usedConstants(*variant)));
  for (size_t i = 0; i < artifact.module().constants.size(); ++i)
    program->constantAddresses.push_back(
        reinterpret_cast<Address>(program->weights->constant(i).data()));
  program->description.weightBytes = program->weights->constantBytes();
  return program;
}

} // namespace atlas::rt
