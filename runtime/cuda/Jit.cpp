//===- Jit.cpp - Compiles a variant's source for a card -------------------===//

#include "runtime/cuda/Jit.h"

#include "runtime/cuda/Compatibility.h"
#include "runtime/cuda/Driver.h"
#include "runtime/nvrtc/Nvrtc.h"
#include "runtime/support/DiskCache.h"
#include "runtime/support/Hash.h"
#include "runtime/support/System.h"

#include <algorithm>
#include <atomic>
#include <future>

namespace atlas::rt {
namespace {

constexpr uint64_t cacheBytes = uint64_t{1} << 30;

/// The latest capability that NVRTC knows and the card can run.
Result<int> chooseCapability(const Nvrtc &nvrtc, const fb::CudaCodeT &code,
                             int card) {
  int best = 0;
  for (int known : nvrtc.capabilities())
    if (known <= card)
      best = std::max(best, known);
  if (best == 0 || std::cmp_less(best, code.capability))
    return failure(Code::Unavailable, "NVRTC ", nvrtc.version() / 1000,
                   " cannot compile for sm_", card,
                   "; set ATLAS_NVRTC to a release that can");
  return best;
}

/// A digest of everything that the code depends on.
std::string cacheKey(const Nvrtc &nvrtc, const Nvrtc::Input &input) {
  std::string counts = concat(nvrtc.version(), " ", input.options.size());
  std::vector<std::string_view> fields = {counts, input.architecture,
                                          input.name, input.source};
  fields.insert(fields.end(), input.options.begin(), input.options.end());
  for (const Nvrtc::Header &header : input.headers)
    fields.insert(fields.end(), {header.name, header.text});
  return digest(fields);
}

/// Calls `body` with each index below `count`, until one call fails.
template <typename Body>
Status forEachInParallel(size_t count, Body body) {
  std::atomic<size_t> next;
  auto work = [&]() -> Status {
    for (size_t i = next++; i < count; i = next++) {
      if (Status status = body(i); !status.ok()) {
        next = count;
        return status;
      }
    }
    return {};
  };
  std::vector<std::future<Status>> helpers;
  for (size_t i = std::min<size_t>(count, availableProcessors()); i > 1; --i)
    helpers.push_back(std::async(work));
  ATLAS_TRY(work());
  for (std::future<Status> &helper : helpers)
    ATLAS_TRY(helper.get());
  return {};
}

Result<std::vector<uint8_t>> compileImage(const Nvrtc &nvrtc,
                                          const Nvrtc::Input &input) {
  ATLAS_ASSIGN(Nvrtc::Output output, nvrtc.compile(input));
  if (!output.cubin.empty())
    return std::move(output.cubin);
  const char *ptx = output.ptx.c_str();
  return std::vector<uint8_t>(ptx, ptx + output.ptx.size() + 1);
}

} // namespace

Result<JitCode> compileVariant(const fb::VariantT &variant, int capability) {
  const fb::CudaCodeT &code = *variant.code.AsCudaCode();
  ATLAS_ASSIGN(const Nvrtc *nvrtc, Nvrtc::getFor(Driver::get().version));
  JitCode result;
  ATLAS_ASSIGN(result.capability, chooseCapability(*nvrtc, code, capability));
  bool knowsCard = result.capability == capability;
  ATLAS_TRY(checkDriverLoads(knowsCard ? ImageKind::Cubin : ImageKind::Ptx,
                             nvrtc->version()));
  result.images.resize(variant.kernels.size());

  Nvrtc::Input common;
  common.architecture = concat(knowsCard ? "sm_" : "compute_",
                               result.capability, code.exact ? "a" : "");
  common.options = code.options;
  for (const auto &header : code.headers)
    common.headers.push_back({header->name, header->text});

  DiskCache cache(DiskCache::defaultFolder());
  std::atomic<bool> cacheGrew;
  ATLAS_TRY(forEachInParallel(variant.kernels.size(), [&](size_t i) -> Status {
    Nvrtc::Input input = common;
    input.name = variant.kernels[i]->name;
    input.source = variant.kernels[i]->code.AsCudaKernel()->source;
    std::string key = cacheKey(*nvrtc, input);
    if (auto image = cache.find(key)) {
      result.images[i] = std::move(*image);
      return {};
    }
    ATLAS_ASSIGN(result.images[i], compileImage(*nvrtc, input));
    cache.store(key, result.images[i]);
    cacheGrew = true;
    return {};
  }));
  if (cacheGrew)
    cache.trim(cacheBytes);
  return result;
}

} // namespace atlas::rt
