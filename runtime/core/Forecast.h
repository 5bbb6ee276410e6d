//===- Forecast.h - An artifact's memory, before it is loaded ---*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_FORECAST_H
#define ATLAS_RUNTIME_CORE_FORECAST_H

#include "runtime/core/Device.h"
#include "runtime/format/Artifact.h"

namespace atlas::rt {

/// As atlas_forecast_memory.
Result<atlas_memory_forecast>
forecastMemory(const Artifact &artifact, DeviceName device,
               std::span<const atlas_tensor> inputs);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_FORECAST_H
