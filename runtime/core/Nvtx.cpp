//===- Nvtx.cpp - Named ranges for NVIDIA's profilers ---------------------===//

#include "runtime/core/Nvtx.h"

#include "runtime/support/System.h"

#include <nvtx3/nvToolsExt.h>

namespace atlas::rt {
namespace {

nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t handle = nvtxDomainCreateA("ATLAS");
  return handle;
}

} // namespace

std::string labelOf(const fb::LaunchT *launch, const fb::VariantT &variant) {
  if (!launch)
    return "copy";
  std::string label;
  for (const std::string &node : launch->nodes)
    label += concat(label.empty() ? "" : ", ", node);
  return label.empty() ? variant.kernels[launch->kernel]->name : label;
}

const bool NvtxRange::profilerAttached =
    environmentFlag("NVTX_INJECTION64_PATH");

void NvtxRange::push(const std::string &label) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = label.empty() ? "run" : label.c_str();
  nvtxDomainRangePushEx(domain(), &attributes);
}

void NvtxRange::pop() { nvtxDomainRangePop(domain()); }

} // namespace atlas::rt
