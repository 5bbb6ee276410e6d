//===- Process.cpp - Devices, traces and ranks ----------------------------===//
//
// What belongs to the whole process, and to no one model.
//
//===----------------------------------------------------------------------===//

#include "Calls.h"
#include "Module.h"

#include "atlas/parallel.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>
#include <span>

namespace atlas::python {
namespace {

using OptionalBytes = std::optional<nb::bytes>;

const char *dataOrNull(const OptionalBytes &bytes) {
  return bytes ? bytes->c_str() : nullptr;
}

size_t countGpus() {
  size_t count = 0;
  callRuntime([&] { return atlas_count_gpus(&count); });
  return count;
}

atlas_device_properties deviceProperties(const char *device) {
  atlas_device_properties properties{sizeof properties};
  callRuntime([&] { return atlas_device_get_properties(device, &properties); });
  return properties;
}

atlas_device_profile deviceProfile(const char *device) {
  atlas_device_profile profile{sizeof profile};
  callRuntime([&] { return atlas_device_get_profile(device, &profile); });
  return profile;
}

atlas_memory_usage memoryUsage(const char *device) {
  atlas_memory_usage usage{sizeof usage};
  callRuntime([&] { return atlas_device_get_memory(device, &usage); });
  return usage;
}

/// An input is an atlas_type and a shape.
atlas_memory_forecast forecastMemory(
    const nb::bytes &artifact, const char *device,
    const std::vector<std::pair<int, std::vector<int64_t>>> &inputs) {
  std::vector<atlas_tensor> tensors;
  tensors.reserve(inputs.size());
  for (const auto &[type, shape] : inputs)
    tensors.push_back({nullptr, ATLAS_HOST_MEMORY, atlas_type(type),
                       shape.size(), shape.data()});
  std::span bytes(artifact.c_str(), artifact.size());
  atlas_memory_forecast forecast{sizeof forecast};
  callRuntime([&] {
    return atlas_forecast_memory(bytes.data(), bytes.size(), device,
                                 tensors.data(), tensors.size(), &forecast);
  });
  return forecast;
}

void setMemoryLimit(const char *device, size_t bytes) {
  callRuntime([&] { return atlas_device_set_memory_limit(device, bytes); });
}

void releaseMemory(const char *device) {
  callRuntime([&] { return atlas_device_release_memory(device); });
}

void startTrace() { callRuntime(atlas_trace_start); }

void stopTrace(const OptionalBytes &path) {
  const char *name = dataOrNull(path);
  callRuntime([&] { return atlas_trace_stop(name); });
}

nb::bytes createNcclId() {
  std::array<char, ATLAS_NCCL_ID_BYTES> id{};
  callRuntime([&] { return atlas_ranks_create_id(id.data()); });
  return nb::bytes(id.data(), id.size());
}

void joinRanks(const char *device, int rank, int ranks,
               const OptionalBytes &ncclId, const OptionalBytes &idFile,
               double timeoutSeconds) {
  if (ncclId && ncclId->size() != ATLAS_NCCL_ID_BYTES)
    raiseError(nb::str("an NCCL id has {} bytes, not {}")
                   .format(ATLAS_NCCL_ID_BYTES, ncclId->size()));
  atlas_rank_options options{.size = sizeof options,
                             .device = device,
                             .rank = rank,
                             .ranks = ranks,
                             .nccl_id = dataOrNull(ncclId),
                             .id_file = dataOrNull(idFile),
                             .timeout_seconds = timeoutSeconds};
  callRuntime([&] { return atlas_ranks_join(&options); });
}

nb::tuple placeAmongRanks() {
  int rank = 0, ranks = 1;
  {
    ReleasedGil released; // Another thread may be joining.
    atlas_ranks_get_place(&rank, &ranks);
  }
  return nb::make_tuple(rank, ranks);
}

void leaveRanks() {
  ReleasedGil released;
  atlas_ranks_leave();
}

} // namespace

void defineProcess(nb::module_ &module) {
  using namespace nb::literals;
  using Properties = atlas_device_properties;

  nb::class_<Properties>(module, "DeviceProperties")
      .def_prop_ro("name",
                   [](const Properties &device) { return decode(device.name); })
      .def_ro("capability", &Properties::capability)
      .def_ro("free_bytes", &Properties::free_bytes)
      .def_ro("total_bytes", &Properties::total_bytes)
      .def_ro("tf32", &Properties::tf32)
      .def_ro("bf16", &Properties::bf16);

  using Profile = atlas_device_profile;
  nb::class_<Profile>(module, "DeviceProfile")
      .def_ro("name", &Profile::name)
      .def_ro("precision", &Profile::precision)
      .def_ro("batch_rows", &Profile::batch_rows);

  using Usage = atlas_memory_usage;
  nb::class_<Usage>(module, "MemoryUsage")
      .def_ro("used_bytes", &Usage::used_bytes)
      .def_ro("peak_used_bytes", &Usage::peak_used_bytes)
      .def_ro("idle_bytes", &Usage::idle_bytes)
      .def_ro("limit_bytes", &Usage::limit_bytes);

  using Forecast = atlas_memory_forecast;
  nb::class_<Forecast>(module, "MemoryForecast")
      .def_ro("weight_bytes", &Forecast::weight_bytes)
      .def_ro("swap_bytes", &Forecast::swap_bytes)
      .def_ro("workspace_bytes", &Forecast::workspace_bytes)
      .def_ro("persistent_bytes", &Forecast::persistent_bytes);

  module.def("count_gpus", countGpus)
      .def("device_properties", deviceProperties)
      .def("device_profile", deviceProfile)
      .def("memory_usage", memoryUsage)
      .def("forecast_memory", forecastMemory)
      .def("set_memory_limit", setMemoryLimit)
      .def("release_memory", releaseMemory)
      .def("swap_cancel_predicate", swapCancelPredicate, "predicate"_a.none())
      .def("start_trace", startTrace)
      .def("stop_trace", stopTrace, "path"_a.none())
      .def("create_nccl_id", createNcclId)
      .def("join_ranks", joinRanks, "device"_a, "rank"_a, "ranks"_a,
           "nccl_id"_a.none(), "id_file"_a.none(), "timeout_seconds"_a)
      .def("place_among_ranks", placeAmongRanks)
      .def("leave_ranks", leaveRanks);
}

} // namespace atlas::python
