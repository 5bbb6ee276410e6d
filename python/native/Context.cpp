//===- Context.cpp - Runs, state and counters -----------------------------===//

#include "Context.h"

#include "atlas/parallel.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace atlas::python {
namespace {

/// CU_STREAM_PER_THREAD, which names another stream in each thread.
constexpr uintptr_t perThreadStream = 2;

void addCounters(nb::dict &to, const atlas_counters &counters) {
  to["runs"] = counters.runs;
  to["launches"] = counters.launches;
  to["flops"] = counters.flops;
  to["bytes"] = counters.bytes;
  to["tensor_core_share"] = counters.tensor_core_share;
  to["uploaded_bytes"] = counters.uploaded_bytes;
  to["downloaded_bytes"] = counters.downloaded_bytes;
  to["memory_bytes"] = counters.memory_bytes;
  to["peak_memory_bytes"] = counters.peak_memory_bytes;
  to["allocations"] = counters.allocations;
  to["graphs_built"] = counters.graphs_built;
  to["graphs_updated"] = counters.graphs_updated;
  to["shortages"] = counters.shortages;
}

nb::dict toDict(const atlas_member_counters &member) {
  nb::dict result;
  result["device"] = decode(member.device);
  result["last_rows"] = member.last_rows;
  result["last_seconds"] = member.last_seconds;
  result["rows"] = member.rows;
  result["seconds"] = member.seconds;
  result["messages"] = member.messages;
  result["sent_bytes"] = member.sent_bytes;
  result["weight_bytes"] = member.weight_bytes;
  addCounters(result, member.context);
  return result;
}

} // namespace

Context::Context(const Model &model, size_t threads) : model(model) {
  callRuntime([&] {
    atlas_context *created = nullptr;
    if (atlas_status *failure = atlas_context_create(model.get(), &created))
      return failure;
    handle.reset(created);
    return atlas_context_set_threads(created, threads);
  });
  ownStream = currentStream = atlas_context_get_stream(get());
}

//===----------------------------------------------------------------------===//
// Runs
//===----------------------------------------------------------------------===//

nb::list Context::run(const nb::list &values, const nb::dict &given,
                      nb::handle library, Stream stream, bool waits,
                      const Tiling *tiling) {
  Request request = makeRequest(library, stream);
  request.bindInputs(model.inputs, values);
  if (tiling && !tiling->onlyIfNeeded)
    return runTiled(request, given, tiling->tiles);

  bindOutputs(request, given);
  allowTiling(tiling);
  useStream(request.stream);
  callRuntime([&] {
    if (waits)
      return request.passTo(atlas_context_run, get());
    if (atlas_status *failure = request.passTo(atlas_context_enqueue, get()))
      return failure;
    return atlas_context_check(get());
  });
  trimGiven(request, given);
  return request.results;
}

nb::list Context::runTiled(Request &request, const nb::dict &given,
                           const atlas_tiling &tiles) {
  request.bindOutputs(model.outputs,
                      model.tiledOutputShapes(request.inputs, tiles), given);
  allowTiling(nullptr);
  useStream(request.stream);
  callRuntime([&] {
    return atlas_context_run_tiled(
        get(), &tiles, request.inputs.data(), request.inputs.size(),
        request.outputs.data(), request.outputs.size());
  });
  return request.results;
}

void Context::bindOutputs(Request &request, const nb::dict &given) {
  request.bindOutputs(model.outputs,
                      model.outputShapes(bindDimensions(request)), given);
  if (std::ranges::count(request.outputs, ATLAS_DEFERRED_MEMORY,
                         &atlas_buffer::memory) != 0)
    check(atlas_context_set_output_allocator(get(), Request::allocateOutput,
                                             &request));
}

/// Cuts each of the caller's arrays down to the shape that the last run found.
void Context::trimGiven(Request &request, const nb::dict &given) {
  for (auto [position, array] : given) {
    auto i = nb::cast<size_t>(position);
    if (!model.outputs[i].info->shape_from_data)
      continue;
    Dimensions found(model.info().dimension_count);
    check(atlas_context_get_dimensions(get(), found.data()));
    request.results[i] =
        callMethod(request.library, "trim", array, model.outputShape(i, found));
  }
}

double Context::benchmark(const nb::list &values, nb::handle library,
                          Stream stream) {
  Request request = makeRequest(library, stream);
  request.bindInputs(model.inputs, values);
  bindOutputs(request, nb::dict());
  allowTiling(nullptr);
  useStream(request.stream);

  auto time = [&](size_t runs) {
    atlas_timing timing{};
    callRuntime([&] {
      return request.passTo(atlas_context_time, get(), runs, &timing);
    });
    if (PyErr_CheckSignals() != 0) // No one round may be long enough to poll.
      throw nb::python_error();
    return timing.microseconds;
  };
  constexpr double roundMicroseconds = 20'000;
  double first = time(1);
  double estimate = std::max(std::min(first, time(2)), 1.0);
  size_t runs = std::max(std::lround(roundMicroseconds / estimate), 1L);
  std::array<double, 9> rounds{};
  std::ranges::generate(rounds, [&] { return time(runs); });
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

void Context::checkEarlierRuns() {
  callRuntime([&] { return atlas_context_check(get()); });
}

void Context::synchronize() {
  callRuntime([&] { return atlas_context_synchronize(get()); });
}

void Context::setWorkspace(uintptr_t address, size_t bytes) {
  auto *data = reinterpret_cast<void *>(address);
  callRuntime([&] { return atlas_context_set_workspace(get(), data, bytes); });
}

Request Context::makeRequest(nb::handle library, Stream stream) const {
  return Request(library, model.device,
                 stream ? reinterpret_cast<void *>(*stream) : ownStream);
}

Dimensions Context::bindDimensions(const Request &request) {
  if (model.states.empty())
    return model.bindDimensions(request.inputs);
  // The state's extents count too, which may mean waiting for the last run.
  Dimensions dimensions(model.info().dimension_count);
  callRuntime([&] {
    return atlas_context_bind_dimensions(
        get(), request.inputs.data(), request.inputs.size(), dimensions.data());
  });
  return dimensions;
}

void Context::useStream(void *stream) {
  if (stream == currentStream &&
      reinterpret_cast<uintptr_t>(stream) != perThreadStream)
    return;
  callRuntime([&] { return atlas_context_set_stream(get(), stream); });
  currentStream = stream;
}

void Context::allowTiling(const Tiling *tiling) {
  if (!tiling && !allowsTiling)
    return;
  check(atlas_context_allow_tiling(get(), tiling ? &tiling->tiles : nullptr));
  allowsTiling = tiling != nullptr;
}

//===----------------------------------------------------------------------===//
// State
//===----------------------------------------------------------------------===//

void Context::resetState() {
  ReleasedGil released;
  atlas_context_reset_state(get());
}

nb::list Context::readState(nb::handle library) {
  useStream(ownStream); // The last run's may be gone.
  std::vector<Shape> shapes;
  for (size_t i = 0; i < model.states.size(); ++i) {
    int64_t *shape = shapes.emplace_back(model.states[i].info->rank).data();
    callRuntime([&] { return atlas_context_get_state_shape(get(), i, shape); });
  }
  Request copies = makeRequest(library, std::nullopt);
  copies.bindOutputs(model.states, shapes);
  for (size_t i = 0; i < model.states.size(); ++i)
    callRuntime([&] {
      return atlas_context_read_state(get(), i, copies.outputs[i].data,
                                      copies.outputs[i].bytes);
    });
  return copies.results;
}

void Context::writeState(const nb::dict &given, nb::handle library) {
  useStream(ownStream); // The last run's may be gone.
  bool isWhole = given.size() == model.states.size();
  nb::list present = isWhole ? nb::list() : readState(library);
  nb::list values;
  std::vector<Port> ports = model.states;
  for (size_t i = 0; i < ports.size(); ++i) {
    ports[i].isWritten = false;
    if (nb::int_ position(i); given.contains(position))
      values.append(given[position]);
    else
      values.append(present[i]);
  }
  Request request = makeRequest(library, std::nullopt);
  request.bindInputs(ports, values);
  callRuntime([&] {
    return atlas_context_write_state(get(), request.inputs.data(),
                                     request.inputs.size());
  });
}

//===----------------------------------------------------------------------===//
// Counters
//===----------------------------------------------------------------------===//

nb::dict Context::counters() {
  atlas_counters totals{sizeof totals};
  callRuntime([&] { return atlas_context_get_counters(get(), &totals); });
  nb::dict result;
  addCounters(result, totals);
  return result;
}

nb::list Context::memberCounters() {
  nb::list members;
  for (size_t i = 0; i < atlas_context_count_members(get()); ++i) {
    atlas_member_counters member{sizeof member};
    check(atlas_context_get_member_counters(get(), i, &member));
    members.append(toDict(member));
  }
  return members;
}

} // namespace atlas::python
