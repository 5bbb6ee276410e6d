//===- Measurement.cpp - The C API: counters, traces and timing -----------===//

#include "runtime/api/Handles.h"
#include "runtime/core/Trace.h"

using namespace atlas;
using namespace atlas::rt;

struct atlas_profile {
  void add(const StepProfile &step);

  std::shared_ptr<const Model> model;
  std::vector<atlas_kernel_info> kernels;
  std::deque<std::vector<const char *>> nodeLists;
};

void atlas_profile::add(const StepProfile &step) {
  const char *name = "copy";
  auto type = fb::ElementType::Undefined;
  std::vector<const char *> &nodes = nodeLists.emplace_back();
  if (step.launch) {
    name = model->variant().kernels[step.launch->kernel]->name.c_str();
    type = step.launch->tensor_core_type;
    for (const std::string &node : step.launch->nodes)
      nodes.push_back(node.c_str());
  }
  PeakRates peak = model->program().peakRates(type);
  kernels.push_back({name, nodes.data(), nodes.size(), step.microseconds,
                     static_cast<int64_t>(step.work.flops),
                     static_cast<int64_t>(step.work.bytes),
                     static_cast<atlas_type>(type), peak.flops, peak.bytes});
}

atlas_status *atlas_context_get_counters(atlas_context *context,
                                         atlas_counters *counters) {
  return withContext(context,
                     [&] { return fill(counters, context->counters()); });
}

atlas_status *atlas_context_set_timing(atlas_context *context, int enabled) {
  return withContext(context, [&] {
    context->meter().setTiming(enabled != 0);
    return Status();
  });
}

atlas_status *atlas_trace_start() { return guarded(Trace::start); }

atlas_status *atlas_trace_stop(const char *path) {
  return guarded([&] { return Trace::stop(path); });
}

atlas_status *atlas_context_time(atlas_context *context,
                                 const atlas_tensor *inputs, size_t input_count,
                                 const atlas_buffer *outputs,
                                 size_t output_count, size_t runs,
                                 atlas_timing *timing) {
  return serve(context, inputs, input_count, outputs, output_count,
               [&](const Request &request) -> Status {
                 REQUIRE(timing);
                 ATLAS_ASSIGN(*timing, context->time(request, runs));
                 return {};
               });
}

atlas_status *
atlas_context_profile(atlas_context *context, const atlas_tensor *inputs,
                      size_t input_count, const atlas_buffer *outputs,
                      size_t output_count, atlas_profile **profile) {
  return serve(context, inputs, input_count, outputs, output_count,
               [&](const Request &request) -> Status {
                 REQUIRE(profile);
                 *profile = nullptr;
                 ATLAS_ASSIGN(auto steps, context->profile(request));
                 auto result = std::make_unique<atlas_profile>();
                 result->model = context->model();
                 for (const StepProfile &step : steps)
                   result->add(step);
                 *profile = result.release();
                 return {};
               });
}

const atlas_kernel_info *atlas_profile_get_kernel(const atlas_profile *profile,
                                                  size_t index) {
  return profile ? elementOrNull(profile->kernels, index) : nullptr;
}

void atlas_profile_free(atlas_profile *profile) { delete profile; }
