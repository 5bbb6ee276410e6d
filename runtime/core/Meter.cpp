//===- Meter.cpp - Counts, times and traces a context's work --------------===//

#include "runtime/core/Meter.h"

#include "runtime/core/Nvtx.h"
#include "runtime/core/Trace.h"

namespace atlas::rt {

Status Meter::enqueue(const BoundPlan &plan, const Addresses &addresses) {
  if (Trace::isOn()) {
    ATLAS_TRY(trace(plan, addresses));
  } else if (timing) {
    ATLAS_TRY(executor.enqueueTimed(plan, addresses));
    timedWork += plan.work;
  } else {
    ATLAS_TRY(executor.enqueue(plan, addresses));
  }
  work += plan.work;
  return {};
}

void Meter::countRun(const Transfers &transfers) {
  ++totals.runs;
  for (const Transfers::Copy &copy : transfers.inputs)
    totals.uploaded_bytes += copy.bytes;
  for (const Transfers::Copy &copy : transfers.outputs)
    totals.downloaded_bytes += copy.bytes;
}

Status Meter::trace(const BoundPlan &plan, const Addresses &addresses) {
  ATLAS_TRY(executor.synchronize());
  double start = Trace::now();
  ATLAS_ASSIGN(std::vector<double> times, executor.timeSteps(plan, addresses));
  std::vector<Trace::Span> spans;
  spans.push_back({model.module().name.empty() ? "run" : model.module().name,
                   start, std::max(Trace::now(), start + times.back())});
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const BoundStep &step = plan.steps[i];
    json::Members details = {{"flops", json::number(step.work.flops, 17)},
                             {"bytes", json::number(step.work.bytes, 17)}};
    const fb::LaunchT *source =
        step.asLaunch() ? step.asLaunch()->source : nullptr;
    if (source) {
      const std::string &kernel = model.variant().kernels[source->kernel]->name;
      details.emplace_back("kernel", json::string(kernel));
      details.emplace_back("nodes", json::array(source->nodes, json::string));
    }
    spans.push_back({labelOf(source, model.variant()), start + times[i],
                     start + times[i + 1], std::move(details)});
  }
  if (track == 0)
    track = Trace::newTrack();
  Trace::add(track, model.program().describe().device, spans);
  return {};
}

Result<atlas_counters> Meter::read() const {
  auto ratio = [](double part, double whole) {
    return whole > 0 ? part / whole : 0;
  };
  atlas_counters counters = totals;
  counters.launches = work.launches;
  counters.flops = work.flops;
  counters.bytes = work.bytes;
  counters.tensor_core_share = ratio(work.tensorCoreFlops, work.flops);
  ATLAS_ASSIGN(counters.device_seconds, executor.timedSeconds());
  counters.flops_per_second = ratio(timedWork.flops, counters.device_seconds);
  counters.bytes_per_second = ratio(timedWork.bytes, counters.device_seconds);
  counters.graphs_built = executor.graphCounts().built;
  counters.graphs_updated = executor.graphCounts().updated;
  return counters;
}

} // namespace atlas::rt
