//===- Trace.cpp - A timeline of the process's runs -----------------------===//

#include "runtime/core/Trace.h"

#include "runtime/support/File.h"
#include "runtime/support/Fork.h"
#include "runtime/support/Notes.h"

#include <array>
#include <chrono>
#include <set>

namespace atlas::rt {
namespace {

/// A trace that is left on must not take a service's memory.
constexpr size_t maxBytes = size_t{256} << 20;

struct Recorded {
  void append(unsigned track, json::Members members) {
    members.insert(members.end(), {{"pid", "1"}, {"tid", concat(track)}});
    events += concat(events.empty() ? "" : ",\n", json::object(members));
  }

  /// In whole nanoseconds, as the viewers count, so that spans that meet don't
  /// overlap once rounded.
  int64_t nanoseconds(double microseconds) const {
    return static_cast<int64_t>(1e3 * std::max(microseconds - origin, 0.0));
  }

  double origin = 0;
  std::set<unsigned> namedTracks;
  std::string events;
};

std::string asMicroseconds(int64_t nanoseconds) {
  return json::number(1e-3 * static_cast<double>(nanoseconds), 15);
}

ForkSafeMutex mutex;
std::unique_ptr<Recorded> recorded;

} // namespace

Status Trace::start() {
  std::scoped_lock lock(mutex);
  if (recorded)
    return failure(Code::InvalidArgument, "a trace has already started");
  recorded = std::make_unique<Recorded>();
  recorded->origin = now();
  on = true;
  return {};
}

Status Trace::stop(const char *path) {
  std::scoped_lock lock(mutex);
  if (!recorded)
    return failure(Code::InvalidArgument, "no trace has started");
  if (path)
    ATLAS_TRY(writeFileAtomically(
        path, std::array{asBytes("{\"traceEvents\": [\n"),
                         asBytes(recorded->events), asBytes("\n]}\n")}));
  on = false;
  recorded.reset();
  return {};
}

double Trace::now() {
  return std::chrono::duration<double, std::micro>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

unsigned Trace::newTrack() {
  static std::atomic<unsigned> count;
  return ++count;
}

void Trace::add(unsigned track, const std::string &device,
                std::span<const Span> spans) {
  std::scoped_lock lock(mutex);
  if (!on)
    return;
  if (recorded->namedTracks.insert(track).second) {
    std::string name = json::string(concat("context on ", device));
    recorded->append(track, {{"name", json::string("thread_name")},
                             {"ph", json::string("M")},
                             {"args", json::object({{"name", name}})}});
  }
  for (const Span &span : spans) {
    int64_t start = recorded->nanoseconds(span.start);
    int64_t end = recorded->nanoseconds(span.end);
    recorded->append(track, {{"name", json::string(span.name)},
                             {"ph", json::string("X")},
                             {"ts", asMicroseconds(start)},
                             {"dur", asMicroseconds(end - start)},
                             {"args", json::object(span.details)}});
  }
  if (recorded->events.size() > maxBytes) {
    on = false;
    note("the trace is full, and later runs are left out of it");
  }
}

} // namespace atlas::rt
