//===- Factory.cpp - The plugin's entry points ----------------------------===//
//
// The plugin is an execution provider of the compiling kind, in a library that
// ONNX Runtime loads. docs/execution-provider.md says how to use it.
//
//   Provider      claims a session's nodes, by way of
//     GraphReader   which copies a graph, and
//     Partitioner   which groups the nodes that the compiler accepts
//   Kernel        runs one group, by way of
//     Specializer   which says what to compile it for,
//     Compiler      which does that, and
//     Executable    which runs the artifact
//
//===----------------------------------------------------------------------===//

#include "plugins/onnxruntime/Provider.h"

#include <algorithm>

namespace atlas::ort {

constexpr uint32_t nvidiaVendorId = 0x10de;

/// Offers one device, whatever the hardware; the option `device` then chooses.
/// ONNX Runtime finds no GPU in some containers and virtual machines, and its
/// numbers for those that it finds are not CUDA's. Tensors pass in host memory,
/// so the hardware that is named only guides its policies for selection.
static OrtStatus *offerDevice(OrtEpFactory *factory,
                              const OrtHardwareDevice *const *devices,
                              size_t count, OrtEpDevice **offered, size_t room,
                              size_t *offeredCount) noexcept {
  auto merit = [](const OrtHardwareDevice *source) {
    Ort::ConstHardwareDevice device(source);
    if (device.Type() == OrtHardwareDeviceType_GPU &&
        device.VendorId() == nvidiaVendorId)
      return 2;
    return device.Type() == OrtHardwareDeviceType_CPU ? 1 : 0;
  };
  *offeredCount = 0;
  if (count == 0 || room == 0)
    return nullptr;
  OrtStatus *failure = Ort::GetEpApi().CreateEpDevice(
      factory, std::ranges::max(std::span(devices, count), {}, merit),
      /*ep_metadata=*/nullptr, /*ep_options=*/nullptr, offered);
  *offeredCount = failure ? 0 : 1;
  return failure;
}

static OrtStatus *createProvider(OrtEpFactory *,
                                 const OrtHardwareDevice *const *,
                                 const OrtKeyValuePairs *const *, size_t,
                                 const OrtSessionOptions *session,
                                 const OrtLogger *logger,
                                 OrtEp **provider) noexcept {
  return guarded([&] {
    *provider = std::make_unique<Provider>(*session, *logger).release();
  });
}

static OrtEpFactory makeFactory() {
  OrtEpFactory factory{};
  factory.ort_version_supported = apiVersion;
  factory.GetName = [](const OrtEpFactory *) noexcept { return providerName; };
  factory.GetVendor = [](const OrtEpFactory *) noexcept { return "ATLAS"; };
  factory.GetVendorId = [](const OrtEpFactory *) noexcept { return 0U; };
  factory.GetVersion = [](const OrtEpFactory *) noexcept {
    return atlas_runtime_version();
  };
  factory.GetSupportedDevices = offerDevice;
  factory.CreateEp = createProvider;
  factory.ReleaseEp = [](OrtEpFactory *, OrtEp *provider) noexcept {
    delete static_cast<Provider *>(provider);
  };
  factory.CreateDataTransfer =
      [](OrtEpFactory *, OrtDataTransferImpl **copier) noexcept -> OrtStatus * {
    *copier = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory *) noexcept { return false; };
  return factory;
}

} // namespace atlas::ort

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these.

extern "C" ATLAS_API OrtStatus *
CreateEpFactories(const char * /*registeredName*/, const OrtApiBase *host,
                  const OrtLogger *, OrtEpFactory **factories, size_t room,
                  size_t *count) noexcept {
  using namespace atlas::ort;
  if (OrtStatus *failure = Host::connect(*host))
    return failure;
  return guarded([&] {
    *count = std::min<size_t>(room, 1);
    if (room)
      *factories = std::make_unique<OrtEpFactory>(makeFactory()).release();
  });
}

extern "C" ATLAS_API OrtStatus *
ReleaseEpFactory(OrtEpFactory *factory) noexcept {
  delete factory;
  return nullptr;
}

// NOLINTEND(readability-identifier-naming)
