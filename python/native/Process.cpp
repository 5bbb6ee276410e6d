//===- Process.cpp - Devices, traces and ranks ----------------------------===//
//
// What belongs to the whole process, and to no one model.
//
//===----------------------------------------------------------------------===//

#include "Calls.h"
#include "Module.h"

#include "atlas/parallel.h"

#include <nanobind/stl/optional.h>

#include <array>
#include <optional>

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

  module.def("count_gpus", countGpus)
      .def("device_properties", deviceProperties)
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
