//===- CudaProgram.cpp - A variant loaded on a GPU ------------------------===//

#include "runtime/cuda/CudaProgram.h"

#include "runtime/core/UsedConstants.h"
#include "runtime/cuda/Compatibility.h"
#include "runtime/cuda/Jit.h"
#include "runtime/format/Container.h"
#include "runtime/support/Notes.h"
#include "runtime/support/System.h"

#include <algorithm>
#include <map>

namespace atlas::rt {
namespace {

/// Why choices of code did not load. Those with one reason are listed together.
class Refusals {
public:
  void add(const std::string &choice, const std::string &reason) {
    auto known = std::ranges::find(entries, reason, &Entry::reason);
    if (known == entries.end())
      entries.push_back({choice, reason});
    else
      known->choices += ", " + choice;
  }

  std::string text() const {
    std::string text;
    for (const Entry &entry : entries)
      text += concat("; ", entry.choices, ": ", entry.reason);
    return text;
  }

private:
  struct Entry {
    std::string choices;
    std::string reason;
  };
  std::vector<Entry> entries;
};

/// A kernel's cubin or PTX, if the driver is recent enough for it.
Result<const void *> storedImage(const fb::CudaKernelT &kernel, CodeForm form) {
  bool isPtx = form == CodeForm::Ptx;
  std::string_view image =
      isPtx ? kernel.ptx : asText(std::as_bytes(std::span(kernel.cubin)));
  ATLAS_TRY(checkDriverLoads(isPtx ? ImageKind::Ptx : ImageKind::Cubin,
                             toolkitRelease(image)));
  return image.data();
}

} // namespace

Result<std::unique_ptr<Program>> CudaProgram::load(const Artifact &artifact,
                                                   int ordinal) {
  if (std::ranges::none_of(artifact.module().variants, [](const auto &variant) {
        return variant->code.AsCudaCode();
      }))
    return failure(Code::Unavailable, "the artifact has no CUDA code; add cuda "
                                      "to atlas-compile's --target");
  auto program = std::make_unique<CudaProgram>(artifact.module());
  ATLAS_TRY(program->card.open(ordinal));
  const GpuProperties &facts = program->card.properties();
  Description &description = program->description;
  description.device = DeviceName{ordinal}.text();
  description.deviceName = facts.name;
  description.profile = gpuProfile(facts.capability, facts.memoryBytes);
  ATLAS_ASSIGN(program->pools, GpuPools::open(ordinal, description.profile));

  Gpu::Scope scope(program->card);
  ATLAS_TRY(scope.status());
  ATLAS_TRY(program->loadBestVariant(artifact.module()));
  ATLAS_TRY(program->uploadConstants(artifact).within("weights"));
  return program;
}

CudaProgram::~CudaProgram() {
  auto scope = Gpu::Scope::forRelease(card);
  kernels.clear();
}

Status CudaProgram::checkReach(Address address) const {
  Gpu::Scope scope(card);
  ATLAS_TRY(scope.status());
  return card.checkReach(address);
}

/// A choice can still prove unavailable: its code may be too new for the
/// driver, NVRTC may be missing, or the card may refuse its clusters.
Status CudaProgram::loadBestVariant(const fb::ModuleT &module) {
  ATLAS_ASSIGN(auto choices, rankVariants(module, card.properties()));
  Refusals refusals;
  // The card would refuse these in any form.
  std::vector<const fb::VariantT *> unfit;
  for (VariantChoice choice : choices) {
    if (std::ranges::count(unfit, choice.variant) != 0)
      continue;
    Status status = loadKernels(choice);
    if (status.ok()) {
      status = configureKernels(*choice.variant);
      if (!status.ok())
        unfit.push_back(choice.variant);
    }
    if (status.ok() && !unfit.empty())
      note(description.device, " runs ", choice.text(), refusals.text());
    if (status.code() != Code::Unavailable)
      return status.within(choice.text());
    refusals.add(choice.text(), status.message());
  }
  return failure(Code::Unavailable, "no code loads on ", description.deviceName,
                 " with a driver for CUDA ", releaseName(Driver::get().version),
                 refusals.text(),
                 unfit.empty() ? "" : "; add cuda to atlas-compile's --target");
}

Status CudaProgram::loadKernels(VariantChoice choice) {
  const fb::VariantT &variant = *choice.variant;
  const fb::CudaCodeT &code = *variant.code.AsCudaCode();
  JitCode compiled{static_cast<int>(code.capability)};
  if (choice.form == CodeForm::Source) {
    ATLAS_ASSIGN(compiled,
                 compileVariant(variant, card.properties().capability));
  }
  kernels.clear();
  for (size_t i = 0; i < variant.kernels.size(); ++i) {
    const fb::KernelT &kernel = *variant.kernels[i];
    ATLAS_ASSIGN(const void *image,
                 choice.form == CodeForm::Source
                     ? compiled.images[i].data()
                     : storedImage(*kernel.code.AsCudaKernel(), choice.form));
    ATLAS_TRY(kernels.emplace_back()
                  .load(kernel, image)
                  .within("kernel '", kernel.name, "'"));
  }
  description.variant = &variant;
  description.jit = choice.form != CodeForm::Cubins;
  // In code for a card before sm_90, `griddepcontrol.wait` is compiled out.
  dependentLaunch = code.dependent_launch && compiled.capability >= 90 &&
                    !environmentFlag("ATLAS_NO_PDL");
  return {};
}

Status CudaProgram::configureKernels(const fb::VariantT &variant) {
  for (size_t i = 0; i < kernels.size(); ++i) {
    const fb::KernelT &kernel = *variant.kernels[i];
    ATLAS_TRY(kernels[i]
                  .configure(*kernel.code.AsCudaKernel(), card.properties())
                  .within("kernel '", kernel.name, "'"));
  }
  return {};
}

Status CudaProgram::uploadConstants(const Artifact &artifact) {
  const fb::ModuleT &module = artifact.module();
  std::vector<uint32_t> used = usedConstants(*description.variant);
  if (used.empty())
    return {};

  ATLAS_ASSIGN(Artifact weights, artifact.withConstants(used));

  struct Placement {
    uint64_t offset;
    Bytes contents;
  };
  std::map<uint32_t, Placement> blobs;
  uint64_t total = 0;
  for (uint32_t index : used) {
    Placement placement{total, weights.constant(index)};
    if (blobs.emplace(module.constants[index]->blob, placement).second)
      total += alignUp(placement.contents.size(), blobAlignment);
  }
  ATLAS_ASSIGN(constantMemory,
               pools.device->allocate(std::max(total, blobAlignment),
                                      /*reusable=*/false));
  description.weightBytes = total;
  constantAddresses.resize(module.constants.size());
  for (uint32_t index : used)
    constantAddresses[index] = constantMemory.address() +
                               blobs.at(module.constants[index]->blob).offset;

  Stream stream;
  ATLAS_TRY(
      ATLAS_CUDA(cuStreamCreate, stream.receive(), CU_STREAM_NON_BLOCKING));
  for (const auto &[blob, placement] : blobs)
    if (!placement.contents.empty())
      ATLAS_TRY(ATLAS_CUDA(
          cuMemcpyHtoDAsync, constantMemory.address() + placement.offset,
          placement.contents.data(), placement.contents.size(), stream.get()));
  return ATLAS_CUDA(cuStreamSynchronize, stream.get());
}

} // namespace atlas::rt
