//===- NvtxSpy.cpp - An NVTX tool that prints each range ------------------===//

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

static int push(nvtxDomainHandle_t, const nvtxEventAttributes_t *range) {
  return std::fprintf(stderr, "(%s", range->message.ascii);
}

static int pop(nvtxDomainHandle_t) { return std::fputs(")", stderr); }

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks this name up.
extern "C" [[gnu::visibility("default")]] int
InitializeInjectionNvtx2(NvtxGetExportTableFunc_t getTable) {
  const auto *callbacks = static_cast<const NvtxExportTableCallbacks *>(
      getTable(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count);
  *functions[NVTX_CBID_CORE2_DomainRangePushEx] =
      reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE2_DomainRangePop] =
      reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
